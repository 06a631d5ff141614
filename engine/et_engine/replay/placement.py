"""Which tensors stay on the host if the replay runs on a GPU, and which way a copy goes."""

import re

from et_engine.model.schema import Kind
from et_engine.model.trace import RankTrace
from et_engine.replay.protocol import Call, DeviceArgument, Lost, Place, Tensor, tensors_in

_TO_DEVICE = re.compile(r"HtoD|H2D|M2D|HostToDevice")
_TO_HOST = re.compile(r"DtoH|D2H|D2M|DeviceToHost")
_TARGET = {
    # By op and count of arguments, where it has the device or the tensor that it copies to.
    ("aten::to", 5): 1,
    ("aten::to", 6): 1,
    ("aten::to", 8): 3,
    ("aten::_to_copy", 7): 3,
    ("aten::type_as", 2): 1,
    ("aten::copy_", 3): 0,
}


def place(trace: RankTrace, call: Call, on_gpu: bool) -> None:
    tensors = tensors_in(call.args) + tensors_in(call.outputs)
    if not on_gpu:  # Then the user who asks for a GPU wants all of it there.
        _direct(call, "unknown", "unknown")
        devices = [arg for arg in call.args if isinstance(arg, DeviceArgument)]
        placed: list[Tensor | DeviceArgument] = [*tensors, *devices]
        for item in placed:
            item.place = "unknown"
        return
    did_work = bool(trace.col.device_total.item(call.node))
    copies = _copies(trace, call.node) if trace.col.size.item(call.node) > 1 else ""
    if _TO_DEVICE.search(copies):
        _direct(call, "host", "device")
    elif _TO_HOST.search(copies):
        _direct(call, "device", "host")
    elif did_work:
        _direct(call, "device", "device")
    else:  # It stayed where it was. Had it copied on a GPU, the trace would show device work.
        copied = call.name == "aten::copy_" or trace.col.size.item(call.node) > 1
        where: Place = "host" if copied else "device"
        _direct(call, where, where)
    for tensor in tensors:
        if tensor.place == "host" and "Pinned" in copies:
            tensor.place = "pinned"
        elif tensor.place == "unknown" and not tensor.shape:  # Such as an optimizer's step count.
            tensor.place = "unknown" if did_work else "host"


def _copies(trace: RankTrace, node: int) -> str:
    """The names of the device's copies beneath a node."""
    below = slice(node, node + trace.col.size.item(node))
    codes = trace.col.name[below][trace.col.kind[below] == Kind.MEMCPY.value]
    return " ".join(trace.names[code] for code in set(codes.tolist()))


def _direct(call: Call, source: Place, target: Place) -> None:
    """Give a copy the two ends that Kineto leaves out. An ET has recorded them."""
    at = _TARGET.get((call.name, len(call.args)))
    if at is None or call.overload is not None:
        return
    origin, goal = call.args[0 if at else 1], call.args[at]
    if isinstance(origin, Tensor):
        origin.place = source
    if isinstance(goal, Tensor):
        goal.place = target
    elif isinstance(goal, Lost) and len(call.args) != 5:  # That form has a type there.
        call.args[at] = DeviceArgument(target)
