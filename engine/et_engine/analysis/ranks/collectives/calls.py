"""Find one rank's collectives, and gather what its trace says of each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from et_engine.analysis.blocking.blocked import on_messages
from et_engine.analysis.blocking.names import is_message_name
from et_engine.analysis.ranks.collectives.batches import batches
from et_engine.analysis.ranks.collectives.kinds import (
    LIBRARIES,
    PAIRED,
    UNKNOWN,
    kind_of,
    library_of,
)
from et_engine.arrays.forest import nearest
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.model.arguments import DTYPES, signatures
from et_engine.model.collective_names import ON_DEVICE, ON_HOST, PARAMS
from et_engine.model.details import CollectiveRecord
from et_engine.model.metadata import Metadata, ProcessGroup
from et_engine.model.schema import HOST, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.selection import where
from et_engine.model.side_tables import collective_records, filled_in
from et_engine.model.trace import RankTrace

_PAIRED_OPS = ("c10d::send", "c10d::recv_", "c10d::recv_any_source_")
_NOT_TRAFFIC = ("wait", "init")
_ITEM_BYTES = {
    **{name.removeprefix("c10::").lower(): size for name, (_, size) in DTYPES.items()},
    "byte": 1,
    "char": 1,
    "complexfloat": 8,
    "complexdouble": 16,
}
_MOST = 1 << 50
_MOST_SPELLED = 8


class Collective(NamedTuple):
    """One rank's part in a collective. What the trace does not record is None."""

    kind: str
    """all_reduce, all_gather, reduce_scatter, all_to_all, broadcast, reduce, gather, scatter,
    barrier, send, recv, send_recv (a batch of both) or unknown."""
    backend: str
    group: str | None
    """The process group's name."""
    members: str | None
    """Its ranks, as the trace spells them; a long list is cut."""
    group_size: int | None
    sequence: int | None
    """Counts the collectives of a group, alike on every rank."""
    input_bytes: int | None
    bytes: int | None
    """The size as nccl-tests counts it: for a gather or a scatter, that of the whole."""
    peer: int | None
    """The other rank of a send or a receive. Gloo counts it within the group."""


COLUMNS = {
    key: str if key in ("kind", "backend", "group", "members") else int
    for key in ("node", "rank", "step", "start_ns", "dur_ns", "blocked_ns", *Collective._fields)
}


def collective_rows(trace: RankTrace, scope: Scope) -> list[tuple[Any, ...]]:
    """The `COLUMNS` of each collective, by start. A batch has a row for each of its messages.

    `blocked_ns` is how long a send or receive on the host held its thread, up to its end.
    """
    col, ids = trace.col, collective_ids(trace, scope)
    # A message is under way as soon as its op has posted it, and the span opens only afterwards.
    is_posted = is_message_name(trace)[col.name[ids]] & _named(trace, _PAIRED_OPS, col.parent[ids])
    start = col.start[np.where(is_posted, col.parent[ids], ids)]
    ids, start = (each[np.argsort(start, kind="stable")] for each in (ids, start))
    steps = [None if step == NONE else step for step in col.step[ids].tolist()]
    times = [
        each.tolist() if trace.has_times else [None] * len(ids)
        for each in (start, col.start[ids] + col.dur[ids] - start)
    ]
    waits = on_messages(trace)
    held = dict(zip(waits.node.tolist(), (waits.until - waits.since).tolist(), strict=True))
    blocked = map(held.get, ids.tolist())
    places = zip(ids.tolist(), [trace.rank] * len(ids), steps, *times, blocked, strict=True)
    parts = zip(places, _parts(trace, ids), strict=True)
    return [(*place, *facts) for place, messages in parts for facts in messages]


def collective_ids(trace: RankTrace, scope: Scope) -> Ints:
    """The nodes during which data moves: NCCL and RCCL kernels, and gloo's spans.

    An ET has no kernels, so there the call that asked for one stands in.
    """
    col, rows = trace.col, scope.rows(trace)
    ids = where(rows, (col.kind[rows] == Kind.COMM) | _named(trace, ON_HOST, rows))
    if trace.has_times or (col.kind[ids] == Kind.COMM).any():
        return ids
    params = where(rows, _named(trace, (PARAMS,), rows))
    is_traffic = [
        each.name not in (None, *_NOT_TRAFFIC) for each in collective_records(trace, params)
    ]
    params = params[np.array(is_traffic, np.bool_)]
    spans = where(rows, _named(trace, ON_DEVICE, rows))
    return np.sort(np.concatenate((ids, params, spans[~np.isin(col.parent[spans], params)])))


def describe(trace: RankTrace, ids: Ints | Sequence[int]) -> list[Collective]:
    """What each node is: a kernel, a `gloo:*` or `nccl:*` span, or a `record_param_comms`."""
    return [*map(_as_one, _parts(trace, np.asarray(ids, np.int64)))]


def _as_one(messages: list[Collective]) -> Collective:
    if len(messages) == 1:
        return messages[0]
    size = sum(each.bytes or 0 for each in messages) or None
    return messages[0]._replace(kind="send_recv", input_bytes=size, bytes=size, peer=None)


def _parts(trace: RankTrace, nodes: Ints) -> list[list[Collective]]:
    """Each node as one collective or, if it runs a batch, as the sends and receives in that."""
    found = [[each] for each in _as_stated(trace, nodes)]
    unnamed = [at for at, (each,) in enumerate(found) if each.kind in ("send_recv", UNKNOWN)]
    if unnamed:
        kernels, notes = batches(trace)
        messages: dict[int, list[Collective]] = defaultdict(list)
        asked = np.isin(kernels, nodes[unnamed])
        for kernel, note in zip(kernels[asked], _as_stated(trace, notes[asked]), strict=True):
            if note.kind in PAIRED:
                messages[kernel].append(note)
        for at in unnamed:
            found[at] = messages.get(nodes[at], found[at])
    return found


