"""The change that a finding assumes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from et_engine.arrays.types import Ints, Mask

Chooser = Callable[[Ints], Mask]
"""Says which of some ids it means. It covers events off the path too, which a fix also changes."""

HALF = 0.5
"""The factor for work that has to be done somehow, where the trace cannot tell how fast."""


@dataclass(frozen=True, eq=False)
class Change:
    text: str
    """A clause that follows "if"."""
    factor: float = 0.0
    """How much is left of the time of `events`, `bare` and `transfers`."""
    events: Chooser | None = None
    """Those whose own time changes."""
    bare: bool = False
    """Whether the threads' time under no event does."""
    transfers: bool = False
    """Whether the transfers between a job's ranks do."""
    waits: Chooser | None = None
    """The calls that no longer wait for the device."""
    gaps: tuple[Ints, Ints] | None = None
    """Device events, and how much sooner each is ready to run."""
    like_median: bool = False
    """Whether the rank works at the others' pace. No other rank changes then."""
    is_once: bool = False
    """Whether it is of work that does not recur from step to step."""

    def scaled(self, factor: float) -> "Change":
        return replace(self, factor=min(1.0, max(0.0, factor)))


Fix = Mapping[int, Change]
"""A finding's change in each rank that it was found in, the costliest rank first."""
