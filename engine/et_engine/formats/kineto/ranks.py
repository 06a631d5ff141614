"""Pick the spans out of a Kineto file's events, and build a table for each rank among them."""

from collections.abc import Iterator

import numpy as np

from et_engine.arrays.blocks import gather
from et_engine.arrays.types import NONE, Ints
from et_engine.base.problems import UNREAD_DEVICE_WORK, Problems, oddity
from et_engine.build import by_time
from et_engine.build.events import Events, note
from et_engine.build.finish import finish
from et_engine.build.layout import Layout, lay_out
from et_engine.build.tree import BuiltPart, Put
from et_engine.formats.kineto import ascend, clock, fused, quirks, tracks
from et_engine.formats.kineto.kinds import classify_label
from et_engine.model.entries import Entries
from et_engine.model.schema import DEVICE, Kind, among
from et_engine.store.index import Part

SKIPPED = oddity(
    "not-shown", "An event was of a kind that is not shown, such as a counter or an async span"
)
_SHOWN_OR_SPARE = ("X", "B", "E", "i", "I", "M")


def build(events: Events, text: Entries, problems: Problems, put: Put) -> Iterator[BuiltPart]:
    """Store each rank's columns, then yield its description and names. Uses up `events`."""
    if not events.labels:
        return
    fused.mark_ranks(events, text)
    titles = _titles(events, text)
    ascend.translate(events, text, titles)
    quirks.relabel(events, text)
    labels = events.labels
    phase = np.array([label.phase[:2] for label in labels], "U2")
    is_span = np.isin(phase, ("X", "B")) & [label.category != "Trace" for label in labels]
    others = events.take(events.labelled(~is_span))
    unknown = np.flatnonzero(~np.isin(phase, _SHOWN_OR_SPARE)[others.label])
    note(problems, SKIPPED, others, unknown)
    clock.close_begun(events, phase, problems)

    marks = tracks.merged_ranks(labels)
    ranks = sorted({marks[code] or 0 for code in np.flatnonzero(is_span)})
    rank_of = np.array([mark or 0 for mark in marks])
    for rank in ranks:
        is_own = is_span & (rank_of == rank)
        own = events if len(ranks) == 1 else events.take(events.labelled(is_own))
        if own is events:
            own.keep(gather(is_own, events.label))
        is_placed = clock.believable_starts(own.start)
        note(problems, clock.BAD_START, own, np.flatnonzero(~is_placed))
        own.keep(is_placed)
        del is_placed
        if not len(own.label):
            continue
        own_problems = Problems()
        layout = _layout(own, text, titles, own_problems)
        clock.mend_lengths(own, layout.kind, problems)
        part, names = finish(by_time.arrange(own, layout, problems, put), put)
        is_instant = np.isin(phase, ("i", "I")) & (rank_of == rank)
        instants = others.take(np.flatnonzero(is_instant[others.label]))
        clock.drop_stray_allocations(instants, part.span or (0, 0), problems)
        _put_instants(instants, part, names, put)
        part.problems = own_problems.all()
        part.rank = rank if any(mark is not None for mark in marks) else None
        yield BuiltPart(part, names)


def _titles(events: Events, text: Entries) -> tracks.Titles:
    is_metadata = np.array([label.phase == "M" for label in events.labels])
    rows = events.labelled(is_metadata)
    labels = [events.labels[code] for code in events.label[rows]]
    return tracks.titles_of(zip(labels, text.fields(events.position[rows]), strict=True))


def _layout(events: Events, text: Entries, titles: tracks.Titles, problems: Problems) -> Layout:
    """Lay out one rank's spans."""
    is_used = np.zeros(len(events.labels), np.bool_)
    is_used[events.label] = True
    used = np.flatnonzero(is_used)
    layout = lay_out(events.labels, used.tolist(), classify_label, tracks.ChromeNaming(titles))
    kind = layout.kind[used]
    is_overhead = kind == Kind.OVERHEAD
    if 0 < is_overhead.sum() == among(kind, DEVICE).sum() < len(used):
        # The track of these alone would make a run on the CPU look like one with an idle device.
        events.keep(layout.kind[events.label] != Kind.OVERHEAD)
        return _layout(events, text, titles, problems)
    kernels = used[kind == Kind.KERNEL].tolist()
    layout.kind[quirks.collective_kernels(events, text, kernels)] = Kind.COMM
    if unread := quirks.unread_device_work(events, text, used.tolist(), titles):
        note(problems, UNREAD_DEVICE_WORK, events, np.flatnonzero(np.isin(events.label, unread)))
    return layout


def _put_instants(instants: Events, part: Part, names: list[str], put: Put) -> None:
    """Store the events that have no length, such as allocations. Adds their names to `names`."""
    codes = {name: code for code, name in enumerate(names)}
    threads = {(t.pid, t.tid): row for row, t in enumerate(part.tracks) if not t.is_stream}
    name, track = (np.zeros(len(instants.labels), np.int32) for _ in range(2))
    for code in np.flatnonzero(np.bincount(instants.label)).tolist():
        label = instants.labels[code]
        name[code] = codes.setdefault(label.name, len(codes))
        track[code] = threads.get((tracks.unmarked(label.pid), label.tid), NONE)
    names[:] = codes
    order: Ints = np.argsort(instants.start, kind="stable")
    put("instant_name", name[instants.label[order]])
    put("instant_track", track[instants.label[order]])
    put("instant_time", instants.start[order])
    put("instant_event", instants.position[order])
