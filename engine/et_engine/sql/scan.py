"""A table over several ranks as a lazy frame, which opens one rank at a time."""

from collections.abc import Iterator

import polars as pl
from polars.io.plugins import register_io_source

from et_engine.base.errors import NotRecorded
from et_engine.base.words import spell
from et_engine.job.across import RankScope
from et_engine.job.job import Job
from et_engine.job.rank import RankFiles
from et_engine.model.trace import RankTrace
from et_engine.sql.tables import SqlTable, for_sql, no_table


class TableScan:
    """Polars pulls batches from it as it streams, and says which columns and rows it wants."""

    def __init__(self, job: Job, table: SqlTable, parts: list[RankScope]) -> None:
        self._job, self._table, self._parts = job, table, parts
        self._lacking: dict[int, NotRecorded] = {}
        self._is_recorded = False

    def frame(self, trace: RankTrace) -> pl.LazyFrame:
        """`trace` is any open rank, from which the columns' types are taken."""
        return register_io_source(self._read, schema=for_sql(self._table.empty(trace)).schema)

    def report_lacking(self) -> None:
        """After a query, warn of ranks that did not record the table. Raise if none read did."""
        if not self._lacking:
            return
        name, why = self._table.name, self._lacking[min(self._lacking)]
        if not self._is_recorded:
            raise no_table(name, why)
        ranks = spell("rank", sorted(self._lacking))
        self._job.warn(f"The table {name!r} leaves out {ranks}. {why.message}")

    def _read(
        self,
        columns: list[str] | None,
        predicate: pl.Expr | None,
        most: int | None,
        _batch_size: int | None,
    ) -> Iterator[pl.DataFrame]:
        # `most` counts rows before the predicate, so with it no rank can be passed over.
        conditions = _on_place(predicate) if predicate is not None and most is None else []
        for batch in self._batches(conditions):
            rows = batch if most is None else batch.head(most)
            rows = rows if predicate is None else rows.filter(predicate)
            yield rows if columns is None else rows.select(columns)
            if most is not None and (most := most - len(batch)) <= 0:
                return

    def _batches(self, conditions: list[pl.Expr]) -> Iterator[pl.DataFrame]:
        for done, (files, scope) in enumerate(self._parts):
            self._job.progress("scanning ranks", done, len(self._parts))
            if conditions and not _may_match(files, conditions):
                continue
            trace = self._job.trace(files.place.rank)
            try:
                for batch in self._table.batches(trace, scope):
                    self._is_recorded = True
                    yield for_sql(files.place.in_job(batch))
            except NotRecorded as error:
                self._lacking[trace.rank] = error.with_traceback(None)  # It would hold the rank.


def _on_place(predicate: pl.Expr) -> list[pl.Expr]:
    """Those of the conditions that a predicate joins with AND that are on `rank` and `id` alone."""
    if set(predicate.meta.root_names()) <= {"rank", "id"}:
        return [predicate]
    operands = predicate.meta.pop()
    if len(operands) == 2 and predicate.meta.eq(operands[1] & operands[0]):
        return [condition for each in operands for condition in _on_place(each)]
    return []


def _may_match(files: RankFiles, conditions: list[pl.Expr]) -> bool:
    ids = pl.int_range(files.ids.start, files.ids.stop, dtype=pl.Int64)
    places = pl.LazyFrame().select(id=ids, rank=pl.lit(files.place.rank, pl.Int64))
    return not places.filter(conditions).head(1).collect().is_empty()
