"""Find one rank's collectives, and gather what its trace says of each."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from et_engine.analysis.ranks.collectives.kinds import PAIRED, UNKNOWN, kind_of
from et_engine.arrays.forest import nearest
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.base.lazy import pl
from et_engine.model.arguments import DTYPES, signatures
from et_engine.model.et_values import EtNode
from et_engine.model.schema import HOST, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.selection import where
from et_engine.model.trace import RankTrace
from et_engine.model.whole_numbers import integer

PARAMS = "record_param_comms"
_ON_HOST = ("gloo:", "mpi:")
_ON_DEVICE = ("nccl:", "rccl:", "xccl:")
_PAIRED_OPS = ("c10d::send", "c10d::recv_", "c10d::recv_any_source_")
_NOT_TRAFFIC = ("wait", "init")
_ET_ATTRS = {
    "collective_name": "Collective name",
    "dtype": "dtype",
    "in_msg_nelems": "In msg nelems",
    "out_msg_nelems": "Out msg nelems",
    "pg_name": "Process Group Name",
    "pg_size": "Group size",
    "src_rank": "Src Rank",
    "dst_rank": "Dst Rank",
}
_ITEM_BYTES = {
    **{name.removeprefix("c10::").lower(): size for name, (_, size) in DTYPES.items()},
    "byte": 1,
    "char": 1,
    "complexfloat": 8,
    "complexdouble": 16,
}
_MOST = 1 << 50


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
    """The other rank of a send or a receive."""


COLUMNS = {
    key: str if key in ("kind", "backend", "group", "members") else int
    for key in ("node", "rank", "step", "start_ns", "dur_ns", *Collective._fields)
}


def collectives(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    """One row for each collective on each rank, by rank and start.

    Columns: `node`, `rank`, `step`, `start_ns`, `dur_ns`, then the fields of `Collective`.
    """
    return pl.DataFrame(collective_rows(trace, scope), COLUMNS, orient="row")


def collective_rows(trace: RankTrace, scope: Scope) -> list[tuple[Any, ...]]:
    """The rows of `collectives`."""
    ids = collective_ids(trace, scope)
    col, ranks = trace.col, trace.ranks_of(ids)
    order = np.lexsort((col.start[ids], ranks))
    ids = ids[order]
    steps = [None if step == NONE else step for step in col.step[ids].tolist()]
    times = [
        each[ids].tolist() if trace.has_times else [None] * len(ids)
        for each in (col.start, col.dur)
    ]
    places = zip(ids.tolist(), ranks[order].tolist(), steps, *times, strict=True)
    return [(*place, *facts) for place, facts in zip(places, describe(trace, ids), strict=True)]


def collective_ids(trace: RankTrace, scope: Scope) -> Ints:
    """The nodes during which data moves: NCCL and RCCL kernels, and gloo's spans.

    An ET has no kernels, so there the call that asked for one stands in.
    """
    col, rows = trace.col, scope.rows(trace)
    ids = where(rows, (col.kind[rows] == Kind.COMM) | _named(trace, _ON_HOST, rows))
    if trace.has_times or (col.kind[ids] == Kind.COMM).any():
        return ids
    params = where(rows, _named(trace, (PARAMS,), rows))
    is_traffic = [
        facts.get("Collective name") not in (None, *_NOT_TRAFFIC)
        for facts in _recorded(trace, params)
    ]
    params = params[np.array(is_traffic, np.bool_)]
    spans = where(rows, _named(trace, _ON_DEVICE, rows))
    return np.sort(np.concatenate((ids, params, spans[~np.isin(col.parent[spans], params)])))


def describe(trace: RankTrace, ids: Ints | Sequence[int]) -> list[Collective]:
    """What each node is: a kernel, a `gloo:*` or `nccl:*` span, or a `record_param_comms`."""
    nodes = np.asarray(ids, np.int64)
    if not len(nodes):
        return []
    spans, params = (
        nearest(trace.col.parent, _everywhere(trace, names), nodes)
        for names in (_ON_HOST + _ON_DEVICE, (PARAMS,))
    )
    stated = [a | b for a, b in zip(_recorded(trace, params), _recorded(trace, nodes), strict=True)]
    unsized = spans[(spans != NONE) & [not _bytes(facts, "In msg nelems") for facts in stated]]
    passed = dict(zip(unsized.tolist(), signatures(trace, unsized), strict=True))
    peers, ranks = _peers(trace, nodes), trace.ranks_of(nodes).tolist()
    groups = {rank: _ProcessGroups(trace, rank) for rank in set(ranks)}
    found = []
    for node, span, rank, facts in zip(nodes.tolist(), spans.tolist(), ranks, stated, strict=True):
        names = [trace.name(each) for each in (span, node) if each != NONE]
        # Kernel names come last: NCCL runs an all-to-all as SendRecv, and RCCL all as Generic.
        words = [str(facts.get("Collective name", "")), *names]
        kind = next(filter(None, map(kind_of, words)), UNKNOWN)
        backend = _backend(names[0])
        group, members, size = groups[rank].identify(facts, backend)
        tensors = [a.nbytes for a in passed[span].inputs if a.nbytes] if span in passed else []
        given = _bytes(facts, "In msg nelems") or _whole(sum(tensors) or facts.get("bytes"))
        total = given
        if kind in ("all_gather", "gather"):
            total = _whole(given * size) if given and size else _bytes(facts, "Out msg nelems")
        peer = _whole(facts.get("Dst Rank" if kind == "send" else "Src Rank", peers.get(node)))
        # Sends and receives are counted apart on each rank, so their numbers do not pair them.
        sequence = None if kind in (*PAIRED, "send_recv") else _whole(facts.get("Seq"))
        peer = peer if kind in PAIRED else None
        found.append(Collective(kind, backend, group, members, size, sequence, given, total, peer))
    return found


class _ProcessGroups:
    """The process groups that a rank's header lists."""

    def __init__(self, trace: RankTrace, rank: int) -> None:
        info = trace.header(rank).get("distributedInfo")
        listed = info.get("pg_config") if isinstance(info, dict) else None
        listed = listed if isinstance(listed, list) else []
        self._listed = {str(g.get("pg_name")): g for g in listed if isinstance(g, dict)}
        self._members = {name: _spelled(g.get("ranks")) for name, g in self._listed.items()}

    def identify(
        self, facts: dict[str, Any], backend: str
    ) -> tuple[str | None, str | None, int | None]:
        """A collective's group: its name, members and size."""
        name = facts.get("Process Group Name")
        if name in (None, ""):  # Gloo never names it, but often there is only one to choose from.
            fitting = [
                name
                for name, group in self._listed.items()
                if backend in str(group.get("backend_config", backend))
            ]
            if len(fitting) != 1:
                return None, None, _whole(facts.get("Group size")) or None
            name = fitting[0]
        name = str(name)
        size = _whole(facts.get("Group size", self._listed.get(name, {}).get("pg_size")))
        members = self._members.get(name) or _spelled(facts.get("Process Group Ranks"))
        return name, members, size or None


