"""Only a format's own package, and the writers of that format, may name its keys."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[3]
MAY_NAME_THEM = [ROOT / "engine/et_engine" / name for name in ("formats", "writers")]
KINETO_KEYS = {
    *("traceEvents", "distributedInfo", "deviceProperties", "baseTimeNanoseconds", "host_name"),
    *("pg_config", "nccl_version", "cuda_runtime_version", "numSms", "computeMajor"),
    *("totalGlobalMem", "Input Dims", "Input dims", "Input type", "Input Strides"),
    *("Concrete Inputs", "External id", "Record function id", "Sequence number", "Fwd thread id"),
    *("Collective name", "Process Group Name", "Process Group Ranks", "Group size", "Seq"),
    *("In msg nelems", "Out msg nelems", "Src Rank", "Dst Rank", "Global rank start"),
    *("Device Type", "Device Id", "Addr", "Total Allocated", "Total Reserved"),
    *("registers per thread", "shared memory", "est. achieved occupancy %", "wait_on_stream"),
}


def keys_in(path):
    nodes = ast.walk(ast.parse(path.read_text()))
    return KINETO_KEYS & {node.value for node in nodes if isinstance(node, ast.Constant)}


def test_kinetos_keys_are_named_only_by_its_readers_and_the_writers():
    paths = [
        path for name in ("engine/et_engine", "et_tui") for path in (ROOT / name).rglob("*.py")
    ]
    found = {path: keys for path in paths if (keys := keys_in(path))}
    inside = {path for path in found if any(map(path.is_relative_to, MAY_NAME_THEM))}
    assert set().union(*(found[path] for path in inside)) == KINETO_KEYS
    assert {path: keys for path, keys in found.items() if path not in inside} == {}
