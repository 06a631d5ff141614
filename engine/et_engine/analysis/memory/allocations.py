"""The allocator's events that `profile_memory` records, and the node behind each."""

from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np
import polars as pl

from et_engine.arrays.types import NONE, Ints
from et_engine.model import side_tables
from et_engine.model.details import ALLOCATION_EVENT, OUT_OF_MEMORY_EVENT, Allocation
from et_engine.model.schema import DEVICE, ROOTS, Kind, among
from et_engine.model.trace import RankTrace

_BATCH = 1 << 16
_MOST_BYTES = 1 << 48  # More than any device has, and few enough to add up in 64 bits.
_COLUMNS = dict.fromkeys(Allocation.__struct_fields__, pl.Int64()) | {"device_type": pl.String()}


@dataclass(frozen=True, eq=False)
class MemoryPool:
    """One device's events, as parallel columns in time order."""

    device: str
    time: Ints
    track: Ints
    nbytes: Ints
    """Negative for a free."""
    allocated: Ints
    """The allocator's own total after the event, which counts blocks from before the trace."""
    reserved: Ints
    """0 where it was not recorded, as on the CPU."""
    freed_by: Ints
    """For an allocation, the row that frees it, or one past the last row. NONE with no address."""
    failures: list[tuple[int, int]]
    """The time and size of each request that ran out of memory."""

    @cached_property
    def ceiling(self) -> int:
        """The most that was ever allocated or reserved."""
        return max(int(self.allocated.max()), int(self.reserved.max()), self.level(0))

    @cached_property
    def has_reserved(self) -> bool:
        return bool(self.reserved.any())

    def rows_before(self, moment: int) -> int:
        return int(np.searchsorted(self.time, moment))

    def level(self, rows: int) -> int:
        """The bytes allocated once this many rows have happened."""
        return int(self.allocated[rows - 1] if rows else self.allocated[0] - self.nbytes[0])

    def highs(self, edges: Ints, reserved: bool = False) -> Ints:
        """The most bytes allocated, or reserved, between each two of `edges`."""
        values = self.reserved if reserved else self.allocated
        bounds = np.searchsorted(self.time, edges)
        highs = np.where(
            bounds[:-1] > 0, values[bounds[:-1] - 1], values[0] if reserved else self.level(0)
        )
        if len(busy := np.flatnonzero(np.diff(bounds))):
            within = np.maximum.reduceat(values[: bounds[-1]], bounds[busy])
            highs[busy] = np.maximum(highs[busy], within)
        return highs


def is_recorded(trace: RankTrace) -> bool:
    return trace.cached(
        "has allocations", lambda: trace.has_times and ALLOCATION_EVENT in trace.names
    )


def pools(trace: RankTrace) -> list[MemoryPool]:
    """Each device's events: accelerators by their peak, then the CPU."""
    return trace.cached("pools", lambda: _pools(trace)) if is_recorded(trace) else []


def doubts(trace: RankTrace) -> list[str]:
    """A sentence for each sort of memory event that could not be used in full."""
    events, found = _events(trace), []
    if count := events["nbytes"].null_count():
        found.append(f"Memory events with no readable size were left out ({count:,}).")
    if count := len(
        events.filter(pl.col("nbytes") > 0, ~pl.col("failed"), pl.col("address").is_null())
    ):
        found.append(f"Allocations with no address count as from before the trace ({count:,}).")
    return found


def nodes_at(trace: RankTrace, tracks: Ints, moments: Ints) -> Ints:
    """The innermost host event that was open on each thread at each moment, or NONE."""
    col, found = trace.col, np.full(len(moments), NONE)
    rows = np.flatnonzero(tracks != NONE)
    low, moment = trace.tracks["id"].to_numpy()[tracks[rows]], moments[rows]
    high = low + col.size[low]

    def hosts(ids: Ints) -> Ints:
        return np.where(among(col.kind[ids], DEVICE), col.parent[ids], ids)

    while (high - low > 1).any():  # A thread's ids rise with time, if a kernel goes by its call.
        middle = (low + high) // 2
        begun = col.start[hosts(middle)] <= moment
        low, high = np.where(begun, middle, low), np.where(begun, high, middle)
    node, active = hosts(low), np.arange(len(rows))
    while len(active):
        at = node[active]
        # An end counts as inside: with whole microseconds, `aten::empty` often lasts none.
        closed = (col.start[at] + col.dur[at] < moment[active]) & ~among(col.kind[at], ROOTS)
        active = active[closed]
        node[active] = col.parent[at[closed]]
    found[rows] = np.where(among(col.kind[node], ROOTS), NONE, node)
    return found


