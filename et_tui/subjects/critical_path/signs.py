"""How the path shows outside its pane: a lane, marks, and a node's details."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np
import polars as pl

from et_engine.analysis.critical_path import CriticalPath
from et_engine.analysis.critical_path.pieces import SEGMENT_KINDS
from et_engine.analysis.gpu.work import has_device
from et_engine.arrays.types import NONE, Ints
from et_engine.base import units
from et_engine.base.text import short_name
from et_engine.model.schema import DEVICE_WORK, HOST
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_tui.explorer.extend import Field, Lane, Mark
from et_tui.explorer.state import State, has_ranks
from et_tui.subjects.critical_path import text as path_text
from et_tui.subjects.critical_path.current import Current, Found, Routed, path_of
from et_tui.toolkit import theme
from et_tui.toolkit.widgets.lines import Line, joined

_MOST_FOR_SLACK = 200_000  # Nodes in a scope whose graph is built unasked.
_LOOKS = {code: path_text.LOOKS[kind] for code, kind in enumerate(SEGMENT_KINDS)}
_LOOKS[NONE] = (" ", theme.PLAIN)


def lane(state: State) -> Iterator[Lane]:
    if state.trace.has_times:
        current = state.own(Current)
        draw = partial(_draw_lane, current.found, current.routed, state.rank)
        # On one CPU the path is all host time, and its lane a solid bar.
        yield Lane("critical", draw, brief=has_device(state.trace) or has_ranks(state))


def _draw_lane(found: Found | None, routed: Routed | None, rank: int, edges: Ints) -> Line:
    """Where the job's path is on another rank, the lane says on which."""
    if found is None:
        return []
    parts = found.coverage.commonest(edges)
    drawn = [_LOOKS[part] for part in parts.tolist()]
    if routed:
        middles = (edges[:-1] + edges[1:]) // 2 + routed.offsets.get(rank, 0)
        at = 0
        for other, run in groupby(routed.route.ranks_at(middles).tolist()):
            size = len(list(run))
            if other not in (NONE, rank):
                labels = (f"├ on rank {other} ", f"├{other}", str(other), "")
                text = next(each for each in labels if len(each) <= size).ljust(size, "─")
                drawn[at : at + size] = [(char, theme.CRITICAL) for char in text]
            at += size
    return joined(drawn)


def on_path(state: State, ids: Ints) -> Mark | None:
    found = _marked(state)
    if found is None:
        return None
    return Mark("◆", theme.CRITICAL, found.members.telling(ids)[0], needs_most=True)


def leads_to_path(state: State, ids: Ints) -> Mark | None:
    """An op whose kernels are on the path. Its own span is not, so only the tree shows this."""
    found = _marked(state)
    if found is None:
        return None
    return Mark("◇", theme.CRITICAL, found.members.telling(ids)[1], on_spans=False, needs_most=True)


def _marked(state: State) -> Found | None:
    current = state.own(Current)
    return current.found if current.marks_shown else None


def details(state: State, node: int) -> Iterator[Field]:
    trace, found = state.trace, state.own(Current).found
    if found is None or trace.kind_of(node) not in HOST | DEVICE_WORK:
        return
    own, launched = (int(times[0]) for times in found.members.times(np.array([node])))
    if time := own + launched:
        text = f"{units.duration(time)} ({units.share(time / found.path.length_ns)})"
        if launched:
            text += f", {units.duration(launched) if own else 'all'} on the GPU"
        elif delay := found.members.delay_before(node):
            text += f", with {units.duration(delay)} of delay before it"
        yield Field("on path", text, 15, style=theme.CRITICAL)
    if own:
        yield Field("slack", units.duration(0), 16, brief=False)
    elif not launched:
        yield from _slack(state, node)
    else:  # Beside its kernels' time on the path, the call's own slack would read as a denial.
        yield from (replace(field, brief=False) for field in _slack(state, node))
    if own and (awaited := found.awaited_by(node)) is not None:
        name = short_name(trace.name(awaited))
        yield Field("waits for", f"{name} (id {state.id_in_job(awaited)})", 17)


def _slack(state: State, node: int) -> Iterator[Field]:
    current, rows = state.own(Current), state.scope.rows(state.trace)
    size = rows.stop - rows.start if isinstance(rows, slice) else len(rows)
    routed = current.routed
    size *= len(routed.offsets) if routed else 1
    if size > _MOST_FOR_SLACK and current.slack_wanted != state.scope:
        text = "not worked out for so large a scope: narrow it, or press : and type slack"
        yield Field("slack", text, 16, brief=False, style=theme.DIM)
        return
    if routed:
        frame, node = state.shell.compute(_job_slacks, routed).value, state.id_in_job(node)
    else:
        frame = state.analysis(_slacks, current.restored).value
    if frame is not None:
        at = int(frame["node"].to_numpy().searchsorted(node))
        if at == len(frame) or frame["node"][at] != node:
            return
        if (slack := frame["slack_ns"][at]) is None:
            yield Field("slack", "unlimited: the scope's end does not wait for it", 16)
        else:
            yield Field("slack", units.duration(slack), 16)


def _slacks(trace: RankTrace, scope: Scope, restored: CriticalPath | None) -> pl.DataFrame:
    return path_of(trace, scope, restored).slack().drop("name")


def _job_slacks(routed: Routed) -> pl.DataFrame:
    return routed.path.slack().drop("name").sort("node")
