"""Fill the side tables from the `args` of Kineto's events.

Each table decodes only its own keys, and takes any value there, so one odd value loses no others.
"""

import re
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import field

from et_engine.arrays.types import NONE, Ints
from et_engine.formats.kineto.metadata import ranks_in
from et_engine.model.details import (
    Allocation,
    AutogradNumber,
    CallRecord,
    CollectiveRecord,
    CompiledKernel,
    Details,
    InputKey,
    Launch,
    OpInputs,
    RawEvent,
    SyncRecord,
)
from et_engine.model.entries import list_in
from et_engine.model.et_values import as_list
from et_engine.model.whole_numbers import identifier, integer, integers

Args = TypeVar("Args")

_ABSENT = msgspec.Raw()
_BETWEEN = b"\0"  # No JSON text holds it.
_INPUT_KEYS = {"Input Dims", "Input type", "Input Strides", "Concrete Inputs"}
_OLD_SCALARS = ("Int", "Double", "Bool")
_TRITON_KEYS = ("num_warps", "num_stages", "kernel_kwargs")
_COUNTER = re.compile(r"[a-z0-9]+__\w+")  # CUPTI's names begin with a hardware unit: smsp__...
_DEVICE_TYPES = {0: "cpu", 1: "cuda", 6: "hip", 9: "xla", 12: "xpu", 13: "mps", 15: "hpu"}
_DEVICE_TYPES |= {19: "mtia"}


class _EventWithArgs(msgspec.Struct, Generic[Args], gc=False):
    args: Args


class _EventWithTexts(msgspec.Struct, gc=False):
    args: dict[str, msgspec.Raw] = {}


class _CopiedEvent(RawEvent, frozen=True):
    category: str = field(name="cat", default="")


class _LaunchArgs(msgspec.Struct, gc=False):
    kernel: object = None
    grid: object = None
    block: object = None
    registers: object = field(name="registers per thread", default=None)
    shared_bytes: object = field(name="shared memory", default=None)
    occupancy: object = field(name="est. achieved occupancy %", default=None)
    nbytes: object = field(name="bytes", default=None)


class _AllocationArgs(msgspec.Struct, gc=False):
    type: object = field(name="Device Type", default=0)
    index: object = field(name="Device Id", default=0)
    nbytes: object = field(name="Bytes", default=None)
    address: object = field(name="Addr", default=None)
    allocated: object = field(name="Total Allocated", default=None)
    reserved: object = field(name="Total Reserved", default=None)


class _SyncArgs(msgspec.Struct, gc=False):
    stream: object = field(name="wait_on_stream", default=NONE)
    correlation: object = field(name="wait_on_cuda_event_record_corr_id", default=NONE)


class _AutogradArgs(msgspec.Struct, gc=False):
    sequence: object = field(name="Sequence number", default=NONE)
    forward_thread: object = field(name="Fwd thread id", default=0)


class _InputArgs(msgspec.Struct, gc=False):
    dims: object = field(name="Input Dims", default=None)
    old_dims: object = field(name="Input dims", default=None)
    types: object = field(name="Input type", default=None)
    strides: object = field(name="Input Strides", default=None)
    values: object = field(name="Concrete Inputs", default=None)


class _RawInputArgs(msgspec.Struct, gc=False):
    dims: msgspec.Raw = field(name="Input Dims", default=_ABSENT)
    old_dims: msgspec.Raw = field(name="Input dims", default=_ABSENT)
    types: msgspec.Raw = field(name="Input type", default=_ABSENT)
    strides: msgspec.Raw = field(name="Input Strides", default=_ABSENT)
    values: msgspec.Raw = field(name="Concrete Inputs", default=_ABSENT)


class _CallArgs(_RawInputArgs, gc=False):
    record_function: int = field(name="Record function id", default=NONE)
    external: int = field(name="External id", default=NONE)
    old_external: int = field(name="external id", default=NONE)
    sequence: int = field(name="Sequence number", default=NONE)


