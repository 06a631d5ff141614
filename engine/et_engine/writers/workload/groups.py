"""The process groups of a rank, in the form of PyTorch's `process_group:init` node."""

import json
import re
import zlib
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from et_engine.analysis.ranks.collectives import Collective, collective_ids, describe
from et_engine.base.errors import TraceError
from et_engine.job.across import across
from et_engine.job.job import Job
from et_engine.model.metadata import ProcessGroup
from et_engine.model.scope import WHOLE, Scope
from et_engine.model.trace import RankTrace
from et_engine.writers.workload.cast import GROUPS_NODE

Group = dict[str, Any]
_KEYS = ("pg_name", "pg_desc", "backend_config", "ranks", "group_size", "group_count")
_HIGHEST_ID = 2146
"""ASTRA-sim adds 1 to a group's id and multiplies it by a million, in a 32-bit int."""


def process_groups(trace: RankTrace, collectives: Iterable[Collective]) -> dict[str, Group]:
    """By name. Each has `pg_name` and `ranks`, where an empty list stands for all ranks."""
    listed = [*_declared(trace), *map(_listed, trace.metadata.process_groups)]
    listed += [
        {"pg_name": name, "ranks": [int(each) for each in members.split(",")]}
        for name, members in sorted({(c.group or "", c.members or "") for c in collectives})
        if name and members and not members.endswith("...")
    ]
    groups: dict[str, Group] = {}
    for group in listed:
        if isinstance(group, dict) and "pg_name" in group and isinstance(group.get("ranks"), list):
            name = str(group["pg_name"])
            kept = {key: group[key] for key in _KEYS if key in group}
            groups.setdefault(name, kept | {"pg_name": name})
    return groups


def group_id(job: Job, name: str) -> str:
    """A number that a simulator can hold, which is this group's alone on every rank of the job."""
    if _is_small(name):
        return name

    def numbered() -> dict[str, str]:
        return number_groups({each for _, names in across(job, WHOLE, _names) for each in names})

    return job.cached("group ids", numbered).get(name) or number_groups([name])[name]


def number_groups(names: Collection[str]) -> dict[str, str]:
    """Small numbers stay. The rest are hashed, so that ranks converted apart mostly agree too."""
    ids = {name: name for name in names if _is_small(name)}
    if len(set(names) - {"0"}) > _HIGHEST_ID:
        raise TraceError(
            f"The job has {len(names):,} process groups, and ASTRA-sim can number {_HIGHEST_ID:,}.",
            "Convert fewer ranks.",
        )
    taken = set(ids)
    for name in sorted(set(names) - taken):
        number = zlib.crc32(name.encode()) % _HIGHEST_ID + 1  # Never 0, which means all ranks.
        while str(number) in taken:
            number = number % _HIGHEST_ID + 1
        ids[name] = str(number)
        taken.add(str(number))
    return ids


def _is_small(name: str) -> bool:
    return bool(re.fullmatch("0|[1-9][0-9]{0,3}", name)) and int(name) <= _HIGHEST_ID


def _names(trace: RankTrace, scope: Scope) -> list[str]:
    return list(process_groups(trace, describe(trace, collective_ids(trace, scope))))


def _listed(group: ProcessGroup) -> Group:
    facts = {
        "pg_name": group.name,
        "pg_desc": group.description,
        "backend_config": group.backends,
        "ranks": None if group.ranks is None else list(group.ranks),
    }
    return {key: value for key, value in facts.items() if value is not None}


def _declared(trace: RankTrace) -> list[Any]:
    """The node often has no Kineto event, and so is only in the ET itself."""
    for source in (trace, *trace.execution_traces()):
        if GROUPS_NODE in source.names:
            ids = np.flatnonzero(source.col.name == source.names.index(GROUPS_NODE))
            for node in source.et_nodes(ids[-1:]):
                try:
                    return _as_list(json.loads(node.inputs[0].value if node else ""))
                except (IndexError, TypeError, ValueError, RecursionError):
                    continue
    return []


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []
