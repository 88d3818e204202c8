"""Real mounts, made and ended as a user does."""

import os
import re
import select
import signal
import subprocess
from pathlib import Path

from tools.paths import GGUFS
from tools.running import TIMEOUT, run


def is_mounted(path):
    """Asks the kernel's table, which also lists a mount whose daemon has died."""
    escaped = str(path).replace("\\", "\\134").replace(" ", "\\040")
    # As bytes, since the name of another mount may hold what text would take for a line end.
    with open("/proc/self/mountinfo", "rb") as table:
        return any(line.split(b" ")[4] == os.fsencode(escaped) for line in table)


def processes_serving(path):
    """The ids of the processes whose command line names this mount point."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            words = (process / "cmdline").read_bytes().split(b"\0")
        except OSError:
            continue
        if os.fsencode(path) in words[1:] and b"ggufs" in os.path.basename(words[0]):
            found.append(int(process.name))
    return found


class Mount(os.PathLike):
    """`ggufs -o OPTIONS MODEL PATH`. `mount / "metadata/general.name"` is a path in it."""

    def __init__(self, model, path, *options, binary=GGUFS, through=(), **process_options):
        """`through` is a command that runs the rest, such as setpriv."""
        self.model = Path(model)
        self.path = Path(path).absolute()
        self.path.mkdir(parents=True, exist_ok=True)
        flags = ["-o", ",".join(map(str, options))] if options else []
        started = run(*through, binary, *flags, model, self.path, **process_options)
        self.stderr = started.stderr.decode()
        # The oldest is the daemon. A descriptor names it safely even once its id is reused.
        self.pid = min(processes_serving(self.path))
        self._daemon = os.pidfd_open(self.pid)

    def __fspath__(self):
        return str(self.path)

    __str__ = __fspath__

    def __truediv__(self, name):
        return self.path / name

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def errors(self):
        return (self / "errors").read_text()

    def ask(self, message, fifo="prompt", folder="infer"):
        """Send one message and return the whole response."""
        (self / folder / fifo).write_text(message)
        return (self / folder / "response").read_text()

    def counter(self, file, name):
        return int(re.search(rf"{name}:\s*(\d+)", Path(f"/proc/{self.pid}/{file}").read_text())[1])

    def peak_bytes(self):
        """Of the daemon's memory."""
        return self.counter("status", "VmHWM") * 1024

    def bytes_read(self):
        return self.counter("io", "rchar")

    def has_exited(self, timeout=TIMEOUT):
        return bool(select.select([self._daemon], [], [], timeout)[0])

    def unmount(self):
        """Unmount, and wait until the daemon has let go of the model."""
        run("fusermount3", "-u", self.path)
        assert self.has_exited(), "the daemon outlived its mount"

    def close(self):
        """End the mount, whatever state it was left in."""
        if self._daemon is None:
            return
        if is_mounted(self.path):
            subprocess.run(["fusermount3", "-uz", self.path], timeout=TIMEOUT)
        if not self.has_exited(5):
            signal.pidfd_send_signal(self._daemon, signal.SIGKILL)
            self.has_exited()
        os.close(self._daemon)
        self._daemon = None
