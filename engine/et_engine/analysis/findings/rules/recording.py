"""What the profiler lost, and what it cost."""

from collections.abc import Iterator

import numpy as np

from et_engine.analysis.findings.case import Case, Costs, longest
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.gpu.missing import missing_records
from et_engine.base.units import duration
from et_engine.base.words import counted

RECORD_AGAIN = (
    "Record fewer steps, call torch.cuda.synchronize() before the profiler stops, and let it "
    "finish writing."
)


def lost_records(case: Case) -> Iterator[Finding]:
    """The cost is the time that cannot be judged."""
    if not case.matters(case.missing.length):
        return
    missing, since = missing_records(case.trace), int(case.missing.starts[0])
    launches = missing.launches[case.col.start[missing.launches] >= case.start]
    first = case.path.segment_from(since - 1, 1) or case.path.segment_from(since + 1, -1)
    yield Finding(
        "missing_records",
        "The trace lacks some of the GPU's work",
        case.missing.length,
        int(launches[0]) if len(launches) else first["node"] if first else 0,
        f"In this rank {missing.cause}. What the GPU did is unknown for "
        f"{duration(case.missing.length)}, first at {duration(since - case.start)}. That time "
        "counts toward no verdict and no other finding.",
        RECORD_AGAIN,
    )


def profiler_stalls(case: Case) -> Iterator[Finding]:
    if not case.matters(case.stalled.length):
        return
    ids = case.stalls
    stalls = Costs(ids, case.stalled.during(case.began(ids), case.ended(ids)))
    count = int(np.count_nonzero(stalls.ns))
    yield Finding(
        "profiler_overhead",
        "The profiler itself holds the run up",
        case.stalled.length,
        stalls.worst,
        f"The path has {counted(count, 'stall')}{longest(count, stalls.ns.max())} in "
        f"{case.label(stalls.worst)}.",
        "A run with no profiler does not pay this. Read the times from a step with no stall.",
    )
