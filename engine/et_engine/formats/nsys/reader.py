"""Read an export's timed tables. Only the tables and columns named here and in `header` are read.

Events get the categories and names that Kineto gives them, which the analyses know.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial

import msgspec
import numpy as np
import zstandard

from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import joined
from et_engine.base.problems import Problems, damage, oddity
from et_engine.build.events import Label
from et_engine.build.tree import CATEGORY_OF
from et_engine.formats.nsys import ranges
from et_engine.formats.nsys.capture import (
    DRIVER_CALL,
    FREE,
    ID_BITS,
    ID_MASK,
    NESTED,
    NUMBERED,
    RUNTIME_CALL,
    SYSTEM_CALL,
    WAIT,
    Capture,
    TableRows,
    groups,
)
from et_engine.formats.nsys.database import Batch, Database
from et_engine.formats.nsys.details import Record
from et_engine.model.categories import (
    ANNOTATION_CATEGORY,
    GRAPH_CATEGORY,
    KERNEL_CATEGORY,
    OP_CATEGORY,
    OVERHEAD_CATEGORY,
)
from et_engine.model.schema import Kind
from et_engine.model.tracks import OVERHEAD_PID

BAD_ROW = damage("bad-row", "A row had no process or no believable time, and was dropped")
NO_NAME = damage("no-name", "A row's name is missing from StringIds, and is shown as unknown")
OPEN_RANGE = oddity("open-range", "An NVTX range had not ended with the capture, and is not shown")
WHOLE_GRAPH = oddity(
    "whole-graph",
    "A CUDA graph was recorded as one piece of work; --cuda-graph-trace=node shows its kernels",
)

_CUPTI = "CUPTI_ACTIVITY_KIND_"
_KERNELS, _CALLS, _RANGES = f"{_CUPTI}KERNEL", f"{_CUPTI}RUNTIME", "NVTX_EVENTS"
_PUSH_POP, _START_END = 59, 60
_NO_ID = 0xFFFFFFFF
_EARLIEST, _LATEST, _LONGEST = -(1 << 55), 1 << 62, 1 << 55
_API_VERSION = re.compile(r"_v\d{4,}$")
_DRIVER = re.compile(r"cu[A-Z]")
_COPIES = dict(enumerate(("HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD"), 1))
_COPIES |= {9: "HtoH", 10: "PtoP", 11: "HtoD", 12: "DtoH", 13: "DtoD"}
_MEMORY = dict(enumerate(("Pageable", "Pinned", "Device", "Array", "Managed")))
_MEMORY |= {5: "Device Static", 6: "Managed Static"}
_WAITS = ("Context Sync", "Stream Sync", "Event Sync", "Stream Wait Event")
"""By whether a record names a stream (1) and an event (2). `syncType` varies with the version."""

_Keep = Callable[[bytes, int], None]
_Names = Callable[[list[int]], list[str]]


def is_export(database: Database) -> bool:
    return any(table in database for table in ("StringIds", _KERNELS, _CALLS, _RANGES))


def read_capture(database: Database, keep: _Keep, problems: Problems) -> Capture:
    """`keep` gets the entries that `details` reads, in compressed pieces."""
    reader = _TableReader(database, keep, problems)
    reader.ranges()
    reader.calls(_CALLS, _call_label)
    reader.calls("OSRT_API", partial(_host_label, SYSTEM_CALL))
    reader.calls(f"{_CUPTI}OVERHEAD", _overhead_label)
    reader.kernels()
    reader.transfers()
    reader.graphs()
    reader.waits()
    reader.thread_names()
    return reader.capture


class _TableReader:
    def __init__(self, database: Database, keep: _Keep, problems: Problems) -> None:
        self.capture = Capture()
        self._database, self._keep, self._problems = database, keep, problems
        self._compress = zstandard.ZstdCompressor(1).compress
        self._stored = 0
        self._devices: dict[int, dict[int, int]] = {}
        """By process, the device of each context that did work."""

    def ranges(self) -> None:
        if _RANGES not in self._database:
            return
        self._database.require(_RANGES, "eventType")
        value = partial(self._database.value, _RANGES)
        wanted = {"text": value("textId"), "type": "eventType"}
        where = f"eventType IN ({_PUSH_POP}, {_START_END})"
        for batch in self._timed(_RANGES, "globalTid", wanted, value("text"), where):
            texts, ids = batch.text.split("\0"), batch.numbers["text"]
            texts += [""] * (batch.size - len(texts))
            rows = [row for row in np.flatnonzero(ids != NONE).tolist() if not texts[row]]
            for row, text in zip(rows, self._strings(ids[rows].tolist()), strict=True):
                texts[row] = text
            together = "\0".join(texts)
            self.capture.has_shapes |= ranges.SIZES in together
            heads = ranges.heads(together)
            codes = {head: code for code, head in enumerate(dict.fromkeys(heads))}
            name = np.fromiter(map(codes.__getitem__, heads), np.int64, batch.size)
            keys = batch.numbers["id"], name, batch.numbers["type"]
            labels_of = partial(_range_labels, [*map(ranges.name_of, codes)])
            self.capture.add(self._rows(batch, texts), keys, labels_of)

    def calls(self, table: str, label: Callable[[int, str], Label]) -> None:
        if table not in self._database:
            return
        self._database.require(table, "nameId")
        wanted = {"name": "nameId"}
        if table == _CALLS:
            wanted["correlation"] = self._database.value(table, "correlationId")
        for batch in self._timed(table, "globalTid", wanted):
            self.capture.add(
                self._rows(batch, None),
                (batch.numbers["id"], batch.numbers["name"]),
                lambda ids, names: [*map(label, ids, self._strings(names))],
            )

    def kernels(self) -> None:
        value = partial(self._database.value, _KERNELS)
        if (name := value("demangledName", "shortName", "mangledName")) == "NULL":
            name = self._required(_KERNELS, "demangledName")
        sizes = [value(f"{what}{axis}") for what in ("grid", "block") for axis in "XYZ"]
        shared = f"{value('staticSharedMemory')} + {value('dynamicSharedMemory')}"
        facts = [*sizes, value("registersPerThread"), shared]
        self._work(_KERNELS, KERNEL_CATEGORY, name, self._strings, Record.KERNEL, facts)

    def transfers(self) -> None:
        for what, kind, codes, name in (
            ("MEMCPY", Kind.MEMCPY, ("copyKind", "srcKind", "dstKind"), _copy_name),
            ("MEMSET", Kind.MEMSET, ("memKind",), _fill_name),
        ):
            value = partial(self._database.value, table := _CUPTI + what)
            packed = " | ".join(
                f"((ifnull({value(code)}, 255) & 255) << {8 * at})" for at, code in enumerate(codes)
            )
            names = partial(_each, name)
            self._work(table, CATEGORY_OF[kind], packed, names, Record.TRANSFER, [value("bytes")])

    def graphs(self) -> None:
        table = f"{_CUPTI}GRAPH_TRACE"
        graph, names = self._database.value(table, "graphId"), partial(_each, _graph_name)
        count = self._work(table, GRAPH_CATEGORY, graph, names, Record.GRAPH, [graph])
        self._problems.add(WHOLE_GRAPH, f"in {table}", count)

    def waits(self) -> None:
        table, recorded = f"{_CUPTI}SYNCHRONIZATION", _RecordedEvents(self._database)
        for batch in self._on_device(table, {"event": self._database.value(table, "eventId")}):
            n = batch.numbers
            stream, event = (np.where(n[k] == _NO_ID, NONE, n[k]) for k in ("stream", "event"))
            name = np.where(stream == NONE, 0, 1) + np.where(event == NONE, 0, 2)
            awaited = recorded.last_before(n["id"], event, n["correlation"])
            rows = self._rows(batch, _entries(Record.WAIT, list(awaited)))
            labels_of = partial(_device_labels, WAIT, partial(_each, _WAITS.__getitem__))
            self.capture.add(rows, (n["id"], self._devices_of(batch), stream, name), labels_of)

    def _devices_of(self, waits: Batch) -> Ints:
        """A wait can say device 0 whichever it was on, so the work of its context tells."""
        keys = [waits.numbers[key] for key in ("id", "context", "device")]
        first, group = groups(keys)
        found = []
        for owner, context, stated in zip(*(key[first].tolist() for key in keys), strict=True):
            used = self._devices.get(owner >> ID_BITS, {})
            known = used.get(context) if context != NONE else None
            if known is None and len(set(used.values())) == 1:
                (known,) = set(used.values())
            found.append(stated if known is None else known)
        return np.array(found)[group]

    def thread_names(self) -> None:
        """Only of the processes with events: the table lists all that ran on the machine."""
        rows = [
            (thread, name)
            for thread, name in self._database.rows("ThreadNames", "globalTid", "nameId")
            if type(thread) is type(name) is int and thread >> ID_BITS in self.capture.processes
        ]
        names = self._database.strings([name for _, name in rows])
        self.capture.thread_names = {t: n for (t, _), n in zip(rows, names, strict=True) if n}

    def _work(
        self, table: str, category: str, name: str, names: _Names, record: Record, facts: list[str]
    ) -> int:
        """`name` is SQL for a number that `names` spells, and `facts` for what is stored.

        Returns how many rows there were.
        """
        count = 0
        stored = {f"fact {at}": fact for at, fact in enumerate(facts)}
        for batch in self._on_device(table, {"name": name, **stored}):
            n = batch.numbers
            keys = [n[key] for key in ("id", "device", "stream", "name")]
            first, group = groups([*keys, n["context"], *(n[key] for key in stored)])
            rows = self._rows(batch, _entries(record, [n[key][first] for key in stored]), group)
            labels_of = partial(_device_labels, category, names)
            self.capture.add(rows, keys, labels_of, (first, group))
            places = (n["id"] >> ID_BITS, n["context"], n["device"])
            for process, context, device in zip(*(p[first].tolist() for p in places), strict=True):
                # Where the export has no contexts, each device stands for one of its own.
                key = context if context != NONE else ~device
                self._devices.setdefault(process, {})[key] = device
            count += batch.size
        return count

    def _on_device(self, table: str, wanted: Mapping[str, str]) -> Iterator[Batch]:
        if table in self._database:
            place = {key: self._required(table, f"{key}Id") for key in ("device", "stream")}
            place["correlation"] = self._database.value(table, "correlationId")
            place["context"] = self._database.value(table, "contextId")
            yield from self._timed(table, "globalPid", {**place, **wanted})

    def _timed(
        self,
        table: str,
        owner: str,
        wanted: Mapping[str, str],
        text: str = "NULL",
        where: str = "1",
    ) -> Iterator[Batch]:
        """Batches with `start`, `dur` and `id` too, less the rows that have no place in time."""
        self._database.require(table, "start", "end", owner)
        numbers = {"start": "start", "dur": '"end" - start', "id": owner, **wanted}
        for batch in self._database.batches(table, numbers, text, where):
            start, dur, ids = (batch.numbers[key] for key in ("start", "dur", "id"))
            fits = (start > _EARLIEST) & (start < _LATEST) & (dur >= 0) & (dur < _LONGEST)
            if not (fits := fits & (ids != NONE)).all():
                is_open = (dur == NONE) & (table == _RANGES)
                self._problems.add(OPEN_RANGE, f"in {table}", int(is_open.sum()))
                self._problems.add(BAD_ROW, f"in {table}", int((~fits & ~is_open).sum()))
                batch = _only(batch, np.flatnonzero(fits))
            if batch.size:
                yield batch

    def _rows(
        self, batch: Batch, entries: list[str] | list[list[int]] | None, which: Ints | None = None
    ) -> TableRows:
        """Store the entries. Where rows share them, `which` is that of each row."""
        position = none = np.full(batch.size, NONE)
        if entries is not None:
            position = self._stored + (np.arange(batch.size) if which is None else which)
            self._keep(self._compress(msgspec.json.encode(entries)), len(entries))
            self._stored += len(entries)
        n = batch.numbers
        return TableRows(n["start"], n["dur"], n.get("correlation", none), position)

    def _required(self, table: str, column: str) -> str:
        if table in self._database:
            self._database.require(table, column)
        return column

    def _strings(self, ids: list[int]) -> list[str]:
        found = self._database.strings(ids)
        if None in found:
            self._problems.add(NO_NAME, f"for id {ids[found.index(None)]}", found.count(None))
        return ["(unknown)" if text is None else text for text in found]


class _RecordedEvents:
    """Each time that a CUDA event was recorded. An export has them with `--cuda-event-trace`."""

    def __init__(self, database: Database) -> None:
        table, columns = (
            f"{_CUPTI}CUDA_EVENT",
            ("globalPid", "eventId", "correlationId", "streamId"),
        )
        batches = []
        if database.has(table, *columns):
            batches = list(database.batches(table, {column: column for column in columns}))
        ids, event, correlation, stream = (joined(b.numbers[c] for b in batches) for c in columns)
        self._events, which = np.unique(_event_key(ids, event), return_inverse=True)
        order = np.argsort(keys := which << 32 | correlation & _NO_ID)
        self._keys = keys[order]
        self._streams, self._calls = (
            np.append(each[order], NONE) for each in (stream, correlation)
        )

    def last_before(self, ids: Ints, event: Ints, correlation: Ints) -> tuple[Ints, Ints]:
        """The stream and the call of each event's last recording before these calls, or NONE."""
        row = np.full(len(ids), NONE)
        if len(self._keys):
            wanted = _event_key(ids, event)
            which = np.searchsorted(self._events, wanted).clip(max=len(self._events) - 1)
            row = np.searchsorted(self._keys, which << 32 | correlation & _NO_ID) - 1
            is_own = (self._events[which] == wanted) & (self._keys[row] >> 32 == which)
            row[~is_own | (event == NONE) | (correlation == NONE)] = NONE
        return self._streams[row], self._calls[row]


