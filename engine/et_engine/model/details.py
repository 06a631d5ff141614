"""The side tables: what a file records beyond the columns, as typed rows that are read on demand.

A format fills them through a subclass of `Details`, which its `details` module names `DETAILS`.
In every row, what the file does not record, or records in a form that cannot be read, is None.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import msgspec
import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.model.entries import Entries
from et_engine.model.et_values import EtNode, LazyNode, Value

T = TypeVar("T")

ALLOCATION_EVENT, OUT_OF_MEMORY_EVENT = "[memory]", "[OutOfMemory]"
"""The names of the instants that have an `Allocation`."""
UNTYPED_TENSOR = "Tensor"
"""Among `OpInputs.types`, a tensor of which only the shape was recorded."""


class Launch(msgspec.Struct, frozen=True, gc=False):
    """Of work on a device, or of the call that launched it."""

    kernel: str | None = None
    """The kernel's name, where the call states it."""
    grid: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None
    registers: int | None = None
    """For each thread."""
    shared_bytes: int | None = None
    occupancy_percent: float | None = None
    nbytes: int | None = None
    """What a copy moved, or a memset filled."""


class CompiledKernel(msgspec.Struct, frozen=True):
    """Of the op that runs a Triton kernel."""

    file: str | None = None
    """The generated Python file."""
    settings: dict[str, Any] = {}
    """Such as `num_warps`, under Triton's names."""


class CollectiveRecord(msgspec.Struct, frozen=True, gc=False):
    """Of a collective's kernel, span or `record_param_comms`."""

    name: str | None = None
    """As PyTorch has it, such as `allreduce` or `_allgather_base`."""
    dtype: str | None = None
    """Such as `Float`."""
    in_elements: int | None = None
    out_elements: int | None = None
    nbytes: int | None = None
    """Of the input, where a file states this in place of elements."""
    group: str | None = None
    group_size: int | None = None
    ranks: tuple[int, ...] | None = None
    """The group's members. A long list may have been cut."""
    first_rank: int | None = None
    rank_stride: int | None = None
    sequence: int | None = None
    source: int | None = None
    destination: int | None = None


class Allocation(msgspec.Struct, frozen=True, gc=False):
    device_type: str | None = None
    """`cpu`, `cuda` and so on."""
    device_index: int | None = None
    nbytes: int | None = None
    """Negative for a free."""
    address: int | None = None
    allocated: int | None = None
    """The allocator's own total after the event."""
    reserved: int | None = None


class SyncRecord(msgspec.Struct, frozen=True, gc=False):
    """Of a wait for a CUDA event. Each is NONE where it is unknown."""

    stream: int = NONE
    """On which the event was recorded."""
    correlation: int = NONE
    """Of the call that recorded it."""


class AutogradNumber(msgspec.Struct, frozen=True, gc=False):
    sequence: int = NONE
    is_backward: bool = False


class OpInputs(msgspec.Struct, frozen=True):
    """What `record_shapes` keeps of an op's inputs: parallel lists, with the items unchecked."""

    types: list[Any] | None = None
    """A tensor's C++ element type, or `TensorList`, `Scalar`, `ScalarList` and the like."""
    shapes: list[Any] = []
    strides: list[Any] = []
    literals: list[Any] = []
    """The text of each scalar, and of each list of them."""


class InputKey(msgspec.Struct, frozen=True, gc=False):
    """Tells calls apart by their inputs, without decoding these."""

    shapes: bytes = b""
    """Equal only for equal shapes and types."""
    rest: bytes = b""
    """Equal only for equal strides and scalars."""
    has_scalars: bool = False


class CallRecord(msgspec.Struct, frozen=True, gc=False):
    """What finds a call again in another file of the same run. An unknown number is NONE."""

    record_function: int = NONE
    external: int = NONE
    sequence: int = NONE
    inputs: bytes = b""
    """Equal for calls with equal inputs, and empty for none. `Details.inputs_in` decodes it."""


class RawEvent(msgspec.Struct, frozen=True):
    category: str = ""
    args: msgspec.Raw = msgspec.Raw(b"{}")
    """A JSON object."""


