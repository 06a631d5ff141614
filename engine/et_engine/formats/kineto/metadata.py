"""Read the top-level keys of a Kineto trace."""

import re
from typing import Any

from et_engine.model.metadata import MOST_RANKS, Device, Metadata, ProcessGroup
from et_engine.model.whole_numbers import natural

_OPTIONS = ("with_stack", "record_shapes", "profile_memory", "with_modules")
_VERSIONS = {
    "cuda_runtime_version": "CUDA runtime",
    "cuda_driver_version": "CUDA driver",
    "cupti_version": "CUPTI",
    "hip_runtime_version": "HIP runtime",
    "hip_driver_version": "HIP driver",
    "roctracer_version": "roctracer",
}


def metadata_of(header: dict[str, Any]) -> Metadata:
    job = _object(header.get("distributedInfo"))
    rank, world_size = str(job.get("rank")), natural(job.get("world_size"))
    base, host = header.get("baseTimeNanoseconds"), header.get("host_name")
    export = _object(header.get("et_tui")).get("export")
    versions = {"NCCL": job.get("nccl_version")}
    versions |= {library: header.get(key) for key, library in _VERSIONS.items()}
    return Metadata(
        rank=int(rank) if rank.isdecimal() and len(rank) < 10 else None,
        world_size=world_size if world_size and world_size <= MOST_RANKS else None,
        backend=text_of(job.get("backend")),
        process_groups=tuple(map(_process_group, _objects(job.get("pg_config")))),
        devices=tuple(map(_device, _objects(header.get("deviceProperties")))),
        base_ns=(natural(base) or 0) if isinstance(base, int) else 0,
        options={option: bool(header.get(option)) for option in _OPTIONS},
        versions={library: text for library, v in versions.items() if (text := text_of(v))},
        compiled_frames={
            text_of(frame) or "": text_of(source) or ""
            for frame, source in _object(header.get("compiled_frames")).items()
            if isinstance(source, str)
        },
        host=text_of(host) if isinstance(host, str) else None,
        export=text_of(export) if isinstance(export, str) else None,
        schema=text_of(header.get("schemaVersion")),
    )


def text_of(value: object) -> str | None:
    """A value as text that can be stored, which a lone surrogate cannot."""
    return None if value is None else str(value).encode(errors="replace").decode()


def ranks_in(listed: object) -> tuple[int, ...] | None:
    """The members of a process group, from a list or from the text of one."""
    if not isinstance(listed, list | str):
        return None
    return tuple(map(int, re.findall(r"[0-9]{1,18}", re.sub(r"\.0\b", "", str(listed)))))


def _process_group(group: dict[str, Any]) -> ProcessGroup:
    return ProcessGroup(
        name=text_of(group.get("pg_name")) or "",
        description=text_of(group.get("pg_desc")),
        backends=text_of(group.get("backend_config")),
        size=natural(group.get("pg_size")),
        ranks=ranks_in(group.get("ranks")),
    )


def _device(device: dict[str, Any]) -> Device:
    return Device(
        id=natural(device.get("id")),
        name=text_of(device.get("name")) or "",
        memory_bytes=natural(device.get("totalGlobalMem")),
        compute_major=natural(device.get("computeMajor")),
        compute_minor=natural(device.get("computeMinor")),
        processors=natural(device.get("numSms")),
    )


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _objects(value: object) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
