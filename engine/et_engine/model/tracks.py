"""A rank's threads, streams and steps."""

import msgspec


class Track(msgspec.Struct, array_like=True):
    """A thread or a stream."""

    pid: str
    tid: str
    name: str
    is_stream: bool
    id: int
    process: int
    root: int | None
    """The ET's own id of the thread's root node."""
    events: int
    busy_ns: int | None


class Step(msgspec.Struct, array_like=True):
    step: int
    id: int
    start_ns: int | None
    dur_ns: int | None
