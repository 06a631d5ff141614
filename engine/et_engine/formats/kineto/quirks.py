"""Relabel the events that a writer files under a misleading track or phase."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from et_engine.build.communication import needs_evidence
from et_engine.build.events import Events, Label
from et_engine.formats.kineto.kinds import classify
from et_engine.formats.kineto.tracks import Titles, unmarked
from et_engine.model.categories import OVERHEAD_CATEGORY
from et_engine.model.entries import Entries
from et_engine.model.schema import DEVICE, Kind
from et_engine.model.tracks import OVERHEAD_PID
from et_engine.model.whole_numbers import natural

_SYNC_OFFSET = 1_000_000
_MOMENTS = ("cpu_instant_event", "cuda_event")
_DEVICE_TITLES = ("GPU", "NPU", "XPU", "HPU", "TPU", "MLU", "MTIA", "/DEVICE:")
_NO_WORK = ("mtia_insight", "mtia_counters", "external_correlation", "collective_comm")
_DEVICE_WORDS = ("kernel", "memcpy", "memset")


def relabel(events: Events, text: Entries) -> None:
    labels, offset = events.labels, []
    for code, label in enumerate(labels):
        # `use_python_export=True` gives an allocation a length, up to the end of the trace.
        if label.category in _MOMENTS and label.phase == "X":
            labels[code] = label._replace(phase="i")
        elif label.category == OVERHEAD_CATEGORY:
            mark = label.pid.removesuffix(unmarked(label.pid))
            labels[code] = label._replace(pid=mark + OVERHEAD_PID)
        elif label.category == "cuda_sync" and len(label.tid) >= len(str(_SYNC_OFFSET)):
            offset.append(code)
    for code, args in first_args(events, text, offset):
        stream = natural(args.get("stream"))
        if stream is not None and labels[code].tid == str(stream + _SYNC_OFFSET):
            labels[code] = labels[code]._replace(tid=str(stream))


def collective_kernels(events: Events, text: Entries, kernels: list[int]) -> list[int]:
    """Those of these labels whose events carry a collective's metadata."""
    labels = events.labels
    names = set(filter(needs_evidence, {labels[code].name for code in kernels}))
    unsure = [code for code in kernels if labels[code].name in names]
    return [code for code, args in first_args(events, text, unsure) if args.get("Collective name")]


def unread_device_work(events: Events, text: Entries, used: list[int], titles: Titles) -> list[int]:
    """Those of these labels that are of no known category, and lie on a device."""
    labels = events.labels
    unknown = [code for code in used if _is_unknown(labels[code])]
    if not unknown:
        return []
    hosts = {labels[code].pid for code in used if _is_host_op(labels[code])}
    apart = [code for code in unknown if labels[code].pid not in hosts]
    return [
        code
        for code, args in first_args(events, text, apart)
        if _lies_on_device(labels[code], args, titles)
    ]


def first_args(
    events: Events, text: Entries, codes: list[int]
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each of these labels that is in use, with the `args` of its first event."""
    if not codes:
        return
    wanted = np.zeros(len(events.labels), np.bool_)
    wanted[codes] = True
    rows = events.labelled(wanted)
    found, first = np.unique(events.label[rows], return_index=True)
    for code, event in zip(found.tolist(), text.fields(events.position[rows[first]]), strict=True):
        yield code, args if isinstance(args := event.get("args"), dict) else {}


def _is_unknown(label: Label) -> bool:
    return not label.category or classify(label.category, label.name)[1] is Kind.OTHER


def _is_host_op(label: Label) -> bool:
    return not _is_unknown(label) and classify(label.category, label.name)[1] not in DEVICE | {
        Kind.LAUNCH,
        Kind.SYNC,
    }


def _lies_on_device(label: Label, args: dict[str, Any], titles: Titles) -> bool:
    named = (titles.get((key, label.pid, ""), "") for key in ("process_labels", "process_name"))
    return label.category not in _NO_WORK and (
        any(title.upper().startswith(_DEVICE_TITLES) for title in named)
        or any(word in label.category.lower() for word in _DEVICE_WORDS)
        or unmarked(label.pid) == "CUDA functions"
        or "stream" in args
        or {"device", "correlation"} <= args.keys()
    )
