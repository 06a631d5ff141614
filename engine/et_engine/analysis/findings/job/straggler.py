"""The rank that keeps the others waiting, and what it does meanwhile."""

from collections.abc import Iterator, Sequence

import polars as pl

from et_engine.analysis.findings.case import LEAST_SHARE, UNNUMBERED, place_name
from et_engine.analysis.findings.causes import Causes
from et_engine.analysis.findings.change import Change
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.findings.gains import Placed
from et_engine.analysis.ranks.cause import held_up_by
from et_engine.analysis.ranks.overview import Ranks
from et_engine.analysis.ranks.straggler import Straggler
from et_engine.analysis.ranks.survey import survey, what_held_up
from et_engine.analysis.source.origins import origins
from et_engine.base.units import duration
from et_engine.job.job import Job
from et_engine.model.schema import DEVICE_WORK, HOST, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

_EXPLAINS = 0.25  # Of the lateness, for one name to be given as its cause.
_USUAL = "other data, work that only that rank does, or its machine."
_ALL_OVER = "It is slow all over, so check its machine: the CPU's share, the clocks, the heat."
_OTHERWISE = "Even out the work between ranks, or check that rank's machine."


def straggler(job: Job, scope: Scope, cases: Sequence[Causes], is_tied: bool) -> Iterator[Placed]:
    """`cases` are the parts of the job's path, or else the one rank that `scope` names.

    The cost is the lateness, as far as the path has it: in that rank, or as waiting in another.
    Its gain is known only where a graph ties the ranks together.
    """
    ranks = survey(job, scope.phase).at_step(scope.step)
    if (late := ranks.straggler) is None:
        return
    steps = max(1, len(ranks.steps))
    held = sum(case.length for case in cases if case.trace.rank == late.rank)
    if scope.rank not in (None, late.rank):
        held = cases[0].exposed_comm.total + cases[0].exposed_host_comm.total
    cost = min(held, late.late_ns * steps)
    if cost < max(1, LEAST_SHARE * sum(case.length for case in cases)):
        return
    trace = job.trace(late.rank)
    node, cause, suggestion = _cause(job, ranks, late, trace)
    change = Change(f"rank {late.rank} works at the others' pace", like_median=True)
    finding = Finding(
        "straggler",
        f"{'This rank' if late.rank == scope.rank else f'Rank {late.rank}'} keeps the others "
        "waiting",
        cost,
        node,
        f"It comes to the collectives {duration(late.late_ns)} after the median rank"
        f"{' in each step' if steps > 1 else ''}. {cause}",
        f"{suggestion} `et-tui ranks` lists what it does that the others do not.",
        change if is_tied else None,
    )
    yield Placed.in_rank(trace, finding)


def _cause(job: Job, ranks: Ranks, late: Straggler, trace: RankTrace) -> tuple[int, str, str]:
    """The worst instance of what it spends most extra time in, that in words, and advice."""
    extra = what_held_up(job, ranks, late.rank)
    kinds = extra.group_by(UNNUMBERED).agg(pl.sum("extra_ns"), names="name")
    for _, ns, names in kinds.sort("extra_ns", "name", descending=True).head(1).rows():
        if (node := _worst(trace, late.step, names)) is None:
            break
        cause = f"It spends {duration(ns)} more than the others in {place_name(trace, node)}"
        if ns >= _EXPLAINS * late.late_ns:
            line = origins(trace, [node])["line"].item()
            return node, f"{cause}.", f"Find why {line or 'that'} takes longer there: {_USUAL}"
        if extra["extra_ns"].sum() >= _EXPLAINS * late.late_ns:
            return node, f"{cause}, and the rest is spread over other work.", _ALL_OVER
    node = held_up_by(trace, late.node - trace.place.first_id, late.late_ns)
    return (
        node,
        f"When it is latest, it is in {place_name(trace, node)}.",
        _OTHERWISE,
    )


def _worst(trace: RankTrace, step: int | None, names: list[str]) -> int | None:
    """Of the events with these names in a step, the one with the most time of its own."""
    col, ids = trace.col, Scope(step=step).ids(trace)
    ids = ids[among(col.kind[ids], HOST | DEVICE_WORK)]
    is_named = trace.name_series.is_in(names).to_numpy()
    # Steps are one place, under many names.
    ids = ids[is_named[col.name[ids]] if is_named.any() else col.kind[ids] == Kind.STEP]
    return int(ids[col.self_time[ids].argmax()]) if len(ids) else None
