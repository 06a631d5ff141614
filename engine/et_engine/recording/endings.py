"""Learn how the program ends, and speak to its user."""

from __future__ import annotations

import atexit
import multiprocessing.util
import os
import sys
from collections.abc import Callable
from contextlib import suppress


def at_exit(action: Callable[[BaseException | None], None]) -> None:
    """Call it once as this process ends, with the exception that ends it. Forks do not."""
    waiting = {os.getpid()}

    def ending() -> None:
        if os.getpid() in waiting:
            waiting.clear()
            action(failure())

    atexit.register(ending)
    if multiprocessing.parent_process():  # One that was forked ends without `atexit`.
        multiprocessing.util.Finalize(None, ending, exitpriority=0)


def failure() -> BaseException | None:
    """The exception that this thread is handling, or else the one that ended the program."""
    error = sys.exc_info()[1] or getattr(sys, "last_value", None)
    if isinstance(error, SystemExit):  # As `torch.multiprocessing.spawn` makes of any other.
        return error.__context__ if error.code else None
    return error


def say(line: str) -> None:
    line = f"et-tui: {line}\n"
    with suppress(OSError, ValueError, AttributeError):
        if sys.stderr is sys.__stderr__:
            # Text left in a full disk's buffer would change the program's exit status.
            os.write(2, line.encode(errors="replace"))
        else:
            sys.stderr.write(line)


def cause_of(error: Exception) -> str:
    is_plain = isinstance(error, OSError) and error.strerror
    return " ".join((str(error) if is_plain else f"{type(error).__name__}: {error}").split())