class KinetoDetails(Details):
    def args(self, at: Ints, with_inputs: bool = True) -> list[dict[str, Any]]:
        events = self.text.fields(at)
        found = [args if isinstance(args := event.get("args"), dict) else {} for event in events]
        if with_inputs:
            return found
        return [{key: args[key] for key in args if key not in _INPUT_KEYS} for args in found]

    def arg_texts(self, at: Ints) -> list[dict[str, msgspec.Raw]]:
        return [event.args if event else {} for event in self.text.decode(at, _EventWithTexts)]

    def raw_events(self, at: Ints) -> list[RawEvent | None]:
        return [*self.text.decode(at, _CopiedEvent)]

    def launches(self, at: Ints) -> list[Launch]:
        return [
            Launch(
                a.kernel if isinstance(a.kernel, str) else None,
                integers(a.grid),
                integers(a.block),
                integer(a.registers),
                integer(a.shared_bytes),
                a.occupancy if isinstance(a.occupancy, int | float) else None,
                integer(a.nbytes),
            )
            for a in self._decoded(at, _LaunchArgs)
        ]

    def counters(self, at: Ints) -> list[dict[str, Any]]:
        return [{key: args[key] for key in args if _COUNTER.match(key)} for args in self.args(at)]

    def compiled_kernels(self, at: Ints) -> list[CompiledKernel]:
        return list(map(compiled_kernel, self.args(at)))

    def collectives(self, at: Ints) -> list[CollectiveRecord]:
        empty = CollectiveRecord()
        return [_collective(args) if args else empty for args in self.args(at)]

    def allocations(self, at: Ints) -> list[Allocation]:
        return [
            Allocation(
                None if (n := integer(a.type)) is None else _DEVICE_TYPES.get(n) or f"device{n}",
                integer(a.index),
                integer(a.nbytes),
                integer(a.address),
                integer(a.allocated),
                integer(a.reserved),
            )
            for a in self._decoded(at, _AllocationArgs)
        ]

    def syncs(self, at: Ints) -> list[SyncRecord]:
        return [
            SyncRecord(identifier(a.stream), identifier(a.correlation))
            for a in self._decoded(at, _SyncArgs)
        ]

    def autograd_numbers(self, at: Ints) -> list[AutogradNumber]:
        return [
            AutogradNumber(identifier(a.sequence), bool(integer(a.forward_thread)))
            for a in self._decoded(at, _AutogradArgs)
        ]

    def inputs(self, at: Ints) -> list[OpInputs]:
        return [
            OpInputs(
                a.types if isinstance(a.types, list) else None,
                as_list(a.dims or a.old_dims),
                as_list(a.strides),
                as_list(a.values),
            )
            for a in self._decoded(at, _InputArgs)
        ]

    def input_keys(self, at: Ints) -> list[InputKey | None]:
        return [
            InputKey(
                b"".join((a.dims, a.old_dims, a.types)),
                _BETWEEN.join((a.strides, a.values)),
                bool(a.values),
            )
            for a in self._decoded(at, _RawInputArgs)
        ]

    def calls(self, at: Ints) -> list[CallRecord]:
        return [
            CallRecord(
                a.record_function,
                max(a.external, a.old_external),
                a.sequence,
                _BETWEEN.join((a.types, dims, a.strides, a.values))
                if len(dims := a.dims or a.old_dims) > len(b"[]")
                else b"",
            )
            for a in self._decoded(at, _CallArgs)
        ]

    def inputs_in(self, text: bytes) -> OpInputs:
        types, dims, strides, values = map(list_in, text.split(_BETWEEN))
        types = ["Scalar" if kind in _OLD_SCALARS else kind for kind in types]
        return OpInputs(types, dims, strides, values)

    def _decoded(self, at: Ints, args: type[Args]) -> list[Args]:
        events = self.text.decode(at, _EventWithArgs[args])  # type: ignore[valid-type]
        empty = args()
        return [event.args if event else empty for event in events]


def compiled_kernel(args: dict[str, Any]) -> CompiledKernel:
    """Inductor passes the same keywords to the profiler and to an ET's observer."""
    file = args.get("kernel_file")
    settings = {key: args[key] for key in _TRITON_KEYS if args.get(key)}
    return CompiledKernel(file if file and isinstance(file, str) else None, settings)


def optional_text(value: object) -> str | None:
    return None if value is None else str(value)


def _collective(args: dict[str, Any]) -> CollectiveRecord:
    return CollectiveRecord(
        name=optional_text(args.get("Collective name")),
        dtype=optional_text(args.get("dtype")),
        in_elements=integer(args.get("In msg nelems")),
        out_elements=integer(args.get("Out msg nelems")),
        nbytes=integer(args.get("bytes")),
        group=optional_text(args.get("Process Group Name")),
        group_size=integer(args.get("Group size")),
        ranks=ranks_in(args.get("Process Group Ranks")),
        first_rank=integer(args.get("Global rank start")),
        rank_stride=integer(args.get("Global rank stride")),
        sequence=integer(args.get("Seq")),
        source=integer(args.get("Src Rank")),
        destination=integer(args.get("Dst Rank")),
    )


DETAILS = KinetoDetails
