"""What an export keeps of a trace's header, and the mark that it adds.

A header can hold host names, user names, paths, logs and environment variables, under any key
that a site or a user chose. So only the keys listed here are written, unless all are asked for.
"""

from collections.abc import Callable
from typing import Any, Literal

MARK = "et_tui"
DEVICES = "deviceProperties"
ExportKind = Literal["overlay", "slice", "et_plus", "chakra", "replay_profile"]

_SHAREABLE = (
    *("schemaVersion", "displayTimeUnit", DEVICES),
    *("record_shapes", "with_stack", "with_modules", "with_flops", "profile_memory"),
    *("cupti_version", "cuda_runtime_version", "cuda_driver_version"),
    *("roctracer_version", "hip_runtime_version", "hip_driver_version"),
    *("schema", "version", "pid", "time", "start_ts", "finish_ts"),
)
_DISTRIBUTED = ("backend", "rank", "world_size", "pg_count", "pg_config", "nccl_version")
_GROUP = ("pg_name", "pg_desc", "pg_id", "backend_config", "pg_size", "ranks")


def exported(header: dict[str, Any], keep_all: bool = False) -> dict[str, Any]:
    """The keys that describe the recording and not the machine, or with `keep_all` every key."""
    if keep_all:
        return dict(header)
    kept = {key: value for key, value in header.items() if key in _SHAREABLE}
    if isinstance(info := header.get("distributedInfo"), dict):
        kept["distributedInfo"] = {key: info[key] for key in info if key in _DISTRIBUTED}
        if isinstance(groups := info.get("pg_config"), list):
            kept["distributedInfo"]["pg_config"] = _objects(groups, lambda key, _: key in _GROUP)
    if isinstance(devices := header.get(DEVICES), list):
        kept[DEVICES] = _objects(
            devices, lambda key, value: key == "name" or isinstance(value, int | float)
        )
    return kept


def marked(header: dict[str, Any], kind: ExportKind) -> dict[str, Any]:
    """`header`, led by the key that tells an export from a recording."""
    return {MARK: {"export": kind}} | {key: header[key] for key in header if key != MARK}


def export_of(header: dict[str, Any]) -> object:
    """The kind that `marked` wrote, or None."""
    return mark.get("export") if isinstance(mark := header.get(MARK), dict) else None


def _objects(items: list[Any], keep: Callable[[str, Any], bool]) -> list[dict[str, Any]]:
    objects = (item for item in items if isinstance(item, dict))
    return [{key: value for key, value in each.items() if keep(key, value)} for each in objects]
