"""What NCCL's process groups record of a collective, and the calls that can be rebuilt from it."""

from typing import Any

from et_engine.model.schema import GPU_WORK, among
from et_engine.model.trace import RankTrace
from et_engine.replay.arguments import NO_ARGUMENTS
from et_engine.replay.protocol import Call, Lost, Tensor

COMMS_OP = "record_param_comms"

_DTYPES = {"Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16"}
_DTYPES |= {"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8"}
_DTYPES |= {"Bool": "bool"}
_MOVES_NOTHING = ("", "wait", "init", "coalesced")
_OBJECT = Lost("Object")


def metadata_of(trace: RankTrace, node: int) -> dict[str, Any]:
    """Of a `record_param_comms` op, or of the one that a `c10d::` op called. Gloo has none."""
    near = [node, *trace.children(node).tolist()]
    note = next((each for each in near if trace.name(each) == COMMS_OP), None)
    if note is None:
        return {}
    below = range(note, note + int(trace.col.size[note]))
    is_work = among(trace.col.kind[below.start : below.stop], GPU_WORK)
    kernels = [each for each, work in zip(below, is_work, strict=True) if work]
    facts: dict[str, Any] = {}
    for args in trace.kineto_args([*kernels[:1], note]):  # Some writers put it on the kernel alone.
        facts |= args
    (entry,) = trace.et_nodes([note])
    return facts | (entry.attrs if entry else {})


def describes_collective(trace: RankTrace, node: int) -> bool:
    return _name(metadata_of(trace, node)) not in _MOVES_NOTHING


def rebuild_collectives(trace: RankTrace, calls: list[Call]) -> None:
    """Give the collectives that have no arguments, or no `c10d::` op, those of their metadata."""
    for call in calls:
        if call.name == COMMS_OP or (
            call.name.startswith("c10d::") and call.reason == NO_ARGUMENTS
        ):
            facts = metadata_of(trace, call.node)
            call.args, call.outputs = [], []
            try:
                call.name, call.args = _as_op(facts)
                call.status, call.reason = "ran", ""
            except (TypeError, ValueError, LookupError):
                call.name = f"c10d::{_name(facts)}" if call.name == COMMS_OP else call.name
                call.status, call.reason = "skipped", NO_ARGUMENTS


def _name(facts: dict[str, Any]) -> str:
    return str(facts.get("Collective name", facts.get("collective_name", "")))


def _as_op(facts: dict[str, Any]) -> tuple[str, list[Any]]:
    def tensor(side: str) -> Tensor:
        length = int(facts[f"{side} msg nelems"])
        if length < 0:
            raise ValueError(length)
        return Tensor(_DTYPES[facts["dtype"]], [length])

    match name := _name(facts):
        case "send":
            return "c10d::send", [[tensor("In")], _OBJECT, int(facts["Dst Rank"])]
        case "recv":
            return "c10d::recv_", [[tensor("Out")], _OBJECT, int(facts["Src Rank"])]
        case "allreduce":
            return "c10d::allreduce_", [[tensor("In")]]
        case "_allgather_base" | "_reduce_scatter_base":
            return f"c10d::{name}_", [tensor("Out"), tensor("In")]
    raise LookupError(name)
