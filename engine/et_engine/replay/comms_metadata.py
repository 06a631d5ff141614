"""What NCCL's process groups record of a collective, and the calls that can be rebuilt from it."""

from typing import Any

from et_engine.arrays.types import NONE
from et_engine.model.collective_names import PARAMS
from et_engine.model.details import CollectiveRecord
from et_engine.model.schema import GPU_WORK, among
from et_engine.model.side_tables import collective_records, filled_in
from et_engine.model.trace import RankTrace
from et_engine.replay.arguments import NO_ARGUMENTS
from et_engine.replay.protocol import Call, Lost, Tensor

_DTYPES = {"Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16"}
_DTYPES |= {"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8"}
_DTYPES |= {"Bool": "bool"}
_MOVES_NOTHING = ("", "wait", "init", "coalesced")
_OBJECT = Lost("Object")


def collective_record(trace: RankTrace, node: int) -> CollectiveRecord:
    """Of a `record_param_comms` op, or of the one that a `c10d::` op called. Gloo has none."""
    near = [node, *trace.children(node).tolist()]
    note = next((each for each in near if trace.name(each) == PARAMS), None)
    if note is None:
        return CollectiveRecord()
    below = range(note, note + int(trace.col.size[note]))
    is_work = among(trace.col.kind[below.start : below.stop], GPU_WORK)
    kernels = [each for each, work in zip(below, is_work, strict=True) if work]
    # Some writers put it on the kernel alone.
    return filled_in(*collective_records(trace, [note, kernels[0] if kernels else NONE]))


def describes_collective(trace: RankTrace, node: int) -> bool:
    return (collective_record(trace, node).name or "") not in _MOVES_NOTHING


def rebuild_collectives(trace: RankTrace, calls: list[Call]) -> None:
    """Give the collectives that have no arguments, or no `c10d::` op, those of their metadata."""
    for call in calls:
        if call.name == PARAMS or (call.name.startswith("c10d::") and call.reason == NO_ARGUMENTS):
            facts = collective_record(trace, call.node)
            call.args, call.outputs = [], []
            try:
                call.name, call.args = _as_op(facts)
                call.status, call.reason = "ran", ""
            except (ValueError, LookupError):
                call.name = f"c10d::{facts.name or ''}" if call.name == PARAMS else call.name
                call.status, call.reason = "skipped", NO_ARGUMENTS


def _as_op(facts: CollectiveRecord) -> tuple[str, list[Any]]:
    def known(number: int | None) -> int:
        if number is None:
            raise LookupError(facts)
        return number

    def tensor(length: int | None) -> Tensor:
        if known(length) < 0:
            raise ValueError(length)
        return Tensor(_DTYPES[facts.dtype or ""], [known(length)])

    match facts.name:
        case "send":
            return "c10d::send", [[tensor(facts.in_elements)], _OBJECT, known(facts.destination)]
        case "recv":
            return "c10d::recv_", [[tensor(facts.out_elements)], _OBJECT, known(facts.source)]
        case "allreduce":
            return "c10d::allreduce_", [[tensor(facts.in_elements)]]
        case "_allgather_base" | "_reduce_scatter_base":
            return f"c10d::{facts.name}_", [tensor(facts.out_elements), tensor(facts.in_elements)]
    raise LookupError(facts.name)
