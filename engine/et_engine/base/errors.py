"""The one family of errors that a user is meant to read."""

import errno
import re

WHAT_WE_READ = (
    "Give a trace from torch.profiler's export_chrome_trace, an Execution Trace, a Chakra file, "
    "an Nsight Systems export, a memory snapshot or flight recorder dumps."
)

# How Python, Rust, zstd, OpenBLAS and the loader put it.
_NO_THREAD = re.compile(
    r"can't start new thread|(could not|failed to|can't) spawn|ThreadPoolBuildError|pthread_create"
)
_NO_MEMORY = re.compile(
    r"memory allocation|allocate memory|(not enough|out of) memory|failed to map segment",
    re.IGNORECASE,
)


class TraceError(Exception):
    """Unusable input or an impossible request. The text names the cause, then the next step."""

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message, fix)  # Both, so that it survives a trip between processes.
        self.message = message
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.message} {self.fix}".rstrip()


class NotRecorded(TraceError):
    """The trace lacks what an analysis needs. `fix` names the profiler option that adds it."""


class Exhausted(TraceError):
    """The machine has run out of memory or threads. No file is at fault, so none is left out."""


class Cancelled(Exception):
    """Raised by a progress callback to stop the work that called it."""


def no_memory() -> Exhausted:
    return Exhausted(
        "Out of memory.", "Raise `ulimit -v`, open fewer ranks, or use a machine with more."
    )


def no_thread() -> Exhausted:
    return Exhausted(
        "Out of memory or processes: a thread could not start.",
        "Raise `ulimit -v` or `ulimit -u`, or set POLARS_MAX_THREADS lower.",
    )


def exhaustion(error: BaseException | None) -> Exhausted | None:
    """What to tell the user, if `error` comes of running out of memory or threads."""
    if error is None or isinstance(error, Exhausted):
        return error
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return no_memory()
    # The text of other errors may quote a trace.
    is_native = type(error).__name__ in (
        "RuntimeError",
        "ImportError",
        "PanicException",
        "ZstdError",
    )
    return (exhaustion_in(str(error)) if is_native else None) or exhaustion(error.__context__)


def exhaustion_in(text: str) -> Exhausted | None:
    """The same, from the last words of a library."""
    if _NO_THREAD.search(text):
        return no_thread()
    return no_memory() if _NO_MEMORY.search(text) else None
