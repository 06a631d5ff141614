"""Set this process up as the settings ask, and say what it runs on."""

from __future__ import annotations

import os
import platform
import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from et_engine.replay.protocol import Environment, Probe
from et_engine.replay.worker.policy import import_custom_ops

_DEFAULT_THREADS = torch.get_num_threads()
_DEFAULT_TF32 = torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32


class Unavailable(Exception):
    """The settings ask for something that is not here. Its arguments are a cause and a fix."""


def configure(probe: Probe) -> Environment:
    settings, workers = probe.settings, probe.workers
    try:
        custom_ops = import_custom_ops(settings.imports)
    except Exception as error:
        cause = f"Cannot import {', '.join(settings.imports)}: {error}."
        raise Unavailable(cause, "Pass --python with an interpreter that has it.") from error
    device = _device(probe, workers)
    torch.set_num_threads(settings.threads or max(_DEFAULT_THREADS // workers, 1))
    tf32 = _tf32(probe)
    torch.backends.cuda.matmul.allow_tf32, torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cudnn.benchmark = settings.autotune
    if device.type == "cuda":
        torch.cuda.set_device(device)
        name, free = torch.cuda.get_device_name(), torch.cuda.mem_get_info()[0]
    else:
        name, free = _processor(), _free_host_bytes() // workers
    return Environment(
        device=str(device),
        device_name=name,
        torch=str(torch.__version__),
        threads=torch.get_num_threads(),
        tf32_matmul=tf32[0],
        tf32_convolution=tf32[1],
        free_bytes=free,
        custom_ops=custom_ops,
    )


def _tf32(probe: Probe) -> list[bool]:
    """For products and for convolutions: as asked, else as recorded, else as torch has it."""
    recorded = probe.recorded.tf32_matmul, probe.recorded.tf32_convolution
    return [
        next(choice for choice in (probe.settings.tf32, then, default) if choice is not None)
        for then, default in zip(recorded, _DEFAULT_TF32, strict=True)
    ]


def _device(probe: Probe, workers: int) -> torch.device:
    """Each worker of a run has a GPU of its own, counting up from the one that was named."""
    asked = probe.settings.device
    gpus = torch.cuda.device_count() if asked != "cpu" else 0
    if asked == "cpu" or (asked is None and not (probe.recorded.on_gpu and gpus >= workers)):
        return torch.device("cpu")
    first = torch.device(asked or "cuda").index or 0
    if first + workers > gpus:
        need = f"{asked} needs" if workers == 1 else f"{workers} ranks on {asked} need"
        count = f"{first + workers} GPUs" if first + workers > 1 else "a GPU"
        cause = f"{need} {count}, and torch {torch.__version__} sees {gpus}."
        raise Unavailable(cause, "Pass --device cpu, or --python with a CUDA build of torch.")
    return torch.device("cuda", first + probe.index)


@contextmanager
def memory_capped(device: torch.device, nbytes: int) -> Iterator[None]:
    """Make an allocation past the limit an error in one op, not a danger to the machine."""
    if device.type == "cuda":
        total = torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(nbytes / total, 1.0))
        yield
        return
    before = resource.getrlimit(resource.RLIMIT_DATA)
    if before[0] == resource.RLIM_INFINITY:
        # Thread stacks and allocator arenas count against the limit, though they are not in use.
        slack = (256 + 16 * torch.get_num_threads()) << 20
        in_use = _field("/proc/self/status", r"VmData:\s*(\d+)") or 0
        resource.setrlimit(resource.RLIMIT_DATA, (in_use * 1024 + slack + nbytes, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def volunteer_for_oom_killer() -> None:
    """If memory runs out all the same, it is the replay that goes, not someone's training job."""
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def waited_for_cpu_ns() -> int:
    """How long this thread has been ready to run with no core free for it. 0 if unknown."""
    return _field("/proc/thread-self/schedstat", r"\d+ (\d+)") or 0


def _free_host_bytes() -> int:
    available = _field("/proc/meminfo", r"MemAvailable:\s*(\d+)")
    if available is None:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = _field("/sys/fs/cgroup/memory.max", r"(\d+)")  # Set in most containers.
    in_use = _field("/sys/fs/cgroup/memory.stat", r"anon (\d+)") or 0
    return available * 1024 if limit is None else min(available * 1024, limit - in_use)


def _processor() -> str:
    model = re.search(r"model name\s*: (.*)", _text("/proc/cpuinfo"))
    return model[1] if model else platform.machine()


def _field(path: str, pattern: str) -> int | None:
    match = re.search(pattern, _text(path))
    return int(match[1]) if match else None


def _text(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
