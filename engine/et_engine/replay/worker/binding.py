"""Fit a call's recorded arguments to the schema that this build of torch has for the op."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch

from et_engine.replay.protocol import (
    ANYTHING,
    CASTABLE,
    DTYPE_CODES,
    Call,
    DeviceArgument,
    Lost,
    Tensor,
    tensors_in,
)
from et_engine.replay.worker.policy import STRING_ARGUMENTS, Refused, overloads

_ENUMS: dict[str, dict[int, Any]] = {
    "ScalarType": {
        code: getattr(torch, name) for code, name in DTYPE_CODES.items() if hasattr(torch, name)
    },
    "Layout": {0: torch.strided},
    "MemoryFormat": {
        0: torch.contiguous_format,
        1: torch.preserve_format,
        2: torch.channels_last,
        3: torch.channels_last_3d,
    },
}
_LITERALS: dict[type, tuple[str, ...]] = {
    bool: ("bool", "number"),
    int: ("int", "SymInt", "number", *_ENUMS),
    float: ("float", "number"),
    str: ("str",),
    DeviceArgument: ("Device",),
}
_GUESSES = {"number": 1, "float": 0.1, "bool": False}
_SMALLEST_EPS = 1e-8


@dataclass
class Bound:
    """A call that is ready but for its tensors, which are still descriptions."""

    op: Any
    values: dict[str, Any] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)
    guessed: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


def bind(call: Call, device: torch.device, dtype: str | None) -> Bound:
    """Pick the overload and convert the arguments. Raises `Refused`."""
    bound = Bound(_overload(call))
    for position, (argument, value) in enumerate(
        zip(bound.op._schema.arguments, call.args, strict=False)
    ):
        name, kind = argument.name, _kind(argument)
        if argument.alias_info is not None and argument.alias_info.is_write:
            bound.written.add(name)
        elif _is_wrapped_number(call, position):
            value = 0.5 if value.dtype == "float64" else 1
        if isinstance(value, Lost):
            value = _stand_in(argument, value, bound)
        elif isinstance(value, DeviceArgument):
            value = torch.device("cpu") if value.place == "host" else device
        elif _has_text(value) and (name not in STRING_ARGUMENTS or kind != "str"):
            raise Refused(f"its argument `{name}` is text, which is not passed on from a trace")
        elif kind in _ENUMS and type(value) is int:
            value = _enum(kind, value, dtype)
        elif name in ("eps", "epsilon") and value == 0:
            value = _SMALLEST_EPS  # An Execution Trace keeps only six decimals.
        elif name == "pin_memory" and device.type == "cpu":
            value = None
        if kind == "Device" and value is None and not any(tensors_in(call.args)):
            value = device if not call.outputs or _on_device(call) else None
        bound.values[name] = value
    return bound


def _on_device(call: Call) -> bool:
    return any(tensor.place == "device" for tensor in tensors_in(call.outputs))


def _overload(call: Call) -> Any:
    known = overloads(call.name)
    if call.overload is not None:
        if call.overload not in known:
            raise Refused(f"torch {torch.__version__} lacks this overload")
        op = known[call.overload]
        arguments = op._schema.arguments
        added = arguments[len(call.args) :]
        if len(call.args) > len(arguments) or not all(a.has_default_value() for a in added):
            raise Refused(f"it takes other arguments in torch {torch.__version__}")
        return op
    for op in known.values():
        arguments = op._schema.arguments
        if len(arguments) == len(call.args) and all(map(_fits, arguments, call.args)):
            return op
    raise Refused("no overload takes the recorded arguments")


def _kind(argument: Any) -> str:
    """An argument's type, such as `int` or `List[Tensor]`, whether optional or not."""
    return _required(str(argument.real_type))


def _required(kind: str) -> str:
    return kind[len("Optional[") : -1] if kind.startswith("Optional[") else kind


def _fits(argument: Any, value: Any) -> bool:
    kind = _kind(argument)
    if not isinstance(value, Lost):
        return _is_a(kind, value)
    if value.type == ANYTHING:
        return _is_optional(argument) or "Tensor" not in kind
    if value.type == "TensorList":
        return kind == "List[Tensor]"
    if value.type == "ScalarList":
        return kind.startswith("List[") and "Tensor" not in kind
    if value.type:
        return "Tensor" not in kind and not kind.startswith("List[")
    # Kineto leaves the type blank for None, an undefined tensor, and all that it does not record.
    return _is_optional(argument) or kind not in ("number", "int", "float", "bool", *_ENUMS)


def _is_a(kind: str, value: Any) -> bool:
    if isinstance(value, list):
        inner = _required(kind[len("List[") : -1])
        return kind.startswith("List[") and all(_is_a(inner, item) for item in value)
    return kind == "Tensor" if isinstance(value, Tensor) else kind in _LITERALS.get(type(value), ())


def _is_optional(argument: Any) -> bool:
    return str(argument.real_type).startswith("Optional[")


def _has_text(value: Any) -> bool:
    return any(map(_has_text, value)) if isinstance(value, list) else isinstance(value, str)


def _is_wrapped_number(call: Call, position: int) -> bool:
    """Whether this argument was a Python number, as in `x * 2`, which is recorded as a tensor."""
    value = call.args[position]
    return (
        isinstance(value, Tensor)
        and (value.shape, value.slot) == ([], None)
        and value.dtype in ("float64", "int64")
        and value.place != "device"
        and position > 0
        and torch._C._should_allow_numbers_as_tensors(call.name.split("::")[1])
    )


def _stand_in(argument: Any, lost: Lost, bound: Bound) -> Any:
    """What to pass for an argument whose value the trace lacks."""
    kind = _kind(argument)
    if kind == "Generator" or kind == "Tensor":
        return None
    if lost.type in ("", ANYTHING) and _is_optional(argument):
        if kind == "str":
            bound.guessed.append(argument.name)
        return None
    if argument.has_default_value():
        bound.guessed.append(argument.name)
        return argument.default_value
    if kind in _GUESSES:
        bound.guessed.append(argument.name)
        return _GUESSES[kind]
    if kind == "Device":
        bound.guessed.append(argument.name)
        return torch.device("cpu")
    bound.missing.append(argument.name)
    return None


def _enum(kind: str, code: int, dtype: str | None) -> Any:
    if code not in _ENUMS[kind]:
        raise Refused(f"its {kind} {code} is not supported")
    value = _ENUMS[kind][code]
    if dtype and str(value).removeprefix("torch.") in CASTABLE:
        return getattr(torch, dtype)
    return value
