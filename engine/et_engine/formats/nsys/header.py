"""The few facts about a capture as a whole that are kept.

The keys are those of a Chrome trace, so that an export keeps the devices and the clock.
"""

from typing import Any

from et_engine.formats.nsys.database import Database

_STATED = ("EXPORT_PRODUCT_VERSION", "EXPORT_SCHEMA_VERSION", "EXPORT_PARAM_TIME_NORMALIZE")
_OF_A_GPU = {
    "name": "name",
    "totalMemory": "totalGlobalMem",
    "computeMajor": "computeMajor",
    "computeMinor": "computeMinor",
    "smCount": "numSms",
}


def read_header(database: Database) -> dict[str, Any]:
    stated: dict[str, str] = {}
    for table in ("EXPORT_META_DATA", "META_DATA_EXPORT"):
        if database.has(table, "name", "value"):
            rows = database.rows(table, "name", "value", where=f"name IN {_STATED}")
            stated |= {name: str(value) for name, value in rows}
    exporter, schema, counts_from_epoch = map(stated.get, _STATED)
    began = database.rows("TARGET_INFO_SESSION_START_TIME", "utcEpochNs")
    return {
        "exporter": exporter,
        "schema": schema,
        "baseTimeNanoseconds": began[0][0] if began and counts_from_epoch != "true" else 0,
        "deviceProperties": _devices(database),
    }


def _devices(database: Database) -> list[dict[str, Any]]:
    """By CUDA's numbers, which kernels carry. Other vendors' adapters have no multiprocessors."""
    numbers = database.rows("TARGET_INFO_CUDA_DEVICE", "gpuId", "cudaId")
    numbers_of: dict[object, set[object]] = {}
    for gpu, number in numbers:
        numbers_of.setdefault(gpu, set()).add(number)
    devices = []
    for gpu, default, *facts in database.rows("TARGET_INFO_GPU", "id", "cuDevice", *_OF_A_GPU):
        device = dict(zip(_OF_A_GPU.values(), facts, strict=True))
        if device["numSms"] != 0:
            own = numbers_of.pop(gpu, {None if numbers else default})
            devices += [{"id": number, **device} for number in sorted(own, key=str)]
    return devices
