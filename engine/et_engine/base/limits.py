"""How much we read before refusing. Each limit is far above any real trace."""

from et_engine.base.errors import TraceError

EVENT_BYTES = 16 << 20
"""One event, or the header."""
EVENT_VALUES = 1_000_000
"""Values in one event, or in the header. Each takes twenty times its text once it is decoded."""
NESTING = 200
"""Brackets within one event. The call tree itself can be of any depth."""
TEXT_BYTES = 256 << 30
"""One trace, decompressed."""
EXPANSION = 1000
"""Decompressed bytes for each byte of the file, past the first `EXPANSION_GRACE`."""
EXPANSION_GRACE = 32 << 20
EVENTS = 1_000_000_000
"""Events in one trace; ids are 32 bits wide."""
MEMBERS = 100_000
"""Files in one archive or folder."""
WRAPPINGS = 4
"""Layers of compression and archiving around a trace."""


class OverLimit(TraceError):
    """The input is past one of the limits. The message continues the file's name."""

    def __init__(self, message: str, fix: str = "Real traces stay far below that.") -> None:
        super().__init__(message, fix)


class HeaderOverLimit(OverLimit):
    """Met before any event, so the file may be no trace at all."""


def values_in(text: bytes) -> int:
    """About how many values JSON text holds: each follows a comma or a bracket."""
    return sum(map(text.count, b",[{"))


def has_too_many_values(text: bytes) -> bool:
    return len(text) > EVENT_VALUES and values_in(text) > EVENT_VALUES


def too_many_values() -> OverLimit:
    return OverLimit(f"has an entry of more than {EVENT_VALUES:,} values.")


def header_too_large() -> HeaderOverLimit:
    return HeaderOverLimit(f"has a header over {EVENT_BYTES >> 20} MiB.")


def too_many_header_values() -> HeaderOverLimit:
    return HeaderOverLimit(f"has a header of more than {EVENT_VALUES:,} values.")


def event_too_large(position: int) -> OverLimit:
    return OverLimit(f"has an entry over {EVENT_BYTES >> 20} MiB at byte {position:,}.")


def nested_too_deeply() -> OverLimit:
    return OverLimit(f"has JSON nested more than {NESTING} levels deep.")