def _event_key(ids: Ints, event: Ints) -> Ints:
    return (ids.astype(np.int64) >> ID_BITS) << 32 | event.astype(np.int64) & _NO_ID


def _only(batch: Batch, rows: Ints) -> Batch:
    texts = batch.text.split("\0")
    text = "\0".join(texts[row] for row in rows.tolist()) if len(texts) == batch.size else ""
    return Batch(len(rows), {key: values[rows] for key, values in batch.numbers.items()}, text)


def _entries(record: Record, columns: list[Ints]) -> list[list[int]]:
    entries: list[list[int]] = np.column_stack(
        [np.full(len(columns[0]), record), *columns]
    ).tolist()
    return entries


def _each(name: Callable[[int], str], numbers: list[int]) -> list[str]:
    return [*map(name, numbers)]


def _host_label(category: str, thread: int, name: str, phase: str = NESTED) -> Label:
    return Label(phase, category, name, str(thread >> ID_BITS & ID_MASK), str(thread & ID_MASK))


def _range_labels(
    named: list[tuple[str, bool, bool]], threads: list[int], codes: list[int], types: list[int]
) -> list[Label]:
    labels = []
    for thread, code, event_type in zip(threads, codes, types, strict=True):
        name, is_op, is_numbered = named[code]
        phase = FREE if event_type == _START_END else NUMBERED if is_numbered else NESTED
        category = OP_CATEGORY if is_op else ANNOTATION_CATEGORY
        labels.append(_host_label(category, thread, name or "(unnamed)", phase))
    return labels


def _call_label(thread: int, name: str) -> Label:
    category = DRIVER_CALL if _DRIVER.match(name) else RUNTIME_CALL
    return _host_label(category, thread, _API_VERSION.sub("", name))


def _overhead_label(thread: int, name: str) -> Label:
    return Label(NESTED, OVERHEAD_CATEGORY, name, OVERHEAD_PID, "0")


def _device_labels(
    category: str,
    names: _Names,
    ids: list[int],
    devices: list[int],
    streams: list[int],
    codes: list[int],
) -> list[Label]:
    places = zip(names(codes), devices, streams, strict=True)
    return [Label(NESTED, category, name, str(gpu), str(stream)) for name, gpu, stream in places]


def _copy_name(packed: int) -> str:
    source, target = (_MEMORY.get(packed >> shift & 255, "Unknown") for shift in (8, 16))
    return f"Memcpy {_COPIES.get(packed & 255, 'Unknown')} ({source} -> {target})"


def _fill_name(memory: int) -> str:
    return f"Memset ({_MEMORY.get(memory, 'Unknown')})"


def _graph_name(graph: int) -> str:
    return "CUDA graph" if graph == NONE else f"CUDA graph {graph}"
