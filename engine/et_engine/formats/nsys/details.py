"""Fill the side tables from what the reader stored of each row.

An NVTX range is stored as its text, and a device's record as a list of numbers that its `Record`
leads. A number that the export lacks is -1. Calls have nothing stored.
"""

from enum import IntEnum
from typing import Any

import msgspec

from et_engine.arrays.types import NONE, Ints
from et_engine.formats.nsys.ranges import RangeFields, fields_of
from et_engine.model.details import (
    UNTYPED_TENSOR,
    AutogradNumber,
    CallRecord,
    Details,
    InputKey,
    Launch,
    OpInputs,
    RawEvent,
    SyncRecord,
)


class Record(IntEnum):
    KERNEL = 0  # the grid, the block, registers, shared bytes
    TRANSFER = 1  # bytes
    WAIT = 2  # the stream and the call that recorded the awaited event
    GRAPH = 3  # its id


_Entry = str | list[int] | None
_DECODER: msgspec.json.Decoder[_Entry] = msgspec.json.Decoder(_Entry)
_NO_FIELDS = RangeFields()


class NsysDetails(Details):
    def args(self, at: Ints, with_inputs: bool = True) -> list[dict[str, Any]]:
        """Under Kineto's keys, so that a Chrome trace made of these reads like any other."""
        return [_args(entry, with_inputs) for entry in self._entries(at)]

    def raw_events(self, at: Ints) -> list[RawEvent | None]:
        return [RawEvent(args=msgspec.Raw(msgspec.json.encode(args))) for args in self.args(at)]

    def launches(self, at: Ints) -> list[Launch]:
        return [*map(_launch, self._entries(at))]

    def syncs(self, at: Ints) -> list[SyncRecord]:
        return [*map(_sync, self._entries(at))]

    def autograd_numbers(self, at: Ints) -> list[AutogradNumber]:
        return [AutogradNumber(each.sequence, each.is_backward) for each in self._fields(at)]

    def inputs(self, at: Ints) -> list[OpInputs]:
        return [*map(_inputs, self._fields(at))]

    def input_keys(self, at: Ints) -> list[InputKey | None]:
        shapes = (each.shapes for each in self._fields(at))
        return [InputKey(msgspec.json.encode(each) if each else b"") for each in shapes]

    def calls(self, at: Ints) -> list[CallRecord]:
        return [CallRecord(each.op_id, sequence=each.sequence) for each in self._fields(at)]

    def _fields(self, at: Ints) -> list[RangeFields]:
        return [fields_of(e) if isinstance(e, str) else _NO_FIELDS for e in self._entries(at)]

    def _entries(self, at: Ints) -> list[_Entry]:
        found: list[_Entry] = [None] * len(at)
        for index, text in self.text.raw(at):
            found[index] = _DECODER.decode(text)
        return found


def _launch(entry: _Entry) -> Launch:
    match entry:
        case [Record.KERNEL, *sizes, registers, shared]:
            grid, block = (None if NONE in xyz else tuple(xyz) for xyz in (sizes[:3], sizes[3:]))
            return Launch(None, grid, block, _known(registers), _known(shared))
        case [Record.TRANSFER, nbytes]:
            return Launch(nbytes=_known(nbytes))
    return Launch()


def _sync(entry: _Entry) -> SyncRecord:
    match entry:
        case [Record.WAIT, stream, correlation]:
            return SyncRecord(stream, correlation)
    return SyncRecord()


def _inputs(fields: RangeFields) -> OpInputs:
    """An empty shape is that of anything but a tensor with dimensions, so it says nothing."""
    if fields.shapes is None:
        return OpInputs()
    return OpInputs([UNTYPED_TENSOR if shape else "" for shape in fields.shapes], fields.shapes)


def _args(entry: _Entry, with_inputs: bool) -> dict[str, Any]:
    args: dict[str, Any]
    if isinstance(entry, str):
        fields = fields_of(entry)
        args = {"Sequence number": fields.sequence, "Record function id": fields.op_id}
        if fields.sequence != NONE:
            args["Fwd thread id"] = int(fields.is_backward)
        if with_inputs:
            args |= {"Input Dims": fields.shapes, "Input type": _inputs(fields).types}
    elif entry and entry[0] == Record.GRAPH:
        args = {"graph id": entry[1]}
    else:
        launch, sync = _launch(entry), _sync(entry)
        args = {
            "grid": launch.grid and list(launch.grid),
            "block": launch.block and list(launch.block),
            "registers per thread": launch.registers,
            "shared memory": launch.shared_bytes,
            "bytes": launch.nbytes,
            "wait_on_stream": sync.stream,
            "wait_on_cuda_event_record_corr_id": sync.correlation,
        }
    return {key: value for key, value in args.items() if value not in (None, NONE)}


def _known(number: int) -> int | None:
    return None if number < 0 else number


DETAILS = NsysDetails
