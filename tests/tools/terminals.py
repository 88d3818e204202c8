"""ggufs on a pseudo-terminal, with a test at the keyboard."""

import fcntl
import os
import pty
import select
import subprocess
import termios

from tools.paths import GGUFS
from tools.running import TIMEOUT

CTRL_C, CTRL_D, UP, LEFT = "\x03", "\x04", "\033[A", "\033[D"


class Terminal:
    """It is the controlling terminal, so Ctrl-C is a signal."""

    def __init__(self, *arguments, **environment):
        self.keyboard, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, 200))
        self.unread = b""
        self.first_modes = self.modes()
        self.process = subprocess.Popen(
            [GGUFS, *map(str, arguments)],
            **dict.fromkeys(["stdin", "stdout", "stderr"], theirs),
            env=os.environ | {"TERM": "xterm", "EDITRC": os.devnull} | environment,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(theirs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)

    def modes(self):
        return termios.tcgetattr(self.keyboard)

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def read_more(self):
        assert select.select([self.keyboard], [], [], TIMEOUT)[0], f"stuck after {self.unread}"
        try:
            self.unread += os.read(self.keyboard, 1 << 16)
        except OSError:  # how a terminal ends
            return False
        return True

    def expect(self, text):
        """Wait until it shows, and return what came before it."""
        while text.encode() not in self.unread:
            assert self.read_more(), f"it ended without {text!r}, after {self.unread}"
        before, self.unread = self.unread.split(text.encode(), 1)
        return before.decode().replace("\r\n", "\n")

    def finish(self):
        """The exit status, and the rest of the output."""
        while self.read_more():
            pass
        return self.process.wait(TIMEOUT), self.unread.decode().replace("\r\n", "\n")
