"""Communication that nothing hides."""

import re
from collections.abc import Iterator

import numpy as np

from et_engine.analysis.findings.case import longest
from et_engine.analysis.findings.causes import Causes
from et_engine.analysis.findings.change import HALF, Change, Chooser
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.source import autograd
from et_engine.base.units import duration, share
from et_engine.base.words import counted
from et_engine.model import side_tables
from et_engine.model.schema import Kind

_TO_PEERS = re.compile(r"(?i)send|recv|all_?to_?all|dispatch|combine")
_ALL_REDUCE = re.compile(r"(?i)all_?reduce")
_DDP = r"DistributedDataParallel"
_REDUCES = re.compile(r"(?i)all_?reduce|reduce_?scatter")


def exposed_collectives(case: Causes) -> Iterator[Finding]:
    exposed = case.exposed_comm
    if not case.matters(exposed.total):
        return
    chief = case.costliest_name(exposed)
    yield Finding(
        "exposed_collective",
        "Collectives run with no compute beside them",
        exposed.total,
        case.worst_in_scope(chief),
        f"{counted(int((exposed.ns > 0).sum()), 'collective')} on the path, with "
        f"{duration(chief.total)} in {case.label(chief.worst)}. "
        f"Compute hides {share(case.gpus.overlap)} of all communication.",
        _suggestion(case, chief.worst),
        _halved(case, lambda ids: case.col.kind[ids] == Kind.COMM),
    )


def host_collectives(case: Causes) -> Iterator[Finding]:
    waits = case.exposed_host_comm
    if not case.matters(waits.total):
        return
    chief = case.costliest_name(waits)
    yield Finding(
        "exposed_collective",
        f"The loop waits for {case.label(chief.worst)}",
        waits.total,
        chief.worst,
        f"No op runs while it does: {counted(len(waits.ids), 'wait')}"
        f"{longest(len(waits.ids), waits.ns.max())}.",
        _suggestion(case, chief.worst),
        _halved(
            case,
            lambda ids: (
                case.is_within(ids, case.on_workers.ids) | np.isin(ids, case.inline_comm.ids)
            ),
        ),
    )


def _halved(case: Causes, events: Chooser) -> Change:
    """In a job's graph, only what is left once the last rank has come can change."""
    text = "the transfers" if case.knows_waits else "the collectives"
    return Change(f"{text} take half as long", HALF, events, transfers=True)


def _suggestion(case: Causes, node: int) -> str:
    """Gradients can be held back or narrowed; what one stage sends to the next cannot."""
    record = side_tables.collective_records(case.trace, [node])[0]
    name = record.name or case.trace.name(node)
    remedy = "overlap it with compute (async_op=True, prefetching)"
    if _TO_PEERS.search(name):
        remedy = "even out what each rank has to do before it, or overlap it with compute"
        if case.knows_waits:
            remedy = "send less, or overlap it with compute"
    elif _ALL_REDUCE.search(name) and len(case.find(_DDP)):  # It overlaps what it can already.
        remedy = "tune DDP's bucket_cap_mb, or use no_sync while accumulating"
    elif _REDUCES.search(name) and len(autograd.backward_spans(case.trace)):
        remedy += ", or use no_sync while accumulating"
    if record.dtype in ("Float", "Double"):
        remedy += "; bf16 would halve what is sent"
    if case.knows_waits:
        return f"This is transfer, after the last rank has come, so {remedy}."
    where = "" if case.trace.place.job_size > 1 else " on all ranks' traces"
    return (
        "A collective includes the wait for its slowest rank, so first run `et-tui ranks`"
        f"{where}. If none lags, {remedy}."
    )
