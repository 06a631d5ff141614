"""Under a cap on memory, run the command as a child, so that someone is left to say why it ended.

Polars aborts its process when an allocation fails, and OpenBLAS exits. Python can catch neither.
"""

import ctypes
import os
import resource
import signal
import sys
import termios
import time
from collections.abc import Callable
from types import FrameType
from typing import Any, NoReturn

from et_engine.base.errors import Exhausted, exhaustion_in, no_memory

_Handler = Callable[[int, FrameType | None], object]

_FORWARDED = {signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM}
_CRASHES = {signal.SIGABRT, signal.SIGSEGV, signal.SIGBUS, signal.SIGKILL}
_ECHO_SECONDS = 2
_PR_SET_PDEATHSIG = 1  # From Linux's prctl.h.
# Mouse, focus and paste reports and the keyboard protocol off; wrapping, cursor and main screen on.
_LEAVE_THE_APP = b"\x1b[?1000;1003;1004;1006;1015;2004;2048l\x1b[<u\x1b[?7;25h\x1b[?1049l"


def supervise() -> None:
    """Fork, and return in the child. The parent exits as the child did, or raises `Exhausted`."""
    last_words = os.memfd_create("stderr")
    modes = termios.tcgetattr(1) if os.isatty(1) else None
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED, signal.SIGCHLD})
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # Were it ignored, no status would be kept.
    try:
        child = os.fork()
    except OSError:
        raise Exhausted("Out of processes or memory.", "Raise `ulimit -u`.") from None
    if child:
        _leave_as(_wait_for(child), last_words, modes)
    for number in _FORWARDED:
        if callable(handler := signal.getsignal(number)):
            signal.signal(number, _without_echo(handler))
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
    # What Python says goes to the user at once. What native code says goes by way of the parent.
    sys.stderr = os.fdopen(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace")
    sys.__stderr__ = sys.stderr  # type: ignore[misc]
    os.dup2(last_words, 2)


def _without_echo(handler: _Handler) -> _Handler:
    """A signal to the whole group comes again from the parent, and must not cut clean-up short."""
    deaf_until = 0.0

    def handle(number: int, frame: FrameType | None) -> None:
        nonlocal deaf_until
        if time.monotonic() >= deaf_until:
            deaf_until = time.monotonic() + _ECHO_SECONDS
            handler(number, frame)

    return handle


def _wait_for(child: int) -> int:
    """Its exit code, or minus the signal that ended it."""
    while True:
        received = signal.sigwaitinfo({*_FORWARDED, signal.SIGCHLD})
        if received.si_signo != signal.SIGCHLD:
            os.kill(child, received.si_signo)
            continue
        changed, status = os.waitpid(child, os.WNOHANG | os.WUNTRACED)
        if changed and not os.WIFSTOPPED(status):
            return os.waitstatus_to_exitcode(status)
        if changed:  # The app suspends itself on Ctrl+Z, and the shell is waiting for us.
            os.kill(os.getpid(), os.WSTOPSIG(status))
            os.kill(child, signal.SIGCONT)


def _leave_as(code: int, last_words: int, modes: list[Any] | None) -> NoReturn:
    said = os.pread(last_words, 1 << 20, 0).decode(errors="replace")
    exhausted = exhaustion_in(said) or (no_memory() if -code in _CRASHES else None)
    if exhausted and code not in (0, 2):  # With 2, the child has said it.
        if modes and os.isatty(1) and termios.tcgetattr(1) != modes:
            os.write(1, _LEAVE_THE_APP)
            termios.tcsetattr(1, termios.TCSAFLUSH, modes)
        raise exhausted
    if said and not exhausted:
        sys.stderr.write(said)
    sys.exit(code if code >= 0 else 128 - code)
