"""Calls that make the host wait for the GPU."""

from collections.abc import Iterator

import numpy as np

from et_engine.analysis.findings.case import Case, Costs
from et_engine.analysis.findings.change import Change, Chooser
from et_engine.analysis.findings.finding import Finding
from et_engine.arrays.forest import nearest
from et_engine.arrays.types import NONE, Ints
from et_engine.base.units import duration
from et_engine.base.words import counted
from et_engine.model.schema import CALLS, DEVICE_WORK, Kind
from et_engine.model.selection import of_kinds

_SUGGESTIONS = {
    ("item", "is_nonzero", "_local_scalar_dense", "equal", "allclose"): (
        "Keep the value on the GPU: accumulate it in a tensor and read it every N steps, and "
        "replace `if tensor:` with torch.where."
    ),
    ("to", "_to_copy", "copy_"): (
        "Copy with non_blocking=True to or from pinned memory, and read the result later. Make "
        "small tensors on the GPU rather than moving them there."
    ),
    ("nonzero", "index", "index_put_", "masked_select", "_unique2", "repeat_interleave"): (
        "The size of its result depends on the data, so the host has to wait for it. Use a "
        "fixed-size form, such as torch.where with a mask."
    ),
}
_OTHERWISE = "Remove the wait, or do it once in N steps. To order two streams, use wait_stream."


def blocking_syncs(case: Case) -> Iterator[Finding]:
    """The cost is the host's time on the path after a wait, which it could have spent ahead.

    The GPU work that the host waited for has to run anyway, so that is no part of it.
    """
    if not len(case.running.ids):
        return
    waits, freed = _waits(case)
    cost = _lost_lead(case, waits, freed)
    if not case.matters(cost):
        return
    callers = Costs(_callers(case, waits.ids), waits.ns)
    chief = case.costliest_name(callers)
    name = case.label(chief.worst)
    evidence = (
        f"The host is blocked for {duration(waits.total)} in {counted(len(waits.ids), 'wait')}"
    )
    if len(chief.ids) < len(waits.ids):
        rest = callers.only(case.col.name[callers.ids] != case.col.name[chief.worst])
        other = case.costliest_name(rest)
        evidence += f": {duration(chief.total)} in {name}"
        evidence += f", {duration(other.total)} in {case.label(other.worst)}"
    op = name.removeprefix("aten::")
    yield Finding(
        "blocking_sync",
        f"{name} makes the host wait for the GPU",
        cost,
        chief.worst,
        f"{evidence}. The queue runs dry, so the {duration(cost)} of host work that follows "
        "is not hidden behind the GPU's.",
        next((text for ops, text in _SUGGESTIONS.items() if op in ops), _OTHERWISE),
        Change("the host never waits for the GPU", waits=_all_like(case, waits.ids)),
    )


def _all_like(case: Case, calls: Ints) -> Chooser:
    """With one wait gone, the next would block, even if it did not in the trace."""
    is_alike, last, col = case.named_like(calls), _last_work(case), case.col
    return lambda ids: (is_alike(ids) | (col.kind[ids] == Kind.SYNC)) & (col.start[ids] <= last)


def _waits(case: Case) -> tuple[Costs, Ints]:
    """The calls in which the path returns to the host, how long each was blocked, and till when."""
    col = case.col
    calls, until = case.path.blocking_calls()
    rows = np.flatnonzero(np.isin(calls, of_kinds(case.trace, case.scope, CALLS)))
    rows = rows[np.argsort(until[rows], kind="stable")]
    calls, freed = calls[rows], (case.on_device - case.unknown).ends
    at = np.searchsorted(until[rows], freed)
    calls, freed = calls[at[at < len(calls)]], freed[at < len(calls)]
    # A call's own copy, or its op's, would take that long without any wait.
    parents = col.parent[calls]
    own = col.device[np.where(col.kind[parents] == Kind.OP, parents, calls)]
    blocked = freed - case.began(calls) - own
    # The wait that ends a profile holds nothing up.
    counts = (blocked > 0) & (freed <= _last_work(case))
    return Costs(calls, blocked).only(counts), freed[counts]


def _last_work(case: Case) -> int:
    streams = case.trace.tracks.filter(is_stream=True)
    return max(_last_on(case, track) for track in streams["track"])


def _last_on(case: Case, track: int) -> int:
    """When the last kernel or copy on a stream starts, in the whole trace."""
    ids = case.trace.stream_events(track)
    work = (node for node in ids[::-1] if case.trace.kind_of(node) in DEVICE_WORK)
    return next((int(case.col.start[node]) for node in work), NONE)


def _lost_lead(case: Case, waits: Costs, freed: Ints) -> int:
    """Without the waits the host would be ahead by as long, and could use that lead up."""
    if not len(freed):
        return 0
    starts, ends = np.append(case.start, freed), np.append(freed, case.end)
    before, *_ = on_host = ends - starts - case.off_host.during(starts, ends)
    if case.scope.step is not None:  # The next step is taken to begin as this one did.
        on_host[-1] += before
    used = np.cumsum(on_host[1:])
    return int(used[-1] + min(0, (np.cumsum(waits.ns) - used).min()))


def _callers(case: Case, calls: Ints) -> Ints:
    """For each call, the outermost op of the unbroken chain of `aten::` ops above it."""
    col = case.col
    ops = nearest(col.parent, col.kind == Kind.OP, calls)
    found = np.where(case.is_named(ops, "^aten::") & (ops != NONE), ops, calls)
    while (climbs := case.is_named(col.parent[found], "^aten::")).any():
        found = np.where(climbs, col.parent[found], found)
    return found