def ops_at(trace: RankTrace, tracks: Ints, moments: Ints) -> Ints:
    """The node behind each event. `aten::empty` says little, so it is the op that was called."""
    col = trace.col
    nodes = nodes_at(trace, tracks, moments)
    is_inner = trace.cached(
        "inner names",
        lambda: np.array([name.startswith(("aten::", "cuda", "hip")) for name in trace.names]),
    )
    active = np.flatnonzero(nodes != NONE)
    while len(active):
        above = col.parent[nodes[active]]
        climbs = is_inner[col.name[nodes[active]]] & (col.kind[above] == Kind.OP)
        active = active[climbs]
        nodes[active] = above[climbs]
    return nodes


def device_name(kind: str | None, index: int | None) -> str:
    return "cpu" if kind == "cpu" else f"{kind}:{index}"


def memory_events(trace: RankTrace) -> Ints:
    """Their rows among the trace's instants."""
    names = {ALLOCATION_EVENT, OUT_OF_MEMORY_EVENT}.intersection(trace.names)
    return np.flatnonzero(np.isin(trace.table.instants.name, [*map(trace.names.index, names)]))


def _events(trace: RankTrace) -> pl.DataFrame:
    return trace.cached_on_disk("memory events", lambda: _decode(trace))


def _decode(trace: RankTrace) -> pl.DataFrame:
    instants = trace.table.instants
    rows = memory_events(trace)
    rows = rows[np.argsort(instants.event[rows])]
    batches = []
    for batch in np.array_split(rows, len(rows) // _BATCH + 1):
        found = side_tables.allocations(trace, batch)
        batches.append(
            pl.DataFrame(
                pl.Series(key, list(map(attrgetter(key), found)), dtype, strict=False)
                for key, dtype in _COLUMNS.items()
            )
        )
    sizes = pl.col("nbytes", "allocated", "reserved")
    has_device = pl.col("device_type").is_not_null() & pl.col("device_index").is_not_null()
    files = _files(trace, instants.track[rows], instants.event[rows])
    events = pl.concat(batches).with_columns(
        pl.when(has_device & sizes.is_between(-_MOST_BYTES, _MOST_BYTES)).then(sizes),
        time=instants.time[rows].astype(np.int64),
        track=instants.track[rows],
        failed=instants.name[rows] != trace.names.index(ALLOCATION_EVENT),
    )
    return events.filter(np.array([not file.is_capture for file in trace.table.files])[files])


def _files(trace: RankTrace, tracks: Ints, positions: Ints) -> Ints:
    """For each event, the number of its file."""
    files, roots = trace.table.files, trace.tracks["id"].to_numpy()
    found = np.searchsorted([file.ids.stop for file in files], roots[tracks], side="right")
    if len(files) > 1 and (stray := tracks == NONE).any():
        # A thread that only frees has no track, so go by where its events lie in the text.
        own = (trace.col.event[file.ids.start : file.ids.stop] for file in files)
        firsts = [places[places != NONE].min() for places in own]
        found[stray] = (np.searchsorted(firsts, positions[stray]) - 1).clip(min=0)
    return found


def _pools(trace: RankTrace) -> list[MemoryPool]:
    events = _events(trace).drop_nulls("nbytes").sort("time", maintain_order=True)
    found = []
    for (kind, index), rows in events.group_by("device_type", "device_index"):
        failures = rows.filter("failed").select("time", "nbytes").rows()
        rows = rows.filter(~pl.col("failed")).with_row_index("row")
        if rows.is_empty():
            continue
        # The next event at an address ends the block, even if its free went unrecorded.
        following = pl.col("row").cast(pl.Int64).shift(-1).over("address").fill_null(len(rows))
        table = rows.select(
            "time",
            "track",
            "nbytes",
            pl.col("allocated").fill_null(pl.col("nbytes").cum_sum()),
            pl.col("reserved").forward_fill().fill_null(0),
            freed_by=pl.when(pl.col("address").is_null()).then(NONE).otherwise(following),
        )
        columns = {column.name: column.to_numpy() for column in table}
        found.append(MemoryPool(device_name(kind, index), failures=failures, **columns))
    return sorted(found, key=lambda p: (p.device == "cpu", -p.allocated.max(), p.device))
