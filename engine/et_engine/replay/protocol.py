"""What passes between the engine and a worker: one line of JSON for each message.

The worker imports this module, so it needs nothing beyond the standard library of Python 3.10.
"""

from __future__ import annotations

import json
import math
import operator
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

Status = Literal["ran", "substituted", "skipped", "failed"]
Place = Literal["host", "pinned", "device", "unknown"]

ITEM_SIZES = {
    **dict.fromkeys(("bool", "uint8", "int8", "float8_e5m2", "float8_e4m3fn"), 1),
    **dict.fromkeys(("float8_e5m2fnuz", "float8_e4m3fnuz", "float8_e8m0fnu"), 1),
    **dict.fromkeys(("int16", "uint16", "float16", "bfloat16"), 2),
    **dict.fromkeys(("int32", "uint32", "float32", "complex32"), 4),
    **dict.fromkeys(("int64", "uint64", "float64", "complex64"), 8),
    "complex128": 16,
}
DTYPE_CODES = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64"])),
    5: "float16",
    6: "float32",
    7: "float64",
    9: "complex64",
    10: "complex128",
    11: "bool",
    15: "bfloat16",
    23: "float8_e5m2",
    24: "float8_e4m3fn",
    25: "float8_e5m2fnuz",
    26: "float8_e4m3fnuz",
    27: "uint16",
    28: "uint32",
    29: "uint64",
    44: "float8_e8m0fnu",
}
"""How a trace writes a `dtype` argument."""
ANYTHING = "anything"
"""The type of a `Lost` argument, where a trace has the shapes of tensors and nothing else."""
CASTABLE = ("float32", "bfloat16", "float16", "float64")
"""The dtypes that `Settings.dtype` replaces, and can be."""
MODES = ("both", "compute", "comm")
MESSAGES = ("c10d::send", "c10d::recv_", "c10d::recv_any_source_")
"""The ops between two ranks."""
PAGE_FAULTS = "Page faults are left out, as no trace shows them"
"""How the note starts that is always shown with a run's time."""
NOT_ATEN = "not an ATen op; pass --import with the module that registers it"

_TYPES: dict[str, type] = {}
_Type = TypeVar("_Type", bound=type)


def _sendable(cls: _Type) -> _Type:
    _TYPES[cls.__name__] = cls
    return cls


@_sendable
@dataclass
class Indices:
    """The contents that make an integer tensor valid: `low <= value < high`."""

    low: int
    high: int
    offsets: bool = False
    """They also start at 0 and never fall."""


@_sendable
@dataclass
class Tensor:
    """A tensor that an op read or returned. Offset and strides are in elements."""

    dtype: str
    shape: list[int]
    strides: list[int] | None = None
    """None if they were not recorded."""
    offset: int = 0
    place: Place = "unknown"
    identity: int | None = None
    """The recorded tensor id. Like the storage id, it stands for an address and gets reused."""
    storage: int | None = None
    buffer: int = -1
    """Its place in `Plan.buffers`, which it shares with the tensors that it aliases."""
    slot: int | None = None
    """An output's own number; for an input, that of the earlier output that feeds it."""
    restride: bool = False
    """An input that is another view of the storage of that output."""
    indices: Indices | None = None
    recorded_dtype: str | None = None
    """Set if `Settings.dtype` has replaced it."""
    inferred: bool = False
    """Its strides were worked out from an earlier op, not recorded with it."""

    @property
    def layout(self) -> list[int]:
        """The strides, taken to be contiguous if they were not recorded."""
        if self.strides is not None:
            return self.strides
        return [math.prod(self.shape[dim + 1 :]) for dim in range(len(self.shape))]

    @property
    def extent(self) -> int:
        """How many elements its storage must have."""
        if 0 in self.shape:
            return 0
        if self.strides is None:
            return self.offset + math.prod(self.shape)
        reach: int = sum(map(operator.mul, self.shape, self.strides)) - sum(self.strides)
        return self.offset + reach + 1


@_sendable
@dataclass
class DeviceArgument:
    """A device argument. The trace's own text is never passed on."""

    place: Place


@_sendable
@dataclass
class Lost:
    """An argument whose value the trace does not hold. `type` is the recorded word, or empty."""

    type: str


@_sendable
@dataclass
class Buffer:
    """One storage. It is only created if something reads it that no replayed op has produced."""

    dtype: str
    length: int
    place: Place
    fan: int = 1
    """Floats are kept below about 1 / fan, so that a chain of products stays finite."""
    indices: Indices | None = None
    data: list[float] | None = None
    """The real contents, where they are known."""

    @property
    def nbytes(self) -> int:
        return self.length * ITEM_SIZES[self.dtype]


@_sendable
@dataclass
class CollectiveCall:
    """A call of `torch.distributed`. The call's arguments are lists, with one item a part."""

    function: str
    members: list[int]
    """The workers that take part."""
    options: dict[str, Any] = field(default_factory=dict)
    batched: bool = False
    """A send or receive that starts in one batch with the next, which follows it at once."""
    deferred: bool = False
    """One that must wait for the next one's batch under NCCL, though other ops lie between."""

    @property
    def is_message(self) -> bool:
        return self.function in ("isend", "irecv")