def _as_stated(trace: RankTrace, nodes: Ints) -> list[Collective]:
    if not len(nodes):
        return []
    spans, params = (
        nearest(trace.col.parent, _everywhere(trace, names), nodes)
        for names in (ON_HOST + ON_DEVICE, (PARAMS,))
    )
    stated = [*map(filled_in, collective_records(trace, nodes), collective_records(trace, params))]
    unsized = spans[(spans != NONE) & [not _bytes(facts, facts.in_elements) for facts in stated]]
    passed = dict(zip(unsized.tolist(), signatures(trace, unsized), strict=True))
    peers, groups = _peers(trace, nodes), _ProcessGroups(trace.metadata)
    found = []
    for node, span, facts in zip(nodes.tolist(), spans.tolist(), stated, strict=True):
        names = [trace.name(each) for each in (span, node) if each != NONE]
        # Kernel names come last: NCCL runs an all-to-all as SendRecv, and RCCL all as Generic.
        words = [facts.name or "", *names]
        kind = next(filter(None, map(kind_of, words)), UNKNOWN)
        backend = _backend(names[0], facts)
        group, members, size = groups.identify(facts, backend)
        tensors = [a.nbytes for a in passed[span].inputs if a.nbytes] if span in passed else []
        given = _bytes(facts, facts.in_elements) or _whole(sum(tensors) or facts.nbytes)
        total = given
        if kind in ("all_gather", "gather"):
            total = _whole(given * size) if given and size else _bytes(facts, facts.out_elements)
        other = facts.destination if kind == "send" else facts.source
        peer = _whole(peers.get(node) if other is None else other)
        # Sends and receives are counted apart on each rank, so their numbers do not pair them.
        sequence = None if kind in (*PAIRED, "send_recv") else _whole(facts.sequence)
        peer = peer if kind in PAIRED else None
        found.append(Collective(kind, backend, group, members, size, sequence, given, total, peer))
    return found


class _ProcessGroups:
    """The process groups that a rank's file lists."""

    def __init__(self, metadata: Metadata) -> None:
        self._listed = {group.name: group for group in metadata.process_groups}

    def identify(
        self, facts: CollectiveRecord, backend: str
    ) -> tuple[str | None, str | None, int | None]:
        """A collective's group: its name, members and size."""
        name = facts.group
        if not name:  # Gloo never names it, but often there is only one to choose from.
            fitting = [
                group.name
                for group in self._listed.values()
                if group.backends is None or backend in group.backends
            ]
            if backend in LIBRARIES:  # They span some group, so it will do that all are alike.
                several = [group for group in self._listed.values() if group.size != 1]
                is_clear = len({group.size for group in several}) == 1
                fitting = [several[0].name] if is_clear else []
            if len(fitting) != 1:
                return None, None, _whole(facts.group_size) or None
            name = fitting[0]
        listed = self._listed.get(name) or ProcessGroup(name)
        size = _whole(listed.size if facts.group_size is None else facts.group_size)
        return name, _spelled(listed.ranks or facts.ranks or ()), size or None


def _spelled(ranks: tuple[int, ...]) -> str | None:
    words = [*map(str, ranks[:_MOST_SPELLED])]
    return ",".join([*words, "..."] if len(ranks) > _MOST_SPELLED else words) or None


def _peers(trace: RankTrace, ids: Ints) -> dict[int, int]:
    """The other rank of gloo's sends and receives, which only the op just before them states."""
    col = trace.col
    paired = ids[_named(trace, ("gloo:send", "gloo:recv"), ids)]
    ops = np.flatnonzero(_everywhere(trace, _PAIRED_OPS)) if len(paired) else paired
    if not len(ops):
        return {}
    before = ops[np.maximum(0, np.searchsorted(ops, paired) - 1)]
    is_own = (before < paired) & (col.track[before] == col.track[paired])
    peers = {}
    for node, op, signature in zip(
        paired[is_own], before[is_own], signatures(trace, before[is_own]), strict=True
    ):
        stated = str(signature.inputs[2].value) if len(signature.inputs) > 3 else ""
        if stated.isdecimal() and "any_source" not in trace.name(op):
            peers[int(node)] = int(stated)
    return peers


def _named(trace: RankTrace, prefixes: tuple[str, ...], rows: Ints | slice) -> Mask:
    """Which of `rows` are host events whose names begin so."""
    fits = trace.cached(
        ("names that begin", prefixes),
        lambda: np.array([name.startswith(prefixes) for name in trace.names], np.bool_),
    )
    named: Mask = fits[trace.col.name[rows]]
    return named & among(trace.col.kind[rows], HOST) if named.any() else named


def _everywhere(trace: RankTrace, prefixes: tuple[str, ...]) -> Mask:
    return trace.cached(
        ("nodes that begin", prefixes), lambda: _named(trace, prefixes, slice(None))
    )


def _backend(name: str, facts: CollectiveRecord) -> str:
    if name.startswith(ON_HOST + ON_DEVICE):
        return name.partition(":")[0]
    return library_of(name) or ("nccl" if facts.name or name == PARAMS else "custom")


def _bytes(facts: CollectiveRecord, elements: int | None) -> int | None:
    count, size = _whole(elements), _ITEM_BYTES.get((facts.dtype or "").lower())
    return _whole(count * size) if count and size else None


def _whole(number: int | None) -> int | None:
    return number if number is not None and 0 <= number < _MOST else None
