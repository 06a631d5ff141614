"""The details that every trace has: times, arguments, the parent chain and kernels launched."""

import json
from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from et_engine.analysis.compiles.generated import shown_name
from et_engine.arrays.types import NONE
from et_engine.base import units
from et_engine.base.text import short_name
from et_engine.model.arguments import Argument, signature
from et_engine.model.schema import CALLS, DEVICE, DEVICE_WORK, ROOTS, Kind, among
from et_engine.model.trace import RankTrace
from et_tui.explorer.extend import Feature, Field
from et_tui.explorer.state import State
from et_tui.toolkit import theme

feature = Feature()

_MOST_LISTED = 40  # Kernels, or parents.
_MOST_SEARCHED = 200_000  # Nodes beneath the selection that are searched for kernels.
_LONGEST_VALUE = 4000  # characters


@feature.details
def facts(state: State, node: int) -> Iterator[Field]:
    trace = state.trace
    if trace.has_times and trace.kind_of(node) not in ROOTS:
        own = int(state.outline.self_times(np.array([node]))[0])
        yield from _times(trace, node, own)
    if state.replayed and (time := state.replayed.beneath(np.array([node]))) is not None:
        yield Field("replayed", units.duration(time), 14)
    yield from _lasting_facts(trace, node)


def _times(trace: RankTrace, node: int, own: int) -> Iterator[Field]:
    col = trace.col
    length, device = col.dur.item(node), col.device_total.item(node)
    yield Field("time", units.duration(length), 10, style=theme.BOLD)
    if trace.kind_of(node) not in DEVICE:
        yield Field("self", units.duration(own), 11)
        if device:
            yield Field("GPU", units.duration(device), 12)
    yield Field("exactly", f"{length:,} ns, from {col.start.item(node):,} ns", 13, brief=False)


@lru_cache(maxsize=16)
def _lasting_facts(trace: RankTrace, node: int) -> list[Field]:
    name, col, kind = trace.name(node), trace.col, trace.kind_of(node)
    fields = [Field("name", name[:_LONGEST_VALUE], 5, brief=False, style=theme.BOLD)]
    if kind in ROOTS:
        return [*fields, *_track(trace, node)]
    chain = trace.ancestors(node)[1:]  # The first is the process.
    op = node
    if kind in DEVICE | CALLS:  # What a kernel or a launch means is told by its op.
        op = next((above for above in reversed(chain) if col.kind[above] == Kind.OP), node)
    if op != node:
        fields.append(Field("op", short_name(trace.name(op)), 20))
    if kind in DEVICE:
        fields.append(Field("on", trace.tracks["name"][col.track.item(node)], 59))
    fields += [*_arguments(trace, op), *_kernels(trace, node), *_parents(trace, chain)]
    if short_name(name) != name:
        fields.append(Field("whole name", name[:200], 88, full=False))
    return [*fields, *_as_recorded(trace, node)]


def _track(trace: RankTrace, node: int) -> Iterator[Field]:
    for row in trace.tracks.filter(trace.tracks["id"] == node).to_dicts():
        busy = f", busy for {units.duration(row['busy_ns'])}" if trace.has_times else ""
        yield Field("whole trace", f"{units.count(row['events'])} events{busy}", 10)
        yield Field("pid", row["pid"], 20)
        yield Field("tid", row["tid"], 21)
        if not (process := trace.name(row["process"])).startswith("[pytorch|"):  # An ET names none.
            yield Field("in", process, 22)


def _arguments(trace: RankTrace, node: int) -> Iterator[Field]:
    found = signature(trace, node)
    for at, (label, values) in enumerate([("inputs", found.inputs), ("outputs", found.outputs)]):
        if values:
            yield Field(label, ", ".join(map(str, values))[:_LONGEST_VALUE], 21 + at, full=False)
            listed = "\n".join(map(_in_full, values))[:_LONGEST_VALUE]
            yield Field(label, listed, 21 + at, brief=False)


def _in_full(argument: Argument) -> str:
    parts = [str(argument)]
    if argument.nbytes:
        parts.append(units.size(argument.nbytes))
    if argument.nbytes and argument.strides:
        parts.append(f"strides {list(argument.strides)}")
    return "  ".join(parts)


def _kernels(trace: RankTrace, node: int) -> Iterator[Field]:
    col = trace.col
    if not 1 < col.size[node] <= _MOST_SEARCHED:
        return
    ids = node + 1 + np.flatnonzero(among(col.kind[node + 1 : node + col.size[node]], DEVICE_WORK))
    if not len(ids):
        return
    longest = ids[np.argsort(-col.dur[ids], kind="stable")[:_MOST_LISTED]].tolist()
    lines = [f"{units.duration(col.dur.item(k))} {short_name(trace.name(k))}" for k in longest]
    label = "launches" if len(ids) == 1 else f"launches {len(ids):,}, longest"
    if len(ids) > len(lines):
        lines.append(f"and {len(ids) - len(lines):,} shorter ones")
    yield Field(label, "\n".join(lines), 60, style=theme.COMPUTE)


def _parents(trace: RankTrace, chain: list[int]) -> Iterator[Field]:
    inward = chain[::-1]
    landmarks = np.array(inward, np.int64)[trace.col.kind[inward] != Kind.PYTHON][:12].tolist()
    if landmarks:
        names = (
            short_name(shown_name(trace, above)).removeprefix("nn.Module: ") for above in landmarks
        )
        yield Field("in", " ‹ ".join(names), 70, full=False)
        lines = [shown_name(trace, above)[:200] for above in inward[:_MOST_LISTED]]
        if len(inward) > len(lines):
            lines.append(f"and {len(inward) - len(lines):,} more")
        yield Field("inside", "\n".join(lines), 70, brief=False)


def _as_recorded(trace: RankTrace, node: int) -> Iterator[Field]:
    ids = np.array([node])
    (values,) = trace.args(ids, with_inputs=False)
    if (et := trace.et_nodes(ids)[0]) is not None:
        values = {"schema": et.schema, **values}
    if trace.col.source_id[node] != NONE:
        yield Field("ET node", str(trace.col.source_id[node]), 16)
    for label, value in values.items():
        if value not in (None, ""):
            text = value if isinstance(value, str) else json.dumps(value, default=str)
            yield Field(label, text[:_LONGEST_VALUE], 90, brief=False)
