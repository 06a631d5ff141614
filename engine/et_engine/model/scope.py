"""The part of a trace that an analysis looks at."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from et_engine.base.errors import NotRecorded, TraceError
from et_engine.base.words import spell

if TYPE_CHECKING:
    from et_engine.arrays.types import Ints
    from et_engine.model.selection import PhaseRun
    from et_engine.model.trace import RankTrace
    from et_engine.model.tracks import Step


@dataclass(frozen=True, kw_only=True)
class Scope:
    """Each field that is set narrows the scope. With none, it is the whole trace."""

    rank: int | None = None
    step: int | None = None
    """All that began during this step on any thread, and the device work it launched."""
    phase: str | None = None
    """As `step`, for all the steps of this phase, such as `decode`."""
    node: int | None = None
    """The subtree of this id."""
    annotation: str | None = None
    """As `step`, for one instance of the annotation with this name."""
    instance: int = 0
    """Counts from 0 by rank and then by start, within the rest of the scope."""

    @property
    def is_whole(self) -> bool:
        """Whether it covers whole ranks."""
        return (self.step, self.phase, self.node, self.annotation) == (None,) * 4

    def ids(self, trace: "RankTrace") -> "Ints":
        """The ids within the scope, ascending."""
        return trace.selection(self).ids

    def rows(self, trace: "RankTrace") -> "Ints | slice":
        """As `ids`, but a slice where they are contiguous, which indexes a column with no copy."""
        return trace.selection(self).rows

    def anchor(self, trace: "RankTrace") -> int | None:
        """The id of the annotation, node or step that defines the scope, if it is one."""
        return trace.selection(self).anchor

    def steps(self, trace: "RankTrace") -> "list[Step]":
        """The step that the scope is, if it is one. Several files may each hold its number."""
        return trace.selection(self).steps

    def runs(self, trace: "RankTrace") -> "list[PhaseRun]":
        """If it is a phase, each run of its steps. The rest of its window is other phases'."""
        return trace.selection(self).runs

    def window(self, trace: "RankTrace") -> tuple[int, int]:
        """The time that it accounts for: a step's period, and otherwise its `extent`."""
        require_times(trace)
        return trace.selection(self).window

    def extent(self, trace: "RankTrace") -> tuple[int, int]:
        """From its start to the later of its end and the end of the device work it launched."""
        require_times(trace)
        return trace.selection(self).extent

    def describe(self, trace: "RankTrace") -> str:
        """A few words for a title."""
        words = [f"rank {self.rank}"] if self.rank is not None and trace.place.job_size > 1 else []
        words += [f"{self.phase} steps"] if self.phase and self.step is None else []
        words += [f"step {self.step}"] if self.step is not None else []
        words += [trace.name(self.node)] if self.node is not None else []
        words += [f"{self.annotation} #{self.instance}"] if self.annotation is not None else []
        return ", ".join(words) or "whole trace"


WHOLE = Scope()


def require_times(trace: "RankTrace") -> None:
    """Raise unless the trace has times, whose absence would otherwise add up to a false 0."""
    if not trace.has_times:
        raise NotRecorded(
            "This Execution Trace has no times.", "Open it together with its Kineto trace."
        )


def no_such_rank(label: str, rank: int, ranks: list[int]) -> TraceError:
    return TraceError(f"{label} has no rank {rank}.", f"It holds {spell('rank', ranks)}.")