@_sendable
@dataclass
class Call:
    """One selected op."""

    node: int
    name: str
    overload: str | None = None
    """None if the trace does not say, as Kineto does not."""
    args: list[Any] = field(default_factory=list)
    """In schema order: `Tensor`, `DeviceArgument`, `Lost`, plain values, and lists of these."""
    outputs: list[Tensor | None] = field(default_factory=list)
    """Flattened, with None for what is not a tensor. Empty if they were not recorded."""
    collective: CollectiveCall | None = None
    status: Status = "ran"
    """What the engine already knows."""
    reason: str = ""

    @property
    def will_run(self) -> bool:
        return self.status not in ("skipped", "failed")


@_sendable
@dataclass
class Plan:
    """What one worker is to run."""

    calls: list[Call]
    buffers: list[Buffer]
    peak_bytes: int = 0
    """An estimate of the most memory that its tensors take at once."""


@_sendable
@dataclass(frozen=True)
class Settings:
    """How to replay. These are the flags of `et-tui replay`."""

    device: str | None = None
    """`cpu`, `cuda` or `cuda:N`. By default, a GPU if the trace used one and there is one."""
    threads: int | None = None
    dtype: str | None = None
    """Replaces the recorded floating-point types."""
    warmup: int = 1
    iterations: int = 5
    seed: int = 0
    tf32: bool | None = None
    """Allow TF32 in matrix products and convolutions. By default, as the recording did."""
    autotune: bool = False
    """Let cuDNN try its algorithms, as `torch.backends.cudnn.benchmark` does."""
    mode: str = "both"
    """One of `MODES`: `compute` leaves out the collectives, and `comm` all else."""
    python: str | None = None
    """The interpreter of the worker. By default, this one."""
    imports: tuple[str, ...] = ()
    """Modules that register custom ops, which may then run."""
    timeout: float = 120
    """Seconds that one op may take."""
    memory_limit: int | None = None
    """Bytes. By default, what is free on the device."""
    split: bool = False
    """Replay in consecutive parts what does not fit in memory at once."""


@_sendable
@dataclass
class Recorded:
    """What the trace shows of how its ops ran. None where it does not tell."""

    on_gpu: bool = False
    tf32_matmul: bool | None = None
    tf32_convolution: bool | None = None


@_sendable
@dataclass
class Probe:
    """Asks for the `Environment` in which these settings would run."""

    settings: Settings
    recorded: Recorded
    index: int = 0
    """This worker's place among the workers of a run."""
    workers: int = 1


@_sendable
@dataclass
class Environment:
    device: str
    device_name: str
    torch: str
    threads: int
    tf32_matmul: bool
    tf32_convolution: bool
    free_bytes: int
    custom_ops: list[str]


@_sendable
@dataclass
class RunRequest:
    """Asks for a plan to be run in the environment that was last probed."""

    plan: Plan
    memory_limit: int
    rendezvous: str | None = None
    """The file through which the workers meet, if the run has collectives."""
    groups: list[list[int]] = field(default_factory=list)
    script: bool = False
    profile: str | None = None


@_sendable
@dataclass
class WorkerProgress:
    """Sent before each op of the first pass, and before each later pass."""

    stage: str
    done: int
    total: int
    call: int | None = None
    """The op about to run, which is the one to blame if the worker is not heard from again."""


@_sendable
@dataclass
class Outcome:
    """What became of one call."""

    status: Status
    reason: str = ""
    shapes_match: bool | None = None
    """None if there was nothing to check against."""
    finite: bool = True
    samples_ns: list[int] = field(default_factory=list)


@_sendable
@dataclass
class Result:
    outcomes: list[Outcome]
    samples_ns: list[int]
    """The time of each timed pass over the whole sequence."""
    starved: float = 0
    """The share of the timed passes that the worker spent waiting for a core."""
    script: str | None = None
    faulting_ns: int = 0
    """On a CPU, the time of a pass in which freed memory goes back to the system."""
    faults: int = 0
    """How many more page faults that pass took than a timed one."""


@_sendable
@dataclass
class Refusal:
    """The request cannot be served. The worker lives on."""

    message: str
    fix: str = ""


def encode(message: object) -> bytes:
    text = json.dumps(message, default=lambda item: {"$": type(item).__name__, **vars(item)})
    return text.encode() + b"\n"


def decode(line: bytes) -> Any:
    return json.loads(line, object_hook=_rebuild)


def _rebuild(fields: dict[str, Any]) -> Any:
    return _TYPES[fields.pop("$")](**fields) if "$" in fields else fields


def tensors_in(value: Any) -> list[Tensor]:
    """The tensors of an argument or a list of arguments, in order."""
    found = []
    for item in value if isinstance(value, list) else (value,):
        if type(item) is Tensor:
            found.append(item)
        elif type(item) is list and item:
            found += tensors_in(item)
    return found


def flatten(value: Any) -> list[Any]:
    """The items of nested lists and tuples, in order."""
    if not isinstance(value, (list, tuple)):
        return [value]
    leaves = []
    for item in value:
        leaves += flatten(item) if isinstance(item, (list, tuple)) else [item]
    return leaves