def _spelled(ranks: object) -> str | None:
    numbers = re.findall(r"\d+", str(ranks or "")[:200])
    return ",".join(numbers[:8]) + ",..." * (len(numbers) > 8) or None


def _recorded(trace: RankTrace, ids: Ints) -> list[dict[str, Any]]:
    """The facts of each node under Kineto's keys, whichever file holds them; none for NONE."""
    known = np.flatnonzero(ids != NONE)
    found: list[dict[str, Any]] = [{} for _ in ids]
    nodes, args = trace.et_nodes(ids[known]), trace.kineto_args(ids[known])
    for at, node, stated in zip(known.tolist(), nodes, args, strict=True):
        found[at] = (_from_et(node) if node else {}) | stated
    return found


def _from_et(node: EtNode) -> dict[str, Any]:
    facts: dict[str, Any] = {"bytes": node.attrs.get("comm_size")}
    if node.name == PARAMS:
        # After the tensors, if any: sequence, group, rank, name, splits twice, ..., group size.
        values = [value.value for value in node.inputs]
        at = next((at for at, value in enumerate(node.inputs) if value.type == "String"), 0)
        if at >= 3:
            sequence, group = (
                v[0] if isinstance(v, list) and v else v for v in values[at - 3 : at - 1]
            )
            facts |= {"Collective name": values[at], "Process Group Name": group, "Seq": sequence}
            facts["Group size"] = values[-1] if len(values) > at + 3 else None
            tensors = values[0] if at > 3 and isinstance(values[0], list) else []
            facts["bytes"] = sum(map(_tensor_bytes, [tensors, *tensors])) or None
    return facts | {key: node.attrs[attr] for attr, key in _ET_ATTRS.items() if attr in node.attrs}


def _tensor_bytes(value: object) -> int:
    try:
        tensor = msgspec.convert(value, tuple[int, int, int, int, int, str], strict=False)
    except msgspec.ValidationError:
        return 0
    return tensor[3] * tensor[4]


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


def _backend(name: str) -> str:
    if name.startswith(_ON_HOST + _ON_DEVICE):
        return name.partition(":")[0]
    return "custom" if "cross_device_reduce" in name else "nccl"


def _bytes(facts: dict[str, Any], key: str) -> int | None:
    count, size = _whole(facts.get(key)), _ITEM_BYTES.get(str(facts.get("dtype")).lower())
    return _whole(count * size) if count and size else None


def _whole(value: object) -> int | None:
    number = integer(value)
    return number if number is not None and 0 <= number < _MOST else None
