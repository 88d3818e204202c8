"""Running programs to their end."""

import contextlib
import fcntl
import functools
import os
import pty
import subprocess

from tools.paths import BUILD, GGUFS, ROOT

TIMEOUT = 120


def run(*command, input=b"", check=True, timeout=TIMEOUT, **options):
    """Return the finished process, with its output as bytes. `input` is text or bytes."""
    done = subprocess.run(
        [str(word) for word in command],
        input=input.encode() if isinstance(input, str) else input,
        capture_output=True,
        timeout=timeout,
        **options,
    )
    if check and done.returncode != 0:
        complaint = done.stderr.decode(errors="replace")[-4000:]
        raise AssertionError(f"{done.args} exited with {done.returncode}:\n{complaint}")
    return done


def ggufs(*arguments, **options):
    return run(GGUFS, *arguments, **options)


def on_terminal(*arguments):
    """What ggufs writes to standard error if that is a terminal, up to a few KB."""
    ours, theirs = pty.openpty()
    shown = b""
    with open(ours, "rb", buffering=0) as terminal:
        with open(theirs, "wb") as screen:
            command = [GGUFS, *map(str, arguments)]
            subprocess.run(command, stdout=subprocess.DEVNULL, stderr=screen, timeout=TIMEOUT)
        with contextlib.suppress(OSError):  # how a terminal ends
            while more := terminal.read(4096):
                shown += more
    return shown


@contextlib.contextmanager
def locked(path):
    """Tests run in several processes, which must not make the same file at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@functools.cache
def program(target):
    """Bring one of the Makefile's programs up to date, such as build/tests/tools/NAME."""
    variant = target.split("/")[1]
    with locked(BUILD / f"{variant}.lock"):
        run("make", "-s", f"-j{os.cpu_count()}", "-C", ROOT, target, timeout=900)
    return ROOT / target
