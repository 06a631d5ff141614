"""The check that device work can be traced back to the host."""

import numpy as np

from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.model.schema import CALLS, DEVICE_WORK, GPU_WORK, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.selection import where
from et_engine.model.trace import RankTrace
from et_engine.validation.ledger import Check, Ledger

UNLINKED = "A kernel or copy is unlinked: the call that launched it is not in the file"
QUEUED = "A kernel or copy was launched before recording began, and so has no op"
UNTIED = "An MTIA event or a CUPTI range names no launch, as is usual for those"


def check_kernels(trace: RankTrace, scope: Scope, ledger: Ledger, within: str) -> None:
    """A Chakra file need not tie device work to ops at all."""
    if trace.kind == "chakra":
        return
    col, rows = trace.col, scope.rows(trace)
    work = where(rows, among(col.kind[rows], DEVICE_WORK))
    ledger.seen[Check.KERNELS] += len(work)
    loose = work[col.kind[col.parent[work]] == Kind.STREAM]
    if not len(loose):
        return
    loose = loose[np.argsort(col.start[loose], kind="stable")]
    on_gpu = among(col.kind[loose], GPU_WORK)
    was_queued = on_gpu & _queued_earlier(trace, loose)
    for text, which in {
        UNLINKED: on_gpu & ~was_queued,
        QUEUED: was_queued,
        UNTIED: ~on_gpu,
    }.items():
        ids = loose[which]
        if len(ids):
            example = f"at id {trace.place.first_id + ids[0]}, {trace.name(ids[0])[:60]!r}{within}"
            ledger.count(Check.KERNELS, text, example, len(ids), fails=text == UNLINKED)


def _queued_earlier(trace: RankTrace, loose: Ints) -> Mask:
    """Which have a lower correlation id than any call, and ran ahead of their stream's launches."""
    col = trace.col
    calls = col.correlation[among(col.kind, CALLS)]
    first_call = calls[calls != NONE].min() if (calls != NONE).any() else NONE
    launched = np.flatnonzero(among(col.kind, DEVICE_WORK))
    launched = launched[col.kind[col.parent[launched]] != Kind.STREAM]
    first_start = np.full(len(trace.tracks), np.iinfo(np.int64).max)
    np.minimum.at(first_start, col.track[launched], col.start[launched])
    is_older = (col.correlation[loose] != NONE) & (col.correlation[loose] < first_call)
    queued: Mask = is_older & (col.start[loose] <= first_start[col.track[loose]])
    return queued