class Details:
    """The side tables of one file. As it stands, they are empty.

    Each table gives one row for each position in `at`, which are values of the columns `event` or
    `et_event`. NONE gets the empty row.
    """

    def __init__(self, text: Entries) -> None:
        self.text = text

    def args(self, at: Ints, with_inputs: bool) -> list[dict[str, Any]]:
        """All that was recorded, under the file's own keys."""
        return [{} for _ in at]

    def arg_texts(self, at: Ints) -> list[dict[str, msgspec.Raw]]:
        """As `args`, with each value as JSON. A format that keeps that text need not decode it."""
        return [
            {key: msgspec.Raw(json.dumps(value)) for key, value in args.items()}
            for args in self.args(at, True)
        ]

    def raw_events(self, at: Ints) -> list[RawEvent | None]:
        return [None] * len(at)

    def launches(self, at: Ints) -> list[Launch]:
        return [Launch()] * len(at)

    def counters(self, at: Ints) -> list[dict[str, Any]]:
        """A kernel's hardware counters, by name."""
        return [{} for _ in at]

    def compiled_kernels(self, at: Ints) -> list[CompiledKernel]:
        return [CompiledKernel()] * len(at)

    def collectives(self, at: Ints) -> list[CollectiveRecord]:
        return [CollectiveRecord()] * len(at)

    def allocations(self, at: Ints) -> list[Allocation]:
        return [Allocation()] * len(at)

    def syncs(self, at: Ints) -> list[SyncRecord]:
        return [SyncRecord()] * len(at)

    def autograd_numbers(self, at: Ints) -> list[AutogradNumber]:
        return [AutogradNumber()] * len(at)

    def inputs(self, at: Ints) -> list[OpInputs]:
        return [OpInputs()] * len(at)

    def input_keys(self, at: Ints) -> list[InputKey | None]:
        """None where the inputs are damaged."""
        return [InputKey()] * len(at)

    def calls(self, at: Ints) -> list[CallRecord]:
        return [CallRecord()] * len(at)

    def inputs_in(self, text: bytes) -> OpInputs | list[Value]:
        """The inputs behind a `CallRecord`."""
        return OpInputs()

    def et_nodes(self, at: Ints) -> list[EtNode | None]:
        """For a format that says which tensor is which, as the next two are."""
        return [None] * len(at)

    def lazy_nodes(self, at: Ints) -> list[LazyNode | None]:
        return [None] * len(at)

    def tensor_bytes(self, at: Ints) -> list[int]:
        """Of all the tensors that go in and come out."""
        return [0] * len(at)


class SideTables:
    """The `Details` of several files, of any formats, whose positions run on from file to file."""

    def __init__(self, files: Sequence[Details] = ()) -> None:
        self.files = list(files)
        self._firsts = np.cumsum([0, *(len(file.text) for file in files)])

    @classmethod
    def joined(cls, tables: Sequence["SideTables"]) -> "SideTables":
        return cls([file for each in tables for file in each.files])

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def read(self, table: Callable[[Details, Ints], list[T]], at: Ints | Sequence[int]) -> list[T]:
        """The rows of one table, each from the file that holds its position."""
        at = np.asarray(at, np.int64)
        if len(self.files) == 1:
            return table(self.files[0], at)
        rows = table(Details(Entries()), at)
        for file, own, within in self._by_file(at):
            for index, row in zip(own.tolist(), table(file, within), strict=True):
                rows[index] = row
        return rows

    def excerpt(self, at: Ints) -> tuple["SideTables", Ints]:
        """As `Entries.excerpt`."""
        files, moved, first = [], np.full(len(at), NONE), 0
        for file, own, within in self._by_file(at):
            text, positions = file.text.excerpt(within)
            files.append(type(file)(text))
            moved[own] = positions + first
            first += len(text)
        return SideTables(files), moved

    def _by_file(self, at: Ints) -> Iterator[tuple[Details, Ints, Ints]]:
        """Each file that is wanted, with indices into `at` and their positions within it."""
        numbers = np.searchsorted(self._firsts, at, side="right") - 1
        for number in np.unique(numbers[at != NONE]).tolist():
            own = np.flatnonzero(numbers == number)
            yield self.files[number], own, at[own] - self._firsts[number]


class Excerpt(msgspec.Struct, frozen=True):
    """Some rows of the side tables. Sent to a worker, it takes along the text that holds them."""

    tables: SideTables
    at: Ints

    def read(self, table: Callable[[Details, Ints], list[T]]) -> list[T]:
        return self.tables.read(table, self.at)

    def __reduce__(self) -> tuple[type["Excerpt"], tuple[SideTables, Ints]]:
        return Excerpt, self.tables.excerpt(self.at)
