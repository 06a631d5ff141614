"""The part of a trace that an analysis looks at."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from et_engine.errors import NotRecorded, TraceError

if TYPE_CHECKING:
    from et_engine.schema import Ints
    from et_engine.trace import Trace


@dataclass(frozen=True, kw_only=True)
class Scope:
    """Each field that is set narrows the scope. With none, it is the whole trace."""

    rank: int | None = None
    step: int | None = None
    """All that began during `ProfilerStep#N` on any thread, and the device work it launched."""
    node: int | None = None
    """The subtree of this id."""
    annotation: str | None = None
    """As `step`, for one instance of the annotation with this name."""
    instance: int = 0
    """Counts from 0 by rank and then by start, within the rest of the scope."""

    @property
    def is_whole(self) -> bool:
        """Whether it covers whole ranks."""
        return self.step is None and self.node is None and self.annotation is None

    def ids(self, trace: "Trace") -> "Ints":
        """The ids within the scope, ascending."""
        from et_engine.analysis.selection import select

        return select(trace, self).ids

    def rows(self, trace: "Trace") -> "Ints | slice":
        """As `ids`, but a slice where they are contiguous, which indexes a column with no copy."""
        from et_engine.analysis.selection import select

        return select(trace, self).rows

    def anchor(self, trace: "Trace") -> int | None:
        """The id of the annotation, node or step that defines the scope, if it is one."""
        from et_engine.analysis.selection import select

        return select(trace, self).anchor

    def window(self, trace: "Trace") -> tuple[int, int]:
        """From its start to the later of its end and the end of the device work it launched."""
        from et_engine.analysis.selection import select

        require_times(trace)
        return select(trace, self).window

    def one_rank(self, trace: "Trace") -> "Scope":
        """The same scope within a single rank: the node's, or else the lowest that it fits."""
        if self.rank is not None:
            return self
        anchor = self.anchor(trace)
        ranks = trace.steps.filter(step=self.step)["rank"] if self.step is not None else trace.ranks
        return self.within(trace, min(ranks) if anchor is None else trace.rank_of(anchor))

    def within(self, trace: "Trace", rank: int) -> "Scope":
        """The part of the scope in one of the ranks that it covers."""
        from et_engine.analysis.selection import select

        return replace(self, rank=rank, instance=select(trace, self).instance)

    def describe(self, trace: "Trace") -> str:
        """A few words for a title."""
        words = [f"rank {self.rank}"] if self.rank is not None and len(trace.ranks) > 1 else []
        words += [f"step {self.step}"] if self.step is not None else []
        words += [trace.name(self.node)] if self.node is not None else []
        words += [f"{self.annotation} #{self.instance}"] if self.annotation is not None else []
        return ", ".join(words) or "whole trace"


WHOLE = Scope()


def require_times(trace: "Trace") -> None:
    """Raise unless the trace has times, whose absence would otherwise add up to a false 0."""
    if not trace.has_times:
        raise NotRecorded(
            "This Execution Trace has no times.", "Open it together with its Kineto trace."
        )


def no_such_rank(label: str, rank: int, ranks: list[int]) -> TraceError:
    return TraceError(f"{label} has no rank {rank}.", f"It holds {spell('rank', ranks)}.")


def spell(noun: str, numbers: list[int]) -> str:
    """Sorted numbers in short: `steps 1 to 4, 7`."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    text = ", ".join(" to ".join(map(str, run)) for run in runs[:8]) + ", ..." * (len(runs) > 8)
    return f"{noun}{'s' * (len(numbers) > 1)} {text}"
