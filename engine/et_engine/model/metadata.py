"""What a file says about its recording as a whole, the same whatever its format."""

import msgspec

MOST_RANKS = 1 << 20


class ProcessGroup(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    description: str | None = None
    backends: str | None = None
    """Such as `cpu:gloo,cuda:nccl`."""
    size: int | None = None
    ranks: tuple[int, ...] | None = None
    """Empty stands for all ranks."""


class Device(msgspec.Struct, frozen=True, omit_defaults=True):
    id: int | None = None
    name: str = ""
    memory_bytes: int | None = None
    compute_major: int | None = None
    compute_minor: int | None = None
    processors: int | None = None
    """Streaming multiprocessors, or AMD's compute units."""


class Metadata(msgspec.Struct, frozen=True, omit_defaults=True):
    """What the file does not state, or states in a form that cannot be read, has its default."""

    rank: int | None = None
    world_size: int | None = None
    """From 1 to `MOST_RANKS`."""
    backend: str | None = None
    process_groups: tuple[ProcessGroup, ...] = ()
    devices: tuple[Device, ...] = ()
    """Those of the machine, used or not."""
    base_ns: int = 0
    """The moment from which the file counts its times, since the epoch."""
    options: dict[str, bool] = {}
    """Whether each of the profiler's options was on, such as `with_stack`."""
    versions: dict[str, str] = {}
    """By library, such as `NCCL` or `CUDA runtime`."""
    compiled_frames: dict[str, str] = {}
    """By Dynamo's id of a frame, its function, as `model.py(41): forward`."""
    profiler: str = "torch.profiler"
    """What recorded it, as a user calls that."""
    host: str | None = None
    export: str | None = None
    """What kind of export et-tui marked it as, if it wrote this file."""
    schema: str | None = None
    """The version of the file's layout, such as an ET's `1.1.1-chakra.0.0.4`."""
    pid: int | None = None
    """The process, if the file is of one only."""
    date: str | None = None
    """When it was recorded, in the machine's local time, such as `2024-05-01 12:30:00`."""
