"""A path with other ids and times: a rank's within its job, or a saved one in other company."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import polars as pl

from et_engine.analysis.critical_path.graph import Graph
from et_engine.analysis.critical_path.path import CriticalPath
from et_engine.model.keys import StoredFile
from et_engine.model.trace import RankTrace


class MovedPath(CriticalPath):
    """`moves` has each file that the path touches: where it lies in `path`, and where it is to.

    Ids move with their file, unless `ids` has the new id, `found`, of each `node`. `notes` go
    before its warnings.
    """

    def __init__(
        self,
        path: CriticalPath,
        moves: Sequence[tuple[StoredFile, StoredFile]],
        ids: pl.DataFrame | None = None,
        notes: Sequence[str] = (),
    ) -> None:
        self._path, self._moves, self._ids, self._notes = path, moves, ids, notes
        then, now = moves[0]
        self._shift_ns = now.shift_ns - then.shift_ns
        self._ranks = {then.rank: now.rank for then, now in moves}
        offsets = {self._ranks[rank]: ns for rank, ns in path.origin.offsets.items()}
        scope = replace(path.origin.scope, rank=None if offsets else now.rank)
        if scope.node is not None:
            node = self._with_ids(pl.DataFrame({"node": [scope.node]})).item()
            scope = replace(scope, node=node)
        files = tuple(now for _, now in moves)
        origin = replace(path.origin, scope=scope, files=files, identity="", offsets=offsets)
        super().__init__(origin, path.start_ns + self._shift_ns, path.end_ns + self._shift_ns)

    @property
    def hosts(self) -> set[str]:
        return self._path.hosts

    @property
    def by_kind(self) -> dict[str, int]:
        return self._path.by_kind

    @property
    def warnings(self) -> list[str]:
        return [*self._notes, *self._path.warnings]

    @cached_property
    def graph(self) -> Graph:
        return replace(self._path.graph, events=self._with_ids(self._path.graph.events))

    @cached_property
    def by_node(self) -> pl.DataFrame:
        return self._with_ids(self._path.by_node).drop_nulls("node").sort("node")

    def batches(self) -> Iterator[pl.DataFrame]:
        return map(self._moved, self._path.batches())

    def segments_between(self, start: int, end: int) -> pl.DataFrame:
        shift = self._shift_ns
        return self._moved(self._path.segments_between(start - shift, end - shift))

    def _moved(self, segments: pl.DataFrame) -> pl.DataFrame:
        times, rank = pl.col("start_ns", "end_ns"), pl.lit(self.origin.scope.rank, pl.Int64)
        if self.origin.offsets:
            rank = pl.col("rank").replace(self._ranks)
        return self._with_ids(segments).with_columns(times + self._shift_ns, rank=rank)

    def _with_ids(self, frame: pl.DataFrame) -> pl.DataFrame:
        node = pl.col("node").cast(pl.Int64)
        if self._ids is not None:
            old, new = self._ids["node"], self._ids["found"]
            return frame.with_columns(node.replace_strict(old, new, default=None))
        each = (
            pl.when(node.is_between(then.ids.start, then.ids.stop, "left")).then(
                node + (now.first_id - then.first_id)
            )
            for then, now in self._moves
        )
        return frame.with_columns(node=pl.coalesce(each))


def in_job(trace: RankTrace, path: CriticalPath) -> CriticalPath:
    """A path that has a rank's own ids, with the job's."""
    if not trace.place.first_id:
        return path
    placed = trace.keys.placed(), trace.keys.placed(trace.place.first_id)
    moves = [pair for pair in zip(*placed, strict=True) if pair[0] in path.origin.files]
    return MovedPath(path, moves)
