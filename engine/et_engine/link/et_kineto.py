"""Join an Execution Trace to the Kineto trace of the same run.

The result has Kineto's tree and times, which are the ones to trust, and the ET's arguments.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from et_engine.analysis.scope import spell
from et_engine.errors import TraceError
from et_engine.index.results import remembered
from et_engine.index.table import Table
from et_engine.lazy import pl
from et_engine.link.forest import nearest
from et_engine.schema import ANNOTATIONS, NONE, Ints, Kind, among

LEAST_SHARE = 0.9
"""A method is believed only if it links this share of the ET's nodes to events of the same name."""
BY_ID = "by id"
_BY_ORDER = "by name and order"
_LINKABLE = ANNOTATIONS | {Kind.OP}
_ANCHOR = 4
"""Names in a row that put two sequences back in step."""
_MOST_SKIPPED = 64
_MOST_TRIALS = 200


class _Args(msgspec.Struct):
    record_function: int = msgspec.field(default=NONE, name="Record function id")
    external: int = msgspec.field(default=NONE, name="External id")
    old_external: int = msgspec.field(default=NONE, name="external id")
    sequence: int = msgspec.field(default=NONE, name="Sequence number")


class _Event(msgspec.Struct):
    args: _Args = msgspec.field(default_factory=_Args)


class _Attr(msgspec.Struct):
    name: str
    value: object = None


class _Node(msgspec.Struct):
    rf_id: int = 0
    seq_id: int = NONE
    attrs: list[_Attr] = []

    def number(self, name: str) -> int:
        value = next((attr.value for attr in self.attrs if attr.name == name), getattr(self, name))
        return value if isinstance(value, int) else NONE


class NotOneRun(TraceError):
    """The two files do not describe the same ops."""


def link(kineto: Table, et: Table) -> tuple[Table, str]:
    """The linked table, and how it was linked: `BY_ID`, or words that say what that may cost."""
    key = f"link {kineto.identity} {et.identity}"
    pairs = remembered(kineto.location, key, lambda: _pairs(kineto, et))
    total = int(among(et.col.kind, _LINKABLE).sum())
    if not len(pairs) or len(pairs) < LEAST_SHARE * total:
        raise NotOneRun(
            f"{et.files[0].label} and {kineto.files[0].label} are not from the same run: "
            f"only {len(pairs):,} of {total:,} ops agree.",
            "Open them one at a time.",
        )
    event, node = pairs["event"].to_numpy(), pairs["node"].to_numpy()
    source_id = np.full(len(kineto.col.kind), NONE, np.int64)
    et_event = np.full(len(kineto.col.kind), NONE, np.int32)
    source_id[event], et_event[event] = et.col.source_id[node], et.col.et_event[node]

    roots: list[int | None] = [None] * len(kineto.tracks)
    for number, track in enumerate(et.tracks):  # Each goes to where most of its nodes went.
        linked_on = kineto.col.track[event[et.col.track[node] == number]]
        if len(linked_on) and track.root is not None:
            roots[np.bincount(linked_on).argmax()] = track.root
    tracks = [msgspec.structs.replace(t, root=r) for t, r in zip(kineto.tracks, roots, strict=True)]
    for track in tracks:
        source_id[track.id] = NONE if track.root is None else track.root
    table = replace(
        kineto,
        kind="linked",
        identity=hashlib.blake2b(key.encode(), digest_size=12).hexdigest(),
        files=[replace(kineto.files[0], entries=et.files[0].entries)],
        col=replace(kineto.col, source_id=source_id, et_event=et_event),
        tracks=tracks,
        et_text=et.et_text,
        unlinked=(et,),
        link_counts=(len(pairs), total),
    )
    if pairs["method"][0] != _BY_ORDER:
        return table, BY_ID
    if not _are_other_steps(kineto, et):
        return table, f"{_BY_ORDER}, so times may be from another iteration"
    timed, described = (
        spell("step", sorted(set(np.unique(steps).tolist()) - {NONE}))
        for steps in (kineto.col.step[event], et.col.step[node])
    )
    return table, f"{_BY_ORDER}: times are from {timed}, and arguments from {described}"


def _are_other_steps(kineto: Table, et: Table) -> bool:
    """Whether both mark steps and share none. Their ids can then agree only by accident."""
    timed, described = ({each.step for each in table.steps} for table in (kineto, et))
    return bool(timed and described and timed.isdisjoint(described))


def _pairs(kineto: Table, et: Table) -> pl.DataFrame:
    """The best pairing: `event` and `node` are ids in the two tables, and `method` says how."""
    events, nodes = _kineto_rows(kineto), _et_rows(et)
    codes = {name: code for code, name in enumerate(kineto.names)}
    in_kineto = np.array([codes.get(name, NONE) for name in et.names])
    nodes = nodes.with_columns(name=in_kineto[et.col.name[nodes["node"].to_numpy()]])
    best = pl.DataFrame(schema={"event": pl.Int64, "node": pl.Int64, "method": pl.String})
    by_id = () if _are_other_steps(kineto, et) else ("Record function id", "External id")
    for method in (*by_id, _BY_ORDER):
        if method == _BY_ORDER:
            found = _by_order(events, nodes, kineto, et)
        else:
            known = events.filter(pl.col(method) > 0).unique([method, "name"], keep="none")
            found = nodes.join(known, left_on=["rf_id", "name"], right_on=[method, "name"])
            found = found.unique("event", keep="none")
        if len(found) > len(best):
            best = found.select("event", "node", method=pl.lit(method)).sort("event")
        if len(best) >= 0.99 * len(nodes):
            break
    return best


