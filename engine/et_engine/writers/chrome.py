"""Write a scope as a Chrome trace, which Perfetto opens and which reads back as a Kineto trace."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.model.schema import CALLS, DEVICE, HOST, among
from et_engine.model.scope import Scope, require_times
from et_engine.model.selection import where
from et_engine.model.trace import RankTrace
from et_engine.writers.files import Export, OutputFile, writing
from et_engine.writers.header import ExportKind, exported, marked
from et_engine.writers.ranks import ScopedRanks

Event = dict[str, Any]

_OF_AN_ET = ("schema", "version", "pid", "time", "start_ts", "finish_ts", "nodes")
_BATCH = 8192


def microseconds(ns: int) -> msgspec.Raw:
    """A time as an exact JSON number. Epoch µs with three decimals do not fit a float."""
    whole, part = divmod(abs(ns), 1000)
    return msgspec.Raw(f"{'-' if ns < 0 else ''}{whole}.{part:03}")


def all_microseconds(ns: Ints) -> list[msgspec.Raw]:
    """As `microseconds`, for a column."""
    if ns.min(initial=0) < 0:
        return list(map(microseconds, ns.tolist()))
    parts = zip(*(part.tolist() for part in np.divmod(ns, 1000)), strict=True)
    return list(map(msgspec.Raw, map(b"%d.%03d".__mod__, parts)))


def write_chrome(ranks: ScopedRanks, export: Export) -> int:
    """Write the scope's spans, launch arrows and allocations, and return how many spans."""
    count = 0
    with writing(export.path, export.force) as file:
        writer = ChromeWriter(file, export, "slice", is_merged=len(ranks) > 1)
        for trace, scope in ranks:
            count += writer.add_rank(trace, scope)
        writer.finish()
    return count


class ChromeWriter:
    """Takes one rank after another. The header is that of the first."""

    def __init__(
        self, file: OutputFile, export: Export, kind: ExportKind, *, is_merged: bool = False
    ) -> None:
        self._file, self._export, self._kind, self._is_merged = file, export, kind, is_merged
        self._has_header = False
        self._separator = b"\n"

    def add_rank(
        self,
        trace: RankTrace,
        scope: Scope,
        more_args: Mapping[int, Mapping[str, Any]] | None = None,
        shift_ns: int = 0,
    ) -> int:
        """Return how many spans it has. `more_args` adds to their `args`, by the rank's ids."""
        require_times(trace)
        rows = scope.rows(trace)
        ids = where(rows, among(trace.col.kind[rows], HOST | DEVICE))
        if not self._has_header:
            header = marked(_header(trace, self._export.keep_header, self._is_merged), self._kind)
            self._file.write(self._export.json(header)[:-1] + b',"traceEvents":[')
            self._has_header = True
        # Every rank has a device 0, so several ranks are kept apart as merging tools do it.
        place: list[Event] = [
            {
                "pid": f"[rank{trace.rank}] {pid}" if self._is_merged else number_or_text(pid),
                "tid": number_or_text(tid),
            }
            for pid, tid in trace.tracks.select("pid", "tid").rows()
        ]
        self.add_events(_titles(trace, ids, place))
        self.add_events(_spans(trace, ids, place, more_args or {}, shift_ns))
        self.add_events(_launch_arrows(trace, ids, place, shift_ns))
        self.add_events(_instants(trace, scope, ids, place, shift_ns))
        return len(ids)

    def add_events(self, events: Iterable[Event]) -> None:
        """Write these as they are, after a rank. Give them their times with `microseconds`."""
        for event in events:
            self._file.write(self._separator + self._export.json(event))
            self._separator = b",\n"

    def finish(self) -> None:
        self._file.write(b"\n]}\n")


