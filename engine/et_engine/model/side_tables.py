"""The rows of the side tables for a trace's nodes, from whichever of its files holds them."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.model.details import (
    Allocation,
    AutogradNumber,
    CollectiveRecord,
    CompiledKernel,
    Details,
    Launch,
    OpInputs,
    SyncRecord,
)
from et_engine.model.et_values import LazyNode
from et_engine.model.trace import Ids, RankTrace

T = TypeVar("T")
Record = TypeVar("Record", Launch, CollectiveRecord)


def launches(trace: RankTrace, ids: Ids) -> list[Launch]:
    return of_events(trace, ids, lambda file, at: file.launches(at))


def counters(trace: RankTrace, ids: Ids) -> list[dict[str, Any]]:
    return of_events(trace, ids, lambda file, at: file.counters(at))


def syncs(trace: RankTrace, ids: Ids) -> list[SyncRecord]:
    return of_events(trace, ids, lambda file, at: file.syncs(at))


def op_inputs(trace: RankTrace, ids: Ids) -> list[OpInputs]:
    """Those of the timed events themselves. `arguments.signatures` prefers an ET's."""
    return of_events(trace, ids, lambda file, at: file.inputs(at))


def arg_texts(trace: RankTrace, ids: Ids) -> list[dict[str, msgspec.Raw]]:
    """As `RankTrace.args`, with each value as JSON."""
    if not trace.has_et:
        return of_events(trace, ids, lambda file, at: file.arg_texts(at))
    if not len(trace.table.event_details):
        return of_et_nodes(trace, ids, lambda file, at: file.arg_texts(at))
    both = _of_both(trace, ids, lambda file, at: file.arg_texts(at))
    return [node | event for event, node in both]


def lazy_nodes(trace: RankTrace, ids: Ids) -> list[LazyNode | None]:
    """As `RankTrace.et_nodes`, for a pass over many."""
    return of_et_nodes(trace, ids, lambda file, at: file.lazy_nodes(at))


def allocations(trace: RankTrace, instants: Ints) -> list[Allocation]:
    """For rows of the trace's instants."""
    events = trace.table.instants.event[instants]
    return trace.table.event_details.read(lambda file, at: file.allocations(at), events)


def autograd_numbers(trace: RankTrace, ids: Ids) -> list[AutogradNumber]:
    """A linked ET's may be those of another step, so they stand only where it is alone."""
    read = of_events if len(trace.table.event_details) else of_et_nodes
    return read(trace, ids, lambda file, at: file.autograd_numbers(at))


def collective_records(trace: RankTrace, ids: Ids) -> list[CollectiveRecord]:
    both = _of_both(trace, ids, lambda file, at: file.collectives(at))
    return [filled_in(event, node) for event, node in both]


def compiled_kernels(trace: RankTrace, ids: Ids) -> list[CompiledKernel]:
    return [
        CompiledKernel(event.file or node.file, node.settings | event.settings)
        for event, node in _of_both(trace, ids, lambda file, at: file.compiled_kernels(at))
    ]


def are_same_calls(trace: RankTrace, ids: Ids) -> list[bool]:
    """Whether each node's ET node is of the very call that was timed, not of one like it."""
    return [
        event.record_function == node.record_function != NONE
        for event, node in _of_both(trace, ids, lambda file, at: file.calls(at))
    ]


def filled_in(row: Record, other: Record) -> Record:
    """`row`, with what it lacks taken from `other`."""
    empty = type(row)()
    if other == empty or row == empty:
        return row if other == empty else other
    pairs = zip(msgspec.structs.astuple(row), msgspec.structs.astuple(other), strict=True)
    return type(row)(*(spare if own is None else own for own, spare in pairs))


def of_events(trace: RankTrace, ids: Ids, table: Callable[[Details, Ints], list[T]]) -> list[T]:
    """A table's row for each node's event. The id NONE gets the empty row."""
    return trace.table.event_details.read(table, _positions(trace.col.event, ids))


def of_et_nodes(trace: RankTrace, ids: Ids, table: Callable[[Details, Ints], list[T]]) -> list[T]:
    """As `of_events`, for the ET node that has each node's arguments."""
    return trace.table.et_details.read(table, _positions(trace.col.et_event, ids))


def _of_both(
    trace: RankTrace, ids: Ids, table: Callable[[Details, Ints], list[T]]
) -> list[tuple[T, T]]:
    return list(zip(of_events(trace, ids, table), of_et_nodes(trace, ids, table), strict=True))


def _positions(column: Ints, ids: Ids) -> Ints:
    rows = np.asarray(ids, np.int64)
    return np.where(rows == NONE, NONE, column[rows])
