"""What a rule reports, and what the verdict holds."""

from typing import TYPE_CHECKING, NamedTuple

import polars as pl

if TYPE_CHECKING:
    from et_engine.analysis.findings.change import Change

OUT_OF_MEMORY = "out-of-memory"
"""The `bound` of a scope in which a request for memory failed."""
FINDINGS = pl.Schema(
    {
        "rule": pl.String(),
        "title": pl.String(),
        "cost_ns": pl.Int64(),
        "node": pl.Int64(),
        "evidence": pl.String(),
        "suggestion": pl.String(),
        "share": pl.Float64(),
        "source": pl.String(),
        "rank": pl.Int64(),
        "gain_ns": pl.Int64(),
        "gain_share": pl.Float64(),
        "change": pl.String(),
        "of": pl.String(),
        "before_ns": pl.Int64(),
        "after_ns": pl.Int64(),
    }
)


class Finding(NamedTuple):
    rule: str
    """A word that scripts can rely on; the sentences may be reworded."""
    title: str
    cost_ns: int
    """Time on the critical path. A fix can save at most this. It is 0 for one about memory."""
    node: int
    """The worst instance."""
    evidence: str
    suggestion: str
    change: "Change | None" = None
    """What a fix is taken to do. None if no change to the graph would stand for one."""


class Gain(NamedTuple):
    gain_ns: int
    """How much shorter the whole scope would be."""
    of: str
    """What the next two are the length of: `step`, `mean step`, `trace` or `scope`."""
    before_ns: int
    after_ns: int


class Outlook(NamedTuple):
    """The `Gain` of the first `findings` together, if two or more of them gain anything."""

    findings: int = 0
    gain_ns: int | None = None
    of: str | None = None
    before_ns: int | None = None
    after_ns: int | None = None
    basis: str | None = None
    """A sentence on what all the gains rest on, unless that is the scope's whole graph."""


class Verdict(NamedTuple):
    bound: str | None
    """`compute-bound`, `communication-bound`, `input-bound`, `host-bound` or `launch-bound`.

    Or `OUT_OF_MEMORY`. None if the trace does not tell, and then `headline` says why.
    """
    headline: str
    advice: str
    rank: int | None
    """The rank that is judged. For a job, the one with the most of what limits it."""
    window_ns: int | None
    """Less any time between the rank's files, or whose device records are missing."""
    parts: dict[str, int] | None
    """Nanoseconds of the path for `compute`, `communication`, `input`, `host`, `launch` and
    `unexplained`, and for `profiler` if it stalled the path. They add up to `window_ns`."""
    also: str | None = None
    """A second bound, on a near tie."""
    node: int | None = None
    """The worst instance of the name that has the most of what limits the scope."""
    source: str | None = None
    """Its line."""
    ranks: list[int] | None = None
    """For a job's path, the ranks that it spends time in."""


class Diagnosis(NamedTuple):
    verdict: Verdict
    findings: pl.DataFrame
    outlook: Outlook | None = None
    """None if gains were not asked for."""
