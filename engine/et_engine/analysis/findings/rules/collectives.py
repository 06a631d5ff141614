"""Communication that nothing hides."""

from collections.abc import Iterator

from et_engine.analysis.findings.causes import Causes
from et_engine.analysis.findings.finding import Finding
from et_engine.base.units import duration, share
from et_engine.base.words import counted

_PEERS = (
    "A collective includes the wait for its slowest rank, so first run `et-tui ranks` on all "
    "ranks' traces."
)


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
        f"{_PEERS} If none lags, overlap it with compute (async_op=True, bucket sizes, "
        "prefetching) or send less (bf16, no_sync while accumulating).",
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
        f"No op runs while it does: {counted(len(waits.ids), 'wait')}, the longest "
        f"{duration(int(waits.ns.max()))}.",
        f"{_PEERS} If none lags, send less or less often (no_sync while accumulating).",
    )
