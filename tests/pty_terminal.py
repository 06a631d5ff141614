"""A program in a real pseudo-terminal, for the tests and the benchmarks."""

import fcntl
import os
import re
import select
import subprocess
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path

import pyte

COMMAND = str(Path(sys.executable).with_name("et-tui"))
KEYS = {"enter": "\r", "escape": "\x1b", "tab": "\t", "space": " ", "up": "\x1b[A"}
KEYS |= {"down": "\x1b[B", "right": "\x1b[C", "left": "\x1b[D", "home": "\x1b[H", "end": "\x1b[F"}
KEYS |= {"pageup": "\x1b[5~", "pagedown": "\x1b[6~", "ctrl+c": "\x03", "ctrl+z": "\x1a"}

_OF_OUR_OWN_TERMINAL = ("COLUMNS", "LINES", "NO_COLOR", "STY", "TMUX")
_WHERE_IS_THE_CURSOR = b"\x1b[6n"
_UNKNOWN_TO_PYTE = re.compile(rb"\x1b\[[<>][\d;]*[a-z]|\x1b\[\?\d+\$p")


class Terminal:
    """Runs `argv` and keeps what it wrote. Leaving the `with` block hangs up."""

    def __init__(self, *argv, size=(100, 30), env=None):
        self.output = b""
        self.answers = True  # Whether to reply to a query for the cursor, as terminals do.
        self.screen = pyte.Screen(*size)
        self._stream, self._parsed = pyte.ByteStream(self.screen), 0
        self.fd, self._tty = os.openpty()
        termios.tcsetwinsize(self._tty, size[::-1])
        self.modes_before = self.modes()
        inherited = {k: v for k, v in os.environ.items() if k not in _OF_OUR_OWN_TERMINAL}
        usual = {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8"}
        self.process = subprocess.Popen(
            [str(part) for part in argv],
            stdin=self._tty,
            stdout=self._tty,
            stderr=self._tty,
            env={**inherited, **usual, **(env or {})},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.hang_up()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(2)
        self.process.kill()
        self.process.wait()

    @property
    def text(self):
        self._parse()
        return "\n".join(line.rstrip() for line in self.screen.display)

    def forget(self):
        """Let `output` begin here. The screen stays as it is."""
        self._parse()
        self.output, self._parsed = b"", 0

    def _parse(self):
        fresh, self._parsed = self.output[self._parsed :], len(self.output)
        _, left_the_app, rest = fresh.rpartition(b"\x1b[?1049l")
        if left_the_app:  # pyte has no alternate screen.
            self.screen.reset()
            self._stream = pyte.ByteStream(self.screen)  # It may hold half a character.
        self._stream.feed(_UNKNOWN_TO_PYTE.sub(b"", rest))

    def modes(self):
        """The terminal's settings, such as echo."""
        return termios.tcgetattr(self._tty)

    def send(self, *keys):
        """Press keys by name, or type text."""
        os.write(self.fd, "".join(KEYS.get(key, key) for key in keys).encode())

    def read(self, timeout):
        """What comes next, or nothing if the program stays quiet for `timeout` seconds."""
        if not select.select([self.fd], [], [], timeout)[0]:
            return b""
        data = os.read(self.fd, 1 << 16)
        recent = self.output[-len(_WHERE_IS_THE_CURSOR) + 1 :] + data
        self.output += data
        if self.answers:
            self.answer(recent.count(_WHERE_IS_THE_CURSOR))
        return data

    def answer(self, times=1):
        os.write(self.fd, b"\x1b[1;1R" * times)

    def drain(self, quiet=0.2):
        """All that comes until the program has been quiet for a while."""
        return b"".join(iter(lambda: self.read(quiet), b""))

    def wait_for(self, text, timeout=60):
        deadline = time.monotonic() + timeout
        while text not in self.text:
            ended = not self.read(0.1) and self.process.poll() is not None
            if ended or time.monotonic() > deadline:
                raise AssertionError(f"{text!r} did not show:\n{self.text}")

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        termios.tcsetwinsize(self._tty, (rows, columns))

    def exit_code(self, timeout=20):
        deadline = time.monotonic() + timeout
        while self.process.poll() is None and time.monotonic() < deadline:
            self.read(0.05)
        self.drain(0.05)
        return self.process.poll()

    def hang_up(self):
        """Close the line, as a dropped connection does."""
        if self.fd is not None:
            os.close(self.fd)
            os.close(self._tty)
            self.fd = None
