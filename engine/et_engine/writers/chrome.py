"""Write a scope as a Chrome trace, which Perfetto opens and which reads back as a Kineto trace."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.job.join import base_time
from et_engine.model.schema import CALLS, DEVICE, HOST, among
from et_engine.model.scope import Scope, require_times
from et_engine.model.selection import where
from et_engine.model.trace import RankTrace
from et_engine.writers.files import Export, writing
from et_engine.writers.header import ExportKind, exported, marked

Event = dict[str, Any]

_OF_AN_ET = ("schema", "version", "pid", "time", "start_ts", "finish_ts", "nodes")
_BATCH = 8192


class _Recorded(msgspec.Struct):
    cat: str = ""
    args: msgspec.Raw = msgspec.Raw(b"{}")


def microseconds(ns: int) -> msgspec.Raw:
    """A time as an exact JSON number. Epoch µs with three decimals do not fit a float."""
    whole, part = divmod(abs(ns), 1000)
    return msgspec.Raw(f"{'-' * (ns < 0)}{whole}.{part:03}")


def places(trace: RankTrace, scope: Scope) -> list[Event]:
    """The `pid` and `tid` that each of `trace.tracks` is written with."""
    # Every rank has a device 0, so several ranks are kept apart as merging tools do it.
    is_merged = len(trace.ranks) > 1 and scope.rank is None and scope.anchor(trace) is None
    return [
        {
            "pid": f"[rank{rank}] {pid}" if is_merged else number_or_text(pid),
            "tid": number_or_text(tid),
        }
        for rank, pid, tid in trace.tracks.select("rank", "pid", "tid").rows()
    ]


def write_chrome(
    trace: RankTrace,
    scope: Scope,
    export: Export,
    *,
    kind: ExportKind = "slice",
    more_args: Mapping[int, Mapping[str, Any]] | None = None,
    more_events: Iterable[Event] = (),
) -> int:
    """Write the scope's spans, launch arrows and allocations, and return how many spans.

    `more_args` adds to the `args` of nodes, by id. `more_events` are written as they are: give
    them their times with `microseconds` and their tracks with `places`.
    """
    require_times(trace)
    rows = scope.rows(trace)
    ids = where(rows, among(trace.col.kind[rows], HOST | DEVICE))
    place = places(trace, scope)
    events = chain(
        _titles(trace, ids, place),
        _spans(trace, ids, place, more_args or {}),
        _launch_arrows(trace, ids, place),
        _instants(trace, scope, ids, place),
        more_events,
    )
    header = marked(_header(trace, ids, export.keep_header), kind)
    with writing(export.path, export.force) as file:
        file.write(export.json(header)[:-1] + b',"traceEvents":[')
        for number, event in enumerate(events):
            file.write((b",\n" if number else b"\n") + export.json(event))
        file.write(b"\n]}\n")
    return len(ids)


def number_or_text(text: str) -> int | str:
    return int(text) if text.removeprefix("-").isdecimal() and len(text) < 19 else text


def _header(trace: RankTrace, ids: Ints, keep_all: bool) -> dict[str, Any]:
    ranks = np.unique(trace.ranks_of(ids)).tolist() or trace.ranks
    kept, file = exported(trace.header(ranks[0]), keep_all), trace.files(ranks[0])[0]
    header = {"schemaVersion": 1} | {key: kept[key] for key in kept if key not in _OF_AN_ET}
    header.pop("baseTimeNanoseconds", None)
    if len(ranks) > 1:
        header.pop("distributedInfo", None)
    if base := base_time(file.header):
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
    trace: RankTrace, ids: Ints, place: list[Event], more_args: Mapping[int, Mapping[str, Any]]
) -> Iterator[Event]:
    col = trace.col
    for first in range(0, len(ids), _BATCH):
        batch = ids[first : first + _BATCH]
        recorded = trace.table.kineto_text.decode(col.event[batch], _Recorded)
        columns = (col.category, col.name, col.track, col.start, col.dur)
        for node, event, category, name, track, start, dur in zip(
            batch.tolist(), recorded, *(column[batch].tolist() for column in columns), strict=True
        ):
            args: Any = event.args if event else {}
            if node in more_args:
                args = trace.kineto_args([node])[0] | dict(more_args[node])
            yield {
                "ph": "X",
                "cat": trace.categories[category],
                "name": trace.names[name],
                **place[track],
                "ts": microseconds(start),
                "dur": microseconds(dur),
                "args": args,
            }


def _launch_arrows(trace: RankTrace, ids: Ints, place: list[Event]) -> Iterator[Event]:
    col = trace.col
    launched = ids[among(col.kind[ids], DEVICE)]
    calls = col.parent[launched]
    launched = launched[among(col.kind[calls], CALLS) & np.isin(calls, ids)]
    for node in launched.tolist():
        for end, phase in ((col.parent[node], {"ph": "s"}), (node, {"ph": "f", "bp": "e"})):
            moment = {**place[col.track[end]], "ts": microseconds(col.start.item(end))}
            yield {**phase, "cat": "ac2g", "name": "ac2g", "id": node, **moment}


def _instants(trace: RankTrace, scope: Scope, ids: Ints, place: list[Event]) -> Iterator[Event]:
    instants = trace.table.instants
    wanted = (instants.track != NONE) & np.isin(instants.track, trace.col.track[ids])
    if not scope.is_whole:
        start, end = scope.window(trace)
        wanted &= (instants.time >= start) & (instants.time <= end)
    rows = np.flatnonzero(wanted)
    recorded = trace.table.kineto_text.decode(instants.event[rows], _Recorded)
    for row, event in zip(rows.tolist(), recorded, strict=True):
        if event:
            yield {
                "ph": "i",
                "s": "t",
                "cat": event.cat,
                "name": trace.names[instants.name[row]],
                **place[instants.track[row]],
                "ts": microseconds(instants.time.item(row)),
                "args": event.args,
            }
