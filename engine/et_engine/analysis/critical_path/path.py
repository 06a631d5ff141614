"""A critical path, whether just found in a trace or restored from a file."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from et_engine.analysis.critical_path import archive, solve
from et_engine.analysis.critical_path.archive import PathArchive, PathManifest, PathOrigin
from et_engine.analysis.critical_path.graph import Graph
from et_engine.analysis.critical_path.solve import Prediction
from et_engine.base.errors import TraceError
from et_engine.base.files import check_writable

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
        return self.end_ns - self.start_ns

    @cached_property
    def segments(self) -> pl.DataFrame:
        """Rows that tile the window, in time order.

        Columns: `kind`, `name`, `node` (null under no event), `start_ns`, `end_ns`; `inferred`,
        for device work or a host collective that is on the path by an inferred link; and `op`, the
        name of the innermost op above the node, or else `name`.
        """
        return self.segments_between(self.start_ns, self.end_ns)

    @property
    @abstractmethod
    def by_kind(self) -> dict[str, int]:
        """Nanoseconds of each kind. They add up to `length_ns`."""

    @property
    @abstractmethod
    def warnings(self) -> list[str]:
        """What was inferred, where the clocks disagree, and what is unexplained."""

    def breakdown(self, by: str = "op") -> pl.DataFrame:
        """The segments added up by kind and by `op` or `name`, longest first.

        Columns: `name`, `kind`, `critical_ns`, `share` of the window, `segments`, whether any is
        `inferred`, and the `node` and `start_ns` of the longest.
        """
        if by not in ("op", "name"):
            raise TraceError(f"A path has no breakdown by {by!r}.", "Use op or name.")

        def added_up(rows: pl.DataFrame) -> pl.DataFrame:
            longest = pl.col("longest") == pl.col("longest").max()
            first = pl.col("start_ns").filter(longest).arg_min()
            return rows.group_by("name", "kind").agg(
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
                "name", "kind", "critical_ns", "share", "segments", "inferred", "node", "start_ns"
            )
            .sort("critical_ns", "name", "kind", descending=[True, False, False])
        )

    def what_if(self, factors: Mapping[Any, float], *, launched: bool = False) -> Prediction:
        """The window's length if some events took `factor` times as long.

        A key is a glob over names, a node's id or a tuple of ids. A host event is scaled with all
        the host time inside it; with `launched`, so is the device work that it launched.
        """
        return solve.predict(self.graph, factors, launched)

    def slack(self) -> pl.DataFrame:
        """`node`, `name`, and `slack_ns`: how much longer it could take at no cost."""
        # With no launch or a bad clock, the path can join a thread where the graph has it idle.
        on_path = pl.col("node").is_in(self.by_node["node"].implode())
        slack = pl.when(on_path).then(0).otherwise("slack_ns")
        return solve.slack(self.graph).with_columns(slack_ns=slack)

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
            if reach > self.length_ns + 1:
                return None
            reach *= 8