def _kineto_rows(table: Table) -> pl.DataFrame:
    ids = np.flatnonzero(among(table.col.kind, _LINKABLE))
    args = [(e or _Event()).args for e in table.kineto_text.decode(table.col.event[ids], _Event)]
    columns = {
        "Record function id": [a.record_function for a in args],
        "External id": [max(a.external, a.old_external) for a in args],
        "sequence": [a.sequence for a in args],
    }
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.Int64), strict=False).with_columns(
        event=ids,
        name=table.col.name[ids].astype(np.int64),
        track=table.col.track[ids],
        is_step=table.col.kind[ids] == Kind.STEP,
    )


def _et_rows(table: Table) -> pl.DataFrame:
    ids = np.flatnonzero(among(table.col.kind, _LINKABLE))
    ids = ids[np.argsort(table.col.source_id[ids], kind="stable")]
    nodes = [node or _Node() for node in table.et_text.decode(table.col.et_event[ids], _Node)]
    columns = {key: [node.number(key) for node in nodes] for key in ("rf_id", "seq_id")}
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.Int64), strict=False).with_columns(
        node=ids, track=table.col.track[ids], is_step=table.col.kind[ids] == Kind.STEP
    )


@dataclass
class _Sequence:
    """One thread's ops in the order they began, without the steps."""

    ids: Ints
    names: Ints
    sequence: Ints


def _threads(rows: pl.DataFrame, key: str, sequence: str) -> list[_Sequence]:
    groups = rows.filter(~pl.col("is_step")).partition_by("track", maintain_order=True)
    return [
        _Sequence(*(g[column].fill_null(NONE).to_numpy() for column in (key, "name", sequence)))
        for g in sorted(groups, key=len, reverse=True)
    ]


def _by_order(events: pl.DataFrame, nodes: pl.DataFrame, kineto: Table, et: Table) -> pl.DataFrame:
    """Find each ET thread's run of names within a Kineto thread, which may hold many iterations."""
    # Sorting by time instead would lose the order of ops that began in the same microsecond.
    hosts = _threads(events.sort("External id", "event"), "event", "sequence")
    event, node = np.empty(0, np.int64), np.empty(0, np.int64)
    for thread in _threads(nodes, "node", "seq_id"):
        best = None
        for host in hosts:
            for own, other in _alignments(thread.names, host.names):
                ids, numbers = host.ids[other], thread.sequence[own]
                agreeing = int(((numbers >= 0) & (numbers == host.sequence[other])).sum())
                # Failing all else, take the iteration nearest to the threads already linked.
                start = int(kineto.col.start[ids[0]])
                distance = abs(start - int(kineto.col.start[event[0]])) if len(event) else start
                is_free = ~np.isin(ids, event)
                score = int(is_free.sum()), agreeing, -distance
                if best is None or score > best[0]:
                    best = score, ids[is_free], thread.ids[own][is_free]
        if best:
            event, node = np.append(event, best[1]), np.append(node, best[2])
    # Steps were left out, as one side may lack them. They pair up through the ops within them.
    steps = pl.DataFrame(
        {
            "event": nearest(kineto.col.parent, kineto.col.kind == Kind.STEP, event),
            "node": nearest(et.col.parent, et.col.kind == Kind.STEP, node),
        }
    ).filter(pl.min_horizontal(pl.all()) >= 0)
    steps = steps.unique("event", keep="first", maintain_order=True).unique("node", keep="first")
    return pl.concat([pl.DataFrame({"event": event, "node": node}), steps])


def _alignments(names: Ints, within: Ints) -> Iterator[tuple[Ints, Ints]]:
    """Ways to lay `names` over `within`, as matching places in each: the exact ones if any."""
    exact = _occurrences(names, within)
    for start in exact:
        yield np.arange(len(names)), np.arange(len(names)) + start
    for first in () if exact else range(0, min(len(names), _MOST_SKIPPED), _ANCHOR):
        starts = _occurrences(names[first : first + 2 * _ANCHOR], within)[:_MOST_TRIALS]
        for start in starts:
            own, other = _follow(names, within, first, start)
            back, back_within = _follow(names[:first][::-1], within[:start][::-1], 0, 0)
            yield np.r_[first - 1 - back[::-1], own], np.r_[start - 1 - back_within[::-1], other]
        if starts:
            return


def _occurrences(names: Ints, within: Ints) -> list[int]:
    needle, haystack = names.tobytes(), within.tobytes()
    found, at = [], haystack.find(needle)
    while at >= 0:
        if at % within.itemsize == 0:
            found.append(at // within.itemsize)
        at = haystack.find(needle, at + 1)
    return found


def _follow(a: Ints, b: Ints, i: int, j: int) -> tuple[Ints, Ints]:
    """Match from `a[i]` and `b[j]` onward, stepping over short stretches that differ."""
    in_a, in_b, spare = [], [], (1 - LEAST_SHARE) * len(a) + _ANCHOR
    while spare > 0:
        length = min(len(a) - i, len(b) - j)
        run = int(np.append(a[i : i + length] != b[j : j + length], True).argmax())
        in_a.append(np.arange(i, i + run))
        in_b.append(np.arange(j, j + run))
        i, j = i + run, j + run
        skips = [
            (skip, starts[0])
            for skip in range(min(_MOST_SKIPPED, len(a) - i))
            if (starts := _occurrences(a[i + skip :][:_ANCHOR], b[j : j + _MOST_SKIPPED]))
        ]
        if not skips:
            break
        skip_a, skip_b = min(skips, key=sum)
        i, j, spare = i + skip_a, j + skip_b, spare - max(1, skip_a)
    return np.concatenate(in_a), np.concatenate(in_b)
