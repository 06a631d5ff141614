"""How a critical path is shown. The command and the pane share this."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from et_engine.base import units
from et_tui.toolkit import columns, theme

if TYPE_CHECKING:
    import polars as pl

    from et_engine.analysis.critical_path import CriticalPath
    from et_engine.analysis.critical_path.solve import Prediction
    from et_engine.analysis.dataflow.chain import Chain

LOOKS = {
    "cpu": (theme.HOST_FILL, theme.HOST),
    "cpu_comm": (theme.COMM_FILL, theme.COMM),
    "gpu_compute": (theme.COMPUTE_FILL, theme.COMPUTE),
    "gpu_comm": (theme.COMM_FILL, theme.COMM),
    "gpu_memory": (theme.MEMORY_FILL, theme.MEMORY),
    "launch_delay": ("╌", theme.CRITICAL),
    "kernel_gap": ("·", theme.CRITICAL),
    "untraced": (theme.IDLE_FILL, theme.IDLE),
}
"""The texture and colour of each kind of segment."""

_KIND = replace(columns.text("kind", "kind", 12), keep=True)
_RANK = replace(columns.RANK, keep=True)
_LINK = columns.Column("inferred", "link", lambda is_so: "inferred" if is_so else "", "left")

_BREAKDOWN = (
    replace(columns.NAME, width=24),
    _KIND,
    replace(columns.CRITICAL, keep=True),
    columns.SHARE,
    replace(columns.number("segments", "segments"), spare=True),
    _LINK,
)
_SEGMENTS = (
    columns.NAME,
    _KIND,
    replace(columns.DURATION, keep=True),
    columns.time("at_ns", "at"),
    _LINK,
    columns.Column("node", "id"),
)
_SLACK = (columns.NAME, columns.time("slack_ns", "slack"))
_MOST_RANKS = 4
LINE = columns.text("line", "line", 16, flex=1)
CHAIN = (columns.NAME, columns.REPLAYED, columns.text("via", "through", 16, flex=1))


def kinds(path: "CriticalPath") -> list[tuple[str, int]]:
    """The kinds that a path has, with their times, the longest first."""
    return sorted(((k, ns) for k, ns in path.by_kind.items() if ns), key=lambda pair: -pair[1])


def extent(chain: "Chain") -> str:
    """How long a dependency chain is."""
    time = "" if chain.total_ns is None else f", {units.duration(chain.total_ns)}"
    return f"{len(chain.ops):,} of {chain.scope_ops:,} ops{time}"


def route(path: "CriticalPath") -> str:
    """The ranks that a job's path is longest in."""
    times = sorted(path.by_rank.items(), key=lambda pair: -pair[1])
    shares = [f"{units.share(ns / path.length_ns)} in rank {rank}" for rank, ns in times]
    if rest := shares[_MOST_RANKS:]:
        shares[_MOST_RANKS:] = [f"the rest in {len(rest):,} more"]
    return f"Of {len(path.ranks):,} ranks, it spends {', '.join(shares)}."


def listing(path: "CriticalPath", by: str) -> tuple["pl.DataFrame", tuple[columns.Column, ...]]:
    """The segments by `op`, by `name` or in `time` order, and the columns that show them."""
    if by != "time":
        return path.breakdown(by), _with_rank(path, _BREAKDOWN)
    start, end = path.segments["start_ns"], path.segments["end_ns"]
    rows = path.segments.with_columns(dur_ns=end - start, at_ns=start - path.start_ns)
    return rows, _with_rank(path, _SEGMENTS)


def slack_listing(
    path: "CriticalPath", slack: "pl.DataFrame"
) -> tuple["pl.DataFrame", tuple[columns.Column, ...]]:
    """The events that have a slack, the most first."""
    rows = slack.drop_nulls().sort("slack_ns", "node", descending=[True, False])
    return rows, (columns.Column("node", "id"), *_with_rank(path, _SLACK))


def _with_rank(
    path: "CriticalPath", shown: tuple[columns.Column, ...]
) -> tuple[columns.Column, ...]:
    return (shown[0], _RANK, *shown[1:]) if len(path.ranks) > 1 else shown


def filled(shown: Sequence[columns.Column], frame: "pl.DataFrame") -> list[columns.Column]:
    """Leave out the columns of inferred links and replayed times where they would be blank."""
    blank = {"inferred"} if "inferred" in frame and not frame["inferred"].any() else set()
    blank |= {column.name for column in frame if column.null_count() == len(frame)}
    return [column for column in shown if column.key not in blank]


def outcome(prediction: "Prediction") -> str:
    """A prediction in a few words."""
    before, after = prediction.recorded_ns, prediction.predicted_ns
    if prediction.if_waits_ns is not None:
        low, high = map(units.duration, sorted((after, prediction.if_waits_ns)))
        return f"{units.duration(before)} → between {low} and {high}"
    if after == before:
        return f"still {units.duration(before)}"
    change = f"{units.duration(abs(after - before))} {'less' if after < before else 'more'}"
    share = f", {units.share(abs(after - before) / before)}" if before else ""
    return f"{units.duration(before)} → about {units.duration(after)} ({change}{share})"
