"""Put the events of Ascend's `trace_view.json` in Kineto's terms.

There the name of an event's process says what it is, and flows tie a task to its op.
"""

import re
from bisect import bisect_left
from collections import defaultdict

import msgspec
import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.build.events import Events, Label
from et_engine.formats.kineto.reader import nanoseconds
from et_engine.formats.kineto.tracks import Titles
from et_engine.model.categories import KERNEL_CATEGORY, OP_CATEGORY
from et_engine.model.entries import Entries

_HARDWARE = "Ascend Hardware"
_COLLECTIVES = ("HCCL", "Communication")
_CALL_CATEGORY = "npu_runtime"
_FLOW = "torch_to_npu"
_LEFT_OUT = "-"
"""In place of a phase."""
_CONTROL = re.compile(
    r"(EVENT|NOTIFY|PROFILING|MODEL|STREAM|LABEL|WRITE|PLACE)[_ ][A-Z_ ]+|Notify[_ ]\w+"
)
"""The tasks that wait, signal or steer, and do no work."""
_AT_ONCE = 1 << 16

_Thread = tuple[str, str]


class _Flow(msgspec.Struct, gc=False):
    ph: str = ""
    name: str = ""
    id: int | str = NONE
    pid: int | str = 0
    tid: int | str = 0
    ts: msgspec.Raw = msgspec.Raw(b"null")


class _Connection(msgspec.Struct, gc=False, frozen=True):
    connection_id: int = NONE


class _Connected(msgspec.Struct, gc=False):
    args: _Connection = _Connection()


def translate(events: Events, text: Entries, titles: Titles) -> None:
    """If this is such a file, relabel its events and give them correlation ids."""
    process = {pid: title for (key, pid, _), title in titles.items() if key == "process_name"}
    device = next((pid for pid, title in process.items() if title == _HARDWARE), None)
    if device is None:
        return
    written = list(events.labels)
    host = next((each.pid for each in written if each.category == OP_CATEGORY), None)
    tasks = {each.name for each in written if process.get(each.pid) == _HARDWARE}
    has_collectives = any(each.name.startswith("hcom_") for each in written)
    for code, label in enumerate(written):
        if label.phase != "X":
            continue
        title = process.get(label.pid, "")
        if title == _HARDWARE and has_collectives and label.name.endswith("AivKernel"):
            label = label._replace(phase=_LEFT_OUT)  # A second record of a collective.
        elif title == _HARDWARE:
            label = _task(label)
        elif title in _COLLECTIVES and label.name.startswith("hcom_") and label.name not in tasks:
            tid = f"{title} {label.tid}"
            titles["thread_name", device, tid] = titles.get(
                ("thread_name", label.pid, label.tid), tid
            )
            label = label._replace(category=KERNEL_CATEGORY, pid=device, tid=tid)
        elif title == "CANN":  # The runtime's calls are on the program's own threads.
            label = label._replace(category=_CALL_CATEGORY, pid=host or label.pid)
        elif label.category == "enqueue":
            label = label._replace(category=_CALL_CATEGORY)
        elif title in (*_COLLECTIVES, "Overlap Analysis"):  # Parts and sums of the work above.
            label = label._replace(phase=_LEFT_OUT)
        events.labels[code] = label
    events.keep(np.array([label.phase != _LEFT_OUT for label in events.labels])[events.label])
    _connect(events, text)
    _follow_flows(events, text, written)


def _task(label: Label) -> Label:
    if _CONTROL.fullmatch(label.name):
        return label._replace(phase=_LEFT_OUT)
    if label.name.startswith(("MEMCPY", "SDMA", "PCIE_DMA")):
        return label._replace(category="gpu_memcpy")
    is_memset = label.name.startswith("MEMSET")
    return label._replace(category="gpu_memset" if is_memset else KERNEL_CATEGORY)


def _rows_of(events: Events, *categories: str) -> Ints:
    wanted = np.array([label.category in categories for label in events.labels])
    return np.flatnonzero(wanted[events.label])


def _tasks(events: Events) -> Ints:
    return _rows_of(events, KERNEL_CATEGORY, "gpu_memcpy", "gpu_memset")


def _connect(events: Events, text: Entries) -> None:
    """A task shares its `connection_id` with the runtime's call that launched it."""
    rows = np.concatenate((_tasks(events), _rows_of(events, _CALL_CATEGORY)))
    ids = (
        e.args.connection_id if e else NONE for e in text.decode(events.position[rows], _Connected)
    )
    events.correlation[rows] = [each if 0 <= each < 2**62 else NONE for each in ids]


def _follow_flows(events: Events, text: Entries, written: list[Label]) -> None:
    """Move each task under the op that a flow names, since the runtime has a thread of its own.

    Its call is then the op's `Enqueue` or, if there is none, the start of the flow.
    """
    starts, ends = _flows(events, text)
    enqueues: dict[_Thread, list[tuple[int, int]]] = defaultdict(list)
    op_end: dict[tuple[_Thread, int], int] = {}
    for row in _rows_of(events, _CALL_CATEGORY, OP_CATEGORY).tolist():
        label, start = written[events.label[row]], int(events.start[row])
        if label.category == "enqueue":
            enqueues[label.pid, label.tid].append((start, row))
        elif label.category == OP_CATEGORY:
            op_end[(label.pid, label.tid), start] = start + int(events.dur[row])
    for queue in enqueues.values():
        queue.sort()

    codes: dict[_Thread, int] = {}
    added: dict[tuple[_Thread, int], tuple[int, ...]] = {}
    unused = int(events.correlation.max(initial=0)) + 1
    for row in _tasks(events).tolist():
        label = written[events.label[row]]
        flow = ends.get(((label.pid, label.tid), int(events.start[row])))
        if flow not in starts:
            continue
        thread, time, position = starts[flow]
        queue = enqueues[thread]
        at = bisect_left(queue, (time, 0))
        if at < len(queue) and queue[at][0] <= op_end.get((thread, time), time):
            call = queue[at][1]
            events.correlation[[row, call]] = unused + int(events.position[call])
        else:
            code = codes.setdefault(thread, len(events.labels) + len(codes))
            made = added.setdefault((thread, time), (code, time, 0, unused + position, position))
            events.correlation[row] = made[3]
    if added:
        labels = [Label("X", _CALL_CATEGORY, _FLOW, *thread) for thread in codes]
        events.extend(Events(labels, *np.array(list(added.values()), np.int64).T))


def _flows(
    events: Events, text: Entries
) -> tuple[dict[str | None, tuple[_Thread, int, int]], dict[tuple[_Thread, int], str]]:
    """The thread, time and position of each flow's start by its id; and ids by where they end."""
    starts: dict[str | None, tuple[_Thread, int, int]] = {}
    ends = {}
    others = np.setdiff1d(np.arange(len(text)), events.position)
    for first in range(0, len(others), _AT_ONCE):
        positions = others[first : first + _AT_ONCE]
        decoded = zip(positions.tolist(), text.decode(positions, _Flow), strict=True)
        if not (flows := [(at, flow) for at, flow in decoded if flow and flow.name == _FLOW]):
            continue
        times = nanoseconds(msgspec.json.encode([flow.ts for _, flow in flows])).tolist()
        for (position, flow), time in zip(flows, times, strict=True):
            thread = str(flow.pid), str(flow.tid)
            if flow.ph == "s":
                starts[str(flow.id)] = thread, time, position
            else:
                ends[thread, time] = str(flow.id)
    return starts, ends
