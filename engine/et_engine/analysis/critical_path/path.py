"""A critical path, whether just found in a trace or restored from a file."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import polars as pl

from et_engine.analysis.critical_path import archive, solve
from et_engine.analysis.critical_path.archive import PathArchive, PathManifest, PathOrigin
from et_engine.analysis.critical_path.graph import Graph
from et_engine.analysis.critical_path.solve import Prediction
from et_engine.base.errors import TraceError
from et_engine.base.files import check_writable
from et_engine.base.words import spell

_LENGTH = pl.col("end_ns") - pl.col("start_ns")


class CriticalPath(ABC):
    """The chain of work from a window's start to its end, in which any delay moves that end.

    The members listed in docs/critical-path.md are stable. The others serve the app.
    """

    def __init__(self, origin: PathOrigin, start_ns: int, end_ns: int) -> None:
        self.origin, self.start_ns, self.end_ns = origin, start_ns, end_ns

    def __repr__(self) -> str:
        return (
            f"<CriticalPath of {self.origin.label!r}, {self.origin.title}: {self.length_ns:,} ns>"
        )

    @property
    def length_ns(self) -> int:
        """The window, less the steps of other phases if the scope is a phase."""
        if self.origin.scope.phase is None:
            return self.end_ns - self.start_ns
        return sum(self.by_kind.values())

    @cached_property
    def segments(self) -> pl.DataFrame:
        """Rows that tile the window, in time order. A phase's skip the steps of other phases.

        Columns: `kind`, `name`, `node` (null under no event), `start_ns`, `end_ns`; `inferred`,
        for device work or a host collective that is on the path by an inferred link; `op`, the
        name of the innermost op above the node, or else `name`; and `rank`.
        """
        return self.segments_between(self.start_ns, self.end_ns)

    @property
    @abstractmethod
    def by_kind(self) -> dict[str, int]:
        """Nanoseconds of each kind. They add up to `length_ns`."""

    @property
    def by_rank(self) -> dict[int, int]:
        """Nanoseconds in each rank that the path comes to."""
        if len(self.ranks) == 1:
            return {self.ranks[0]: self.length_ns}
        return dict(self.segments.group_by("rank").agg(_LENGTH.sum()).sort("rank").rows())

    @property
    @abstractmethod
    def warnings(self) -> list[str]:
        """What was inferred, where the clocks disagree, and what is unexplained."""

    def breakdown(self, by: str = "op") -> pl.DataFrame:
        """The segments added up by kind and by `op` or `name`, longest first.

        Columns: `name`, `kind`, `critical_ns`, `share` of the window, `segments`, whether any is
        `inferred`, the `node` and `start_ns` of the longest, and `rank`: each has rows of its own.
        """
        if by not in ("op", "name"):
            raise TraceError(f"A path has no breakdown by {by!r}.", "Use op or name.")

        def added_up(rows: pl.DataFrame) -> pl.DataFrame:
            longest = pl.col("longest") == pl.col("longest").max()
            first = pl.col("start_ns").filter(longest).arg_min()
            return rows.group_by("name", "kind", "rank").agg(
                pl.sum("critical_ns", "segments"),
                pl.any("inferred"),
                pl.max("longest"),
                pl.col("node", "start_ns").filter(longest).get(first),
            )

        single = {"critical_ns": _LENGTH, "longest": _LENGTH, "segments": pl.lit(1, pl.Int64)}
        batches = [added_up(b.with_columns(name=by, **single)) for b in self.batches()]
        return (
            added_up(pl.concat(batches))
            .with_columns(share=pl.col("critical_ns") / self.length_ns)
            .select(
                *("name", "kind", "critical_ns", "share", "segments", "inferred"),
                *("node", "start_ns", "rank"),
            )
            .sort("critical_ns", "name", "kind", "rank", descending=[True, False, False, False])
        )

    @property
    def ranks(self) -> list[int]:
        """The ranks whose work the path was found among. It need not pass through them all."""
        return sorted(self.offsets)

    @property
    def offsets(self) -> dict[int, int]:
        """For each of `ranks`, what puts its times on the clock of the path's."""
        return self.origin.offsets or {self.origin.scope.rank or 0: 0}

    def what_if(
        self,
        factors: Mapping[Any, float] = MappingProxyType({}),
        *,
        launched: bool = False,
        transfers: float = 1,
        like_median: Collection[int] = (),
    ) -> Prediction:
        """The window's length if some events took `factor` times as long.

        A key is a glob over names, a pair of a glob and a rank, a node's id or a tuple of ids. A
        host event is scaled with all the host time inside it; with `launched`, so is the device
        work that it launched. In a job's path, `transfers` scales every transfer between ranks,
        and the ranks in `like_median` run at the pace of the others.
        """
        named = [pair[1] for pair in map(solve.on_rank, factors) if pair]
        if strangers := sorted({*named, *like_median} - {*self.ranks}):
            raise TraceError(
                f"This path does not cover {spell('rank', strangers)}.",
                f"It covers {spell('rank', self.ranks)}.",
            )
        if len(self.ranks) == 1 and (solve.checked(transfers) != 1 or like_median):
            raise TraceError(
                "This path is of one rank, so it knows neither transfers nor the others' pace.",
                "Open all the ranks of the job, and choose no rank, node or annotation.",
            )
        whole = self._predict(factors, launched, transfers, like_median)
        skipped = whole.recorded_ns - self.length_ns
        predicted = max(0, whole.predicted_ns - skipped)
        if_waits = None if whole.if_waits_ns is None else max(0, whole.if_waits_ns - skipped)
        return Prediction(self.length_ns, predicted, whole.matches, if_waits, whole.doubt)

    def _predict(
        self,
        factors: Mapping[Any, float],
        launched: bool,
        transfers: float,
        like_median: Collection[int],
    ) -> Prediction:
        if like_median:
            raise TraceError(
                "A saved path does not hold each rank's pace.", "Ask this of the traces."
            )
        graph = self.graph
        scale, matches = solve.scales(graph, factors, launched, self.origin.files)
        source, target = (graph.edges[key].to_numpy() for key in ("source", "target"))
        weight = solve.weights(graph, scale, transfers)
        predicted = solve.length(len(graph.points), source, target, weight)
        return Prediction(self.end_ns - self.start_ns, predicted, matches)

    def slack(self) -> pl.DataFrame:
        """`node`, `name`, and `slack_ns`: how much longer it could take at no cost.

        A job's path also has `rank`.
        """
        # With no launch or a bad clock, the path can join a thread where the graph has it idle.
        on_path = pl.col("node").is_in(self.by_node["node"].implode())
        slack = pl.when(on_path).then(0).otherwise("slack_ns")
        found = solve.slack(self.graph).with_columns(slack_ns=slack)
        if len(self.ranks) == 1:
            return found
        files = sorted((file.first_id, file.rank) for file in self.origin.files)
        firsts, ranks = map(pl.Series, zip(*files, strict=True))
        return found.with_columns(
            rank=ranks.gather(firsts.search_sorted(found["node"], "right") - 1)
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the path and its graph as a zip that needs no trace to restore.

        It replaces an earlier saved path, and no other file.
        """
        check_writable(file := Path(path), force=True)
        if (exists := file.exists()) and not archive.is_saved_path(file):
            cause = f"{file} exists already, and is not a saved path."
            raise TraceError(cause, "Choose another name.")
        self.write(file, force=exists)

    def write(self, file: Path, *, force: bool = False, keep_header: bool = False) -> None:
        """As `save`, as the flags of these names allow."""
        stamp = archive.FORMAT, archive.VERSION
        manifest = PathManifest(*stamp, self.origin, self.start_ns, self.end_ns, self.warnings)
        whole = PathArchive(manifest, self.segments, self.graph)
        written = whole if keep_header else archive.without_private(whole, self.hosts)
        archive.write(written, file, force)

    @property
    def hosts(self) -> set[str]:
        """The host names that `origin.label` may hold."""
        return set()

    @property
    @abstractmethod
    def graph(self) -> Graph: ...

    @property
    @abstractmethod
    def by_node(self) -> pl.DataFrame:
        """As `time_on_path`."""

    @abstractmethod
    def batches(self) -> Iterator[pl.DataFrame]:
        """All of `segments` in one or more parts, in no order, never all in memory at once."""

    @abstractmethod
    def segments_between(self, start: int, end: int) -> pl.DataFrame:
        """As `segments`, cut to this span."""

    def segment_from(self, time: int, direction: int) -> dict[str, Any] | None:
        """The first segment with a node to start after `time`, or with -1 the last before it."""
        time, reach = min(max(time, self.start_ns - 1), self.end_ns), 100_000
        while True:
            low, high = (time - reach if direction < 0 else time), time + reach
            near = self.segments_between(low, high).drop_nulls("node")
            # One that touches an end of the span may have been cut there.
            start = pl.col("start_ns")
            near = (
                near.filter(start > low, start < time)
                if direction < 0
                else near.filter(start > time)
            )
            if len(near):
                row = near.row(0 if direction > 0 else -1, named=True)
                if row["end_ns"] < high:
                    return row
            if reach > self.end_ns - self.start_ns + 1:
                return None
            reach *= 8