def number_or_text(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() and len(text) < 19 else text


def _header(trace: RankTrace, keep_all: bool, is_merged: bool) -> dict[str, Any]:
    kept, file = exported(trace.header(), keep_all), trace.table.files[0]
    header = {"schemaVersion": 1} | {key: kept[key] for key in kept if key not in _OF_AN_ET}
    header.pop("baseTimeNanoseconds", None)
    if is_merged:
        header.pop("distributedInfo", None)
    if base := file.metadata.base_ns:
        header["baseTimeNanoseconds"] = base - file.shift_ns
    return header


def _titles(trace: RankTrace, ids: Ints, place: list[Event]) -> Iterator[Event]:
    processes: dict[int | str, tuple[str, bool]] = {}
    for track in np.unique(trace.col.track[ids]).tolist():
        row = trace.tracks.row(track, named=True)
        processes.setdefault(place[track]["pid"], (trace.name(row["process"]), row["is_stream"]))
        yield {"ph": "M", "name": "thread_name", **place[track], "args": {"name": row["name"]}}
    for pid, (name, is_device) in processes.items():
        program = name.partition(" (")[2].removesuffix(")")
        titles = {"process_labels": {"labels": name if is_device else "CPU"}}
        titles |= {"process_name": {"name": program}} if program else {}
        for key, args in titles.items():
            yield {"ph": "M", "name": key, "pid": pid, "tid": 0, "args": args}


def _spans(
    trace: RankTrace,
    ids: Ints,
    place: list[Event],
    more_args: Mapping[int, Mapping[str, Any]],
    shift_ns: int,
) -> Iterator[Event]:
    col = trace.col
    for first in range(0, len(ids), _BATCH):
        batch = ids[first : first + _BATCH]
        recorded = trace.raw_events(col.event[batch])
        columns = (col.category, col.name, col.track, col.start, col.dur, col.correlation)
        for node, event, category, name, track, start, dur, correlation in zip(
            batch.tolist(), recorded, *(column[batch].tolist() for column in columns), strict=True
        ):
            args: Any = event.args if event else {}
            if correlation != NONE and not (event and b'"correlation"' in bytes(args)):
                args = _as_dict(args) | {
                    "correlation": correlation
                }  # The file tied them otherwise.
            if node in more_args:
                args = _as_dict(args) | dict(more_args[node])
            yield {
                "ph": "X",
                "cat": trace.categories[category],
                "name": trace.names[name],
                **place[track],
                "ts": microseconds(start + shift_ns),
                "dur": microseconds(dur),
                "args": args,
            }


def _as_dict(args: object) -> dict[str, Any]:
    decoded = msgspec.json.decode(args) if isinstance(args, msgspec.Raw) else args
    return decoded if isinstance(decoded, dict) else {}


def _launch_arrows(
    trace: RankTrace, ids: Ints, place: list[Event], shift_ns: int
) -> Iterator[Event]:
    col = trace.col
    launched = ids[among(col.kind[ids], DEVICE)]
    calls = col.parent[launched]
    launched = launched[among(col.kind[calls], CALLS) & np.isin(calls, ids)]
    for node in launched.tolist():
        arrow = trace.place.id_in_job(node)
        for end, phase in ((col.parent[node], {"ph": "s"}), (node, {"ph": "f", "bp": "e"})):
            moment = {**place[col.track[end]], "ts": microseconds(col.start.item(end) + shift_ns)}
            yield {**phase, "cat": "ac2g", "name": "ac2g", "id": arrow, **moment}


def _instants(
    trace: RankTrace, scope: Scope, ids: Ints, place: list[Event], shift_ns: int
) -> Iterator[Event]:
    instants = trace.table.instants
    wanted = (instants.track != NONE) & np.isin(instants.track, trace.col.track[ids])
    if not scope.is_whole:
        start, end = scope.extent(trace)
        wanted &= (instants.time >= start) & (instants.time <= end)
    rows = np.flatnonzero(wanted)
    recorded = trace.raw_events(instants.event[rows])
    for row, event in zip(rows.tolist(), recorded, strict=True):
        if event:
            yield {
                "ph": "i",
                "s": "t",
                "cat": event.category,
                "name": trace.names[instants.name[row]],
                **place[instants.track[row]],
                "ts": microseconds(instants.time.item(row) + shift_ns),
                "args": event.args,
            }
