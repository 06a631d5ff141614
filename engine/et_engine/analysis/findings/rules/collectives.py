"""Communication that nothing hides."""

from collections.abc import Iterator

from et_engine.analysis.findings.causes import Causes
from et_engine.analysis.findings.finding import Finding, counted
from et_engine.schema import Kind
from et_engine.units import duration, share

_PEERS = (
    "A collective includes the wait for its slowest rank, so first run `et-tui ranks` on all "
    "ranks' traces."
)


def exposed_collectives(case: Causes) -> Iterator[Finding]:
    exposed = case.exposed_comm
    if not case.matters(exposed.total):
        return
    comm = case.work.of_kinds({Kind.COMM}).coverage()
    hidden = (comm & case.computing).length / comm.length
    chief = case.costliest_name(exposed)
    yield Finding(
        "exposed_collective",
        "Collectives run with no compute beside them",
        exposed.total,
        case.worst_in_scope(chief),
        f"{counted(int((exposed.ns > 0).sum()), 'collective')} on the path, with "
        f"{duration(chief.total)} in {case.label(chief.worst)}. "
        f"Compute hides {share(hidden)} of all communication.",
        f"{_PEERS} If none lags, overlap it with compute (async_op=True, bucket sizes, "
        "prefetching) or send less (bf16, no_sync while accumulating).",
    )


def straggler(case: Causes) -> Iterator[Finding]:
    """For another rank the cost is this one's waiting, as far as the lateness explains it."""
    trace, scope = case.trace, case.scope
    if len(trace.ranks) < 2 or scope.node is not None or scope.annotation is not None:
        return
    from et_engine.analysis.ranks import cause
    from et_engine.analysis.ranks.overview import of_trace

    ranks = of_trace(trace, scope.step)
    if (late := ranks.straggler) is None:
        return
    steps = max(1, len(ranks.steps))
    is_own = late.rank == scope.rank
    most = case.length if is_own else case.exposed_comm.total + case.exposed_host_comm.total
    if case.matters(cost := min(most, late.late_ns * steps)):
        node = cause.held_up_by(trace, late.node, late.late_ns)
        yield Finding(
            "straggler",
            f"{'This rank' if is_own else f'Rank {late.rank}'} keeps the others waiting",
            cost,
            node,
            f"It comes to the collectives {duration(late.late_ns)} after the median rank"
            f"{' in each step' * (steps > 1)}. Before the worst, it is in {case.label(node)}.",
            "Even out the work between ranks, or check that rank's machine. `et-tui ranks` lists "
            "what it does that the others do not.",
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
