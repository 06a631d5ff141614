"""The snapshots of a job: one for each rank, each with its devices."""

from functools import cached_property, lru_cache

import msgspec
import polars as pl

from et_engine.analysis.snapshot.history import DeviceHistory
from et_engine.analysis.snapshot.stacks import SnapshotStacks
from et_engine.arrays.types import Ints
from et_engine.base.errors import TraceError
from et_engine.base.words import some
from et_engine.job.opening import problem_warnings
from et_engine.job.treeless import Treeless
from et_engine.model.scope import no_such_rank
from et_engine.model.snapshot import TABLES, DeviceSnapshot, SnapshotHeader, column_key

_SIZES = ("peak_bytes", "end_bytes", "reserved_bytes", "peak_reserved_bytes", "failures")
_SCHEMA = pl.Schema(
    {"rank": pl.Int64, "file": pl.String, "device": pl.String} | dict.fromkeys(_SIZES, pl.Int64)
)


class Snapshots:
    def __init__(self, found: Treeless, strict: bool = False) -> None:
        self.sources = sources = [each for each in found.sources if each.part.format == "snapshot"]
        damage = found.unreadable + problem_warnings(sources)
        if strict and damage:
            raise TraceError(f"Strict reading refuses the snapshots: {damage[0]}")
        self.is_damaged = bool(damage)
        self.warnings = warnings = found.warnings + problem_warnings(sources)
        stated = [source.rank for source in sources]
        self.ranks = [rank for rank in stated if rank is not None]
        if len(set(self.ranks)) < len(sources):
            self.ranks = list(range(len(sources)))
            if len(sources) > 1:
                warnings.append(
                    "The files' names do not give each its own rank, so they are numbered in "
                    f"order: {some([source.label for source in sources])}."
                )
        self.devices = lru_cache(maxsize=2)(self._devices)
        """A rank's devices."""

    def label(self, rank: int) -> str:
        return self.sources[self.ranks.index(rank)].label

    @cached_property
    def peaks(self) -> pl.DataFrame:
        """A row for each device of each rank. `peak_bytes` is null without a history."""
        rows = [
            (
                rank,
                self.label(rank),
                each.device,
                each.allocated.item(each.peak) if each.has_history else None,
                int(each.end_blocks.nbytes[each.end_blocks.is_awaiting_free == 0].sum()),
                each.reserved.item(-1),
                int(each.reserved.max()),
                len(each.failures),
            )
            for rank in sorted(self.ranks)
            for each in self.devices(rank)
        ]
        return pl.DataFrame(rows, _SCHEMA, orient="row")

    def fullest(self, rank: int | None = None, device: str | None = None) -> pl.DataFrame:
        """Each rank's fullest device. First come those that ran out, and then the highest peaks."""
        rows = self.peaks
        if rank is not None and (rows := rows.filter(rank=rank)).is_empty():
            raise no_such_rank(self.sources[0].label, rank, sorted(self.ranks))
        names = ", ".join(rows["device"].unique(maintain_order=True))
        if device is not None and (rows := rows.filter(device=device)).is_empty():
            raise TraceError(f"The snapshot has no memory on {device!r}.", f"It has {names}.")
        keys = pl.col("failures") > 0, pl.coalesce("peak_bytes", "end_bytes")
        rows = rows.sort(keys, descending=True, maintain_order=True)
        return rows.unique("rank", keep="first", maintain_order=True)

    def history(self, rank: int, device: str) -> DeviceHistory:
        return next(each for each in self.devices(rank) if each.device == device)

    def _devices(self, rank: int) -> list[DeviceHistory]:
        source = self.sources[self.ranks.index(rank)]
        store = source.store()
        part = store.catalogue.parts[source.indexed.catalogue.parts.index(source.part)]

        def column(key: str) -> Ints:
            return store.array(part.sections[key])

        def tables(device: int) -> DeviceSnapshot:
            return DeviceSnapshot._make(
                table._make(column(column_key(device, name, key)) for key in table._fields)
                for name, table in TABLES.items()
            )

        header = msgspec.json.decode(part.header, type=SnapshotHeader)
        names = msgspec.json.decode(column("names").tobytes())
        stacks = SnapshotStacks(names, column("frames"), column("stack_ends"))
        return [DeviceHistory(each, tables(each), header, stacks) for each in header.devices]
