"""Saving as people do, and reading the result with gguf-py."""

import os
import pty
import select
import subprocess
import time

import gguf

from tools.running import TIMEOUT, run

# vim makes no backup under /tmp unless backupskip is cleared.
VIM = "vim -Nu NONE -i NONE -es -c 'set backupskip= encoding=utf-8 updatecount=200'"


def shell(script, *, program="bash", check=True, **variables):
    """Run a script that stops at its first failure, with these in its environment."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return run(program, "-ec", script, check=check, env=environment)


def contents(path):
    """(keys, tensors). A key is (name, types, value), in the file's order, without __SPARE."""
    reader = gguf.GGUFReader(path)
    keys = [
        (name, [type_.name for type_ in field.types], field.contents())
        for name, field in reader.fields.items()
        if not name.startswith("GGUF.") and name != "__SPARE"
    ]
    return keys, [(tensor.name, tensor.data.tobytes()) for tensor in reader.tensors]


def eventually(condition):
    """For what no event announces, such as the release that follows a close."""
    deadline = time.monotonic() + TIMEOUT / 8
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def type_in_nano(path, keystrokes):
    """Open the file on a terminal, type, save and leave."""
    ours, theirs = pty.openpty()
    command = ["nano", "--ignorercfiles", "--locking", "--saveonexit", path]
    terminal = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(command, **terminal, env=os.environ | {"TERM": "xterm"}) as nano:
        os.close(theirs)
        try:
            screen = b""
            while b"Read " not in screen:
                assert select.select([ours], [], [], TIMEOUT)[0], screen
                screen += os.read(ours, 4096)
            os.write(ours, keystrokes + b"\x18")
            assert nano.wait(TIMEOUT) == 0
        finally:
            nano.kill()
            os.close(ours)
