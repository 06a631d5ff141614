"""Tensors: their tab, an op's producers and consumers in its details, and the keys to follow."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import polars as pl

from et_engine.base.errors import TraceError
from et_engine.base.text import short_name
from et_engine.model.schema import CALLS, DEVICE, Kind
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_tui.explorer.extend import Feature, Field, Group
from et_tui.explorer.pane import TablePane, with_job_ids
from et_tui.explorer.state import State
from et_tui.subjects.tensors import text as tensors_text
from et_tui.toolkit import theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets.prompt import Choice
from et_tui.toolkit.widgets.table import Row

feature = Feature()

_MOST_UNASKED = 100_000
"""ET nodes that are followed without a key being pressed. More would slow the screen for long."""
_MOST_LISTED = 40
_MOST_NAMED = 3
_MOST_CHOICES = 1000


class _Neighbours(NamedTuple):
    producers: pl.DataFrame
    consumers: pl.DataFrame


class _Following:
    """Whether the user has asked about tensors, in any rank."""

    def __init__(self, _: State) -> None:
        self.is_asked = False


def _has_et(state: State) -> bool:
    return len(state.trace.table.et_text) > 0


@feature.tab("Tensors", key="E", order=95, group=Group.MEMORY, short="Ten", when=_has_et)
class TensorsPane(TablePane):
    """Moving to a tensor selects the first op to touch it. Enter lists them all."""

    sorted_by = "bytes"
    if_empty = "No op in this scope takes or returns a tensor. Press u to widen it."

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._uses: _Uses | None = None

    def task(self) -> Task[pl.DataFrame]:
        from et_engine.analysis.dataflow import tensors

        self.state.own(_Following).is_asked = True
        return self.state.analysis(tensors)

    def show(self, result: pl.DataFrame) -> None:
        self.columns = tensors_text.of_tensors(self.state.trace.has_times)
        self.close()
        super().show(result)

    def status(self) -> str:
        return f"ops that touch {self._uses.label}" if self._uses else ""

    def corner(self) -> str:
        return self._uses.corner() if self._uses else super().corner()

    def open(self, row: Row) -> None:
        self.body = self._uses = _Uses(self.state, row)

    @key("escape", "Back to all tensors", hint="back", when=lambda self: self._uses)
    def close(self) -> None:
        self.body, self._uses = self.table, None


class _Uses(TablePane):
    columns = tensors_text.USES

    def __init__(self, state: State, row: Row) -> None:
        super().__init__(state)
        self.label, self._first = row["label"], row["node"]
        self._asked = state.trace, Scope(rank=state.rank), row["tensor"]

    def task(self) -> Task[pl.DataFrame]:
        from et_engine.analysis.dataflow import uses

        return self.shell.compute(uses, *self._asked)

    def show(self, result: pl.DataFrame) -> None:
        """The list covers the whole trace, and opens at the scope's first use."""
        cursor = result["node"].index_of(self._first) or 0
        self.table.show(result, columns=with_job_ids(self.columns, self._asked[0]), cursor=cursor)


@feature.details
def neighbours(state: State, node: int) -> Iterator[Field]:
    trace = state.trace
    if not _has_et(state) or trace.kind_of(node) not in CALLS | DEVICE | {Kind.OP}:
        return
    if len(trace.table.et_text) > _MOST_UNASKED and not state.own(_Following).is_asked:
        yield Field("tensors", "press ( or ) to follow them", 24, brief=False, style=theme.DIM)
    elif _is_ready(state) and (found := state.shell.compute(_neighbours, trace, node).value):
        for order, (label, rows) in enumerate(zip(("from", "read by"), found, strict=True), 23):
            yield from _fields(trace, label, rows, order)


@feature.command("(", "Go to the op that made an input")
def go_to_producer(state: State) -> None:
    _follow(state, "producers", "No recorded op made the inputs of {}.")


@feature.command(")", "Go to an op that reads an output")
def go_to_consumer(state: State) -> None:
    _follow(state, "consumers", "No recorded op reads the outputs of {}.")


def _is_ready(state: State) -> bool:
    """Asked first, so that each node passed on the way does not hold up a thread of its own."""
    from et_engine.analysis.dataflow import dataflow

    return state.shell.compute(dataflow, state.trace).done


def _neighbours(trace: RankTrace, node: int) -> _Neighbours:
    from et_engine.analysis.dataflow import consumers, producers

    return _Neighbours(producers(trace, node), consumers(trace, node))


def _follow(state: State, side: str, if_none: str) -> None:
    trace, node = state.trace, state.selected()

    def go(found: _Neighbours) -> None:
        if state.trace is not trace or state.selection != node:  # The user has moved on.
            return
        rows = getattr(found, side).drop_nulls("node").unique("node", maintain_order=True)
        if rows.is_empty():
            raise TraceError(if_none.format(short_name(trace.name(node))))
        if len(rows) == 1:
            state.jump(rows["node"].item())
            return
        listed = rows.head(_MOST_CHOICES).rows(named=True)
        title = side.title()
        if len(rows) > len(listed):
            title += f", {len(listed):,} of {len(rows):,}"
        state.shell.choose(
            title, [Choice(_line(trace, r), partial(state.jump, r["node"])) for r in listed]
        )

    state.own(_Following).is_asked = True
    state.shell.compute(_neighbours, trace, node).then(go)


def _fields(trace: RankTrace, label: str, rows: pl.DataFrame, order: int) -> Iterator[Field]:
    if names := rows["name"].drop_nulls().unique(maintain_order=True).to_list():
        more = [f"+{len(names) - _MOST_NAMED} more"] if len(names) > _MOST_NAMED else []
        brief = ", ".join([*map(short_name, names[:_MOST_NAMED]), *more])
        yield Field(label, brief, order, full=False)
    if lines := [_line(trace, row) for row in rows.head(_MOST_LISTED).rows(named=True)]:
        if len(rows) > len(lines):
            lines.append(f"and {len(rows) - len(lines):,} more")
        yield Field(label, "\n".join(lines), order, brief=False)


def _line(trace: RankTrace, row: Row) -> str:
    tensor = f"{row['label']} as argument {row['position']}"
    if row["node"] is None:
        return f"no recorded op: {tensor}"
    return f"{short_name(row['name'])}, id {trace.place.id_in_job(row['node'])}: {tensor}"
