"""Real file systems on loop devices, for tests that run as root."""

import contextlib
import fcntl
import os
import struct
import time

import pytest

from tools.running import TIMEOUT, run

# What makes each, and the least size that it takes.
KINDS = {
    "ext4": ("mkfs.ext4 -qF -b 4096 -m 0", 32 << 20),
    "ext3": ("mkfs.ext3 -qF -b 4096 -m 0", 32 << 20),
    "xfs": ("mkfs.xfs -qf -m reflink=1", 300 << 20),
    "xfs-noreflink": ("mkfs.xfs -qf -m reflink=0", 300 << 20),
    "btrfs": ("mkfs.btrfs -qf --mixed", 32 << 20),
}
FS_IOC_SHUTDOWN = 0x8004587D
FLUSH_LOG, FLUSH_NOTHING = 1, 2


def mount_or_skip(*arguments):
    if os.geteuid() != 0:
        pytest.skip("only root can mount a file system")
    done = run("mount", *arguments, check=False)
    if done.returncode != 0:
        pytest.skip(f"this system refuses the mount: {done.stderr.decode().strip()}")


class Disk:
    def __init__(self, kind, folder):
        command, n_bytes = KINDS[kind]
        self.image, self.path = folder / f"{kind}.img", folder / kind
        self.path.mkdir()
        with self.image.open("wb") as image:
            image.truncate(n_bytes)
        run(*command.split(), self.image)
        mount_or_skip("-o", "loop", self.image, self.path)

    def cut_power(self, flush):
        """Shut this file system down by force, and mount what had reached its image."""
        assert os.path.ismount(self.path)
        root = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.ioctl(root, FS_IOC_SHUTDOWN, struct.pack("I", flush))
        finally:
            os.close(root)
        run("umount", self.path)
        # A mount namespace that was made meanwhile keeps the dead file system for a moment.
        deadline = time.monotonic() + TIMEOUT
        while run("losetup", "-j", self.image).stdout:
            assert time.monotonic() < deadline, "something holds the loop device"
        run("mount", "-o", "loop", self.image, self.path)

    def fill(self):
        """Take all the space that is left, with a file whose path is returned."""
        assert os.path.ismount(self.path)
        ballast = self.path / "ballast"
        with ballast.open("ab", buffering=0) as file:
            n_bytes = 1 << 28
            while n_bytes >= 4096:
                try:
                    os.posix_fallocate(file.fileno(), ballast.stat().st_size, n_bytes)
                except OSError:
                    n_bytes //= 2
        self.sync()
        return ballast

    def sync(self):
        run("sync", "-f", self.path)


@contextlib.contextmanager
def loop_disk(kind, folder):
    disk = Disk(kind, folder)
    try:
        yield disk
    finally:
        run("umount", "-l", disk.path)
        disk.image.unlink()


@contextlib.contextmanager
def folder_on(kind, folder):
    """A folder on that file system: the one given, if it is on ext4 and that is asked for."""
    found = run("findmnt", "-no", "FSTYPE", "-T", folder).stdout.decode().split()
    if kind == "ext4" and found[-1:] == [kind]:
        yield folder
    else:
        with loop_disk(kind, folder) as disk:
            yield disk.path
