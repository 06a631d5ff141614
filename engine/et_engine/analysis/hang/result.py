"""The answer: each rank's part in a hang."""

from dataclasses import dataclass, field
from enum import StrEnum

from et_engine.model.flight import FlightCall


class RankState(StrEnum):
    NEVER_ARRIVED = "never_arrived"
    OTHER_CALL = "other_call"
    OTHER_SIZES = "other_sizes"
    STUCK_ON_DEVICE = "stuck_on_device"
    DEADLOCK = "deadlock"
    SUSPECT = "suspect"
    NO_DUMP = "no_dump"
    WAITING = "waiting"
    IN_CALL = "in_call"
    DUMPED_EARLY = "dumped_early"
    IDLE = "idle"


@dataclass
class RankVerdict:
    rank: int
    state: RankState
    is_culprit: bool = False
    waits_for: frozenset[int] = frozenset()
    call: FlightCall | None = None
    """The one that it is stuck in, or else its last."""
    expected: FlightCall | None = None
    """For a culprit, the call that others wait in."""
    call_stack: list[str] = field(default_factory=list)
    """Where `call` was made, innermost first."""
    stack: list[str] = field(default_factory=list)
    """Where its main thread was at the dump."""


@dataclass
class Hang:
    ranks: list[RankVerdict]
    """Every rank of the job, in order."""
    descriptions: dict[str, str]
    """Of the groups, by name."""
    was_moving: bool
    """Whether the dumps show a job that was still making progress."""
    warnings: list[str]

    @property
    def culprits(self) -> list[int]:
        return [each.rank for each in self.ranks if each.is_culprit]

    @property
    def suspects(self) -> list[int]:
        """The ranks among which the dumps cannot single out the one at fault."""
        return [each.rank for each in self.ranks if each.state is RankState.SUSPECT]
