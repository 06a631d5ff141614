"""The process groups of a rank, in the form of PyTorch's `process_group:init` node."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from et_engine.analysis.ranks.collectives import Collective
from et_engine.model.trace import RankTrace
from et_engine.writers.workload.cast import GROUPS_NODE

Group = dict[str, Any]
_KEYS = ("pg_name", "pg_desc", "backend_config", "ranks", "group_size", "group_count")


def process_groups(trace: RankTrace, collectives: Iterable[Collective]) -> dict[str, Group]:
    """By name. Each has `pg_name` and `ranks`, where an empty list stands for all ranks."""
    info = trace.header().get("distributedInfo")
    listed = [*_declared(trace), *_as_list(isinstance(info, dict) and info.get("pg_config"))]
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
