"""What one rank's flight recorder dump says: its groups, and its last calls in each."""

from typing import Literal

import msgspec

MAX_RANKS = 1 << 17
UNKNOWN_PEER = -1

CallState = Literal["scheduled", "started", "completed", "ended"]
"""`ended` is all that gloo says, whether the call completed, failed or timed out."""


class FlightCall(msgspec.Struct, array_like=True, gc=False):
    """A collective, a send or a receive."""

    group: str
    op: str
    seq: int
    """Its number among the group's collectives, or else among the rank's sends and receives."""
    peer: int | None
    """The job's rank at the other end. None for a collective."""
    nth: int | None
    """Its number among those in its direction with that peer, if none was lost from the dump."""
    sizes: list[list[int]]
    dtypes: list[str]
    state: CallState
    is_next: bool
    """Whether it is pending, with no call before it that holds it up."""
    is_overtaken: bool
    """Whether it is pending though a later call completed, so that it is asynchronous."""
    created_ns: int
    timeout_ns: int
    stack: int
    """An index into the dump's `stacks`."""

    @property
    def is_pending(self) -> bool:
        return self.state in ("scheduled", "started")


class FlightGroup(msgspec.Struct, array_like=True, gc=False):
    """A process group, as one of its members knows it."""

    description: str
    members: tuple[tuple[int, int, int], ...] = ()
    """The arguments of ranges, in the group's order. Gloo records none."""
    counter: int | None = None
    """Its key in the dump's `counters`. None if the dump does not reveal that."""
    collectives: int | None = None
    """How many the rank had issued in it by its last call in the dump."""
    messages: int = 0
    """The same for sends and receives."""

    @property
    def is_default(self) -> bool:
        return self.description == "default_pg"


class FlightDump(msgspec.Struct, gc=False):
    groups: dict[str, FlightGroup]
    counters: dict[int, int]
    """For each group, the number of the last call issued, be that a collective or a message."""
    calls: list[FlightCall]
    """In the order issued: all that are pending, and the last few others of each kind."""
    stacks: list[list[str]]
    """Frames as `file(line): function`, innermost first."""
    is_whole: bool
    """Whether the file has every call since the job began."""
    world_size: int
    """The least that its groups imply."""
