"""Set up the command's process, before it does any work."""

import signal
import sys


def leave_on_signals() -> None:
    """Leave as on any other error, so that scratch files go when the connection does."""
    for number in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_DFL:  # Under nohup it is ignored, and stays so.
            signal.signal(number, lambda received, _: sys.exit(128 + received))


def prepare_streams() -> None:
    if getattr(sys.stdout, "write_through", False):
        # Under PYTHONUNBUFFERED, the part of a write that no longer fits the disk is lost unsaid.
        sys.stdout = open(1, "w", 1, sys.stdout.encoding, closefd=False)  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
