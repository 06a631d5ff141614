"""Write a scope as a Chrome trace, which Perfetto opens and which reads back as a Kineto trace."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any

import msgspec
import numpy as np
import polars as pl

from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import batched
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
    return list(map(msgspec.Raw, _decimals(ns)))


def _decimals(ns: Ints) -> list[bytes]:
    times = pl.Series(ns, dtype=pl.Int64).cast(pl.Decimal(38, 3)) / 1000
    return times.cast(pl.String).cast(pl.Binary).to_list()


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
        events = _RankEvents(trace, place, shift_ns, self._export)
        for batch in batched(ids, _BATCH):
            self._write(events.spans(batch, more_args or {}))
        for batch in batched(_launched(trace, ids), _BATCH):
            self._write(events.launch_arrows(batch))
        for batch in batched(_instants(trace, scope, ids), _BATCH):
            self._write(events.instants(batch))
        return len(ids)

    def add_events(self, events: Iterable[Event]) -> None:
        """Write these as they are, after a rank. Give them their times with `microseconds`."""
        self._write(self._export.json_texts(events))

    def _write(self, events: list[bytes]) -> None:
        if events:
            self._file.write(self._separator)
            self._file.write(b",\n".join(events))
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


class _RankEvents:
    """Events as text, put together from columns. What many have in common is encoded once."""

    def __init__(self, trace: RankTrace, place: list[Event], shift_ns: int, export: Export) -> None:
        self._trace, self._shift_ns, self._export = trace, shift_ns, export
        self._text = cache(export.json)
        self._places = [export.json(each)[1:-1] for each in place]

    def spans(self, ids: Ints, more_args: Mapping[int, Mapping[str, Any]]) -> list[bytes]:
        trace, col = self._trace, self._trace.col
        args = [bytes(each.args) if each else b"{}" for each in trace.raw_events(col.event[ids])]
        correlations = col.correlation[ids]
        for at in np.flatnonzero(correlations != NONE).tolist():
            if b'"correlation"' not in args[at]:  # The file tied them otherwise.
                args[at] = _with(args[at], {"correlation": correlations.item(at)})
        for at, node in enumerate(ids.tolist() if more_args else ()):
            if node in more_args:
                args[at] = _with(args[at], more_args[node])
        return _filled(
            b'{"ph":"X","cat":%s,"name":%s,%s,"ts":%s,"dur":%s,"args":%s}',
            self._texts(trace.categories, col.category[ids]),
            self._texts(trace.names, col.name[ids]),
            *self._moments(col.track[ids], col.start[ids]),
            _decimals(col.dur[ids]),
            self._export.encoded(args),
        )

    def launch_arrows(self, launched: Ints) -> list[bytes]:
        """Two events for each: where the arrow starts, and where it finishes."""
        col, numbers = self._trace.col, (launched + self._trace.place.first_id).tolist()
        calls = col.parent[launched]
        return _filled(
            b'{"ph":"s","cat":"ac2g","name":"ac2g","id":%d,%s,"ts":%s},\n'
            b'{"ph":"f","bp":"e","cat":"ac2g","name":"ac2g","id":%d,%s,"ts":%s}',
            *(numbers, *self._moments(col.track[calls], col.start[calls])),
            *(numbers, *self._moments(col.track[launched], col.start[launched])),
        )

    def instants(self, rows: Ints) -> list[bytes]:
        instants = self._trace.table.instants
        recorded = self._trace.raw_events(instants.event[rows])
        rows = rows[np.array([each is not None for each in recorded], np.bool_)]
        return _filled(
            b'{"ph":"i","s":"t","cat":%s,"name":%s,%s,"ts":%s,"args":%s}',
            [self._text(each.category) for each in recorded if each],
            self._texts(self._trace.names, instants.name[rows]),
            *self._moments(instants.track[rows], instants.time[rows]),
            self._export.encoded([bytes(each.args) for each in recorded if each]),
        )

    def _texts(self, texts: Sequence[str], codes: Ints) -> Iterable[bytes]:
        return map(self._text, map(texts.__getitem__, codes.tolist()))

    def _moments(self, tracks: Ints, times: Ints) -> tuple[list[bytes], list[bytes]]:
        return [self._places[track] for track in tracks.tolist()], _decimals(times + self._shift_ns)


def _filled(form: bytes, *columns: Iterable[object]) -> list[bytes]:
    return [form % row for row in zip(*columns, strict=True)]


def _with(args: bytes, more: Mapping[str, Any]) -> bytes:
    decoded = msgspec.json.decode(args)
    return msgspec.json.encode((decoded if isinstance(decoded, dict) else {}) | dict(more))


def _launched(trace: RankTrace, ids: Ints) -> Ints:
    """The device events among these whose launch is among them too."""
    col = trace.col
    launched = ids[among(col.kind[ids], DEVICE)]
    calls = col.parent[launched]
    return launched[among(col.kind[calls], CALLS) & np.isin(calls, ids)]


def _instants(trace: RankTrace, scope: Scope, ids: Ints) -> Ints:
    """The rows of those that lie in the scope, on the tracks of these nodes."""
    instants = trace.table.instants
    wanted = (instants.track != NONE) & np.isin(instants.track, trace.col.track[ids])
    if not scope.is_whole:
        start, end = scope.extent(trace)
        wanted &= (instants.time >= start) & (instants.time <= end)
    return np.flatnonzero(wanted)
