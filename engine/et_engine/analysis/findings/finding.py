"""What a rule reports, and what the verdict holds."""

from typing import NamedTuple

OUT_OF_MEMORY = "out-of-memory"
"""The `bound` of a scope in which a request for memory failed."""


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


class Verdict(NamedTuple):
    bound: str | None
    """`compute-bound`, `communication-bound`, `input-bound`, `host-bound` or `launch-bound`.

    Or `OUT_OF_MEMORY`. None if the trace does not tell, and then `headline` says why.
    """
    headline: str
    advice: str
    rank: int | None
    window_ns: int | None
    """Less any time between the rank's files, or whose device records are missing."""
    parts: dict[str, int] | None
    """Nanoseconds of the path for `compute`, `communication`, `input`, `host`, `launch` and
    `unexplained`, and for `profiler` if it stalled the path. They add up to `window_ns`."""
