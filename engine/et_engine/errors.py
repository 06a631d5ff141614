"""The one family of errors that a user is meant to read."""

WHAT_WE_READ = (
    "Give a trace from torch.profiler's export_chrome_trace, an Execution Trace or a Chakra file."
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


class Cancelled(Exception):
    """Raised by a progress callback to stop the work that called it."""
