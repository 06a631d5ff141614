"""The op and the line behind one part of a verdict."""

from typing import NamedTuple

import numpy as np

from et_engine.analysis.findings.case import Costs, place_name
from et_engine.analysis.findings.causes import Causes
from et_engine.analysis.source.origins import origins
from et_engine.model.schema import CALLS, DEVICE_WORK, HOST, Kind


class Culprit(NamedTuple):
    node: int
    name: str
    line: str | None
    ns: int
    """The path's time in all the events of its name."""


def culprit(case: Causes, part: str) -> Culprit | None:
    """The name with the most time in a part of the path, at its worst instance."""
    costs = _costs(case, part)
    costs = costs.only(costs.ns > 0)
    if not len(costs.ids):
        return None
    chief = case.costliest_name(costs)
    steps = costs.only(case.col.kind[costs.ids] == Kind.STEP)  # One place, under many names.
    chief = steps if steps.total > chief.total else chief
    node = case.worst_in_scope(chief)
    if case.trace.kind_of(node) in CALLS | DEVICE_WORK and part != "communication":
        node = case.caller(node)
    line = origins(case.trace, [node])["line"].item()
    return Culprit(node, place_name(case.trace, node), line, chief.total)


def _costs(case: Causes, part: str) -> Costs:
    if part == "communication":
        return Costs(*map(np.append, case.exposed_comm, case.exposed_host_comm))
    if part == "input":
        if 2 * case.users_loading.total > case.loading.total:
            return case.users_loading
        return Costs(*map(np.append, case.loading, case.uploading))
    if part == "compute" and case.on_gpu:
        return case.running.only(case.col.kind[case.running.ids] != Kind.COMM)
    if part == "compute":
        return case.unclaimed(case.own_time({Kind.OP, Kind.OTHER}))
    if 2 * case.compiling.total > case.host_ns:
        return case.compiling
    return case.unclaimed(case.own_time(HOST if case.on_gpu else HOST - {Kind.OP, Kind.OTHER}))
