"""The graph of a job, or of the ranks that decide its pace, to try fixes on."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

import polars as pl

from et_engine.analysis.critical_path.across import job_path
from et_engine.analysis.critical_path.job.joining import join
from et_engine.analysis.critical_path.job.meetings import meetings_of
from et_engine.analysis.critical_path.job.path import JobPath
from et_engine.analysis.critical_path.job.reduced import outline
from et_engine.analysis.critical_path.job.silences import in_words
from et_engine.analysis.critical_path.traced import TracedPath
from et_engine.analysis.findings.effect import RankEdges
from et_engine.analysis.findings.gains import LARGEST_STEP, Graphs, Placed
from et_engine.analysis.findings.model import Model, rank_model
from et_engine.analysis.ranks.collectives.kinds import PAIRED
from et_engine.analysis.ranks.pipeline import tied
from et_engine.analysis.ranks.survey import survey
from et_engine.job.job import Job
from et_engine.model.scope import Scope

MOST_RANKS = 8
"""In a graph, unless the findings or a pipeline's stages need more."""
_MOST_HEARD = 32
"""In a larger job, only the graph's ranks are searched for waits that left no event."""


def job_graphs(job: Job, scope: Scope, path: JobPath, found: Sequence[Placed]) -> Graphs:
    """`path` is that of `scope`."""
    needed = list(dict.fromkeys(each.trace.rank for each in found if each.fix))
    ranks, note = _deciding(job, scope, path, needed), ""
    if len(ranks) < len(path.ranks):
        note = (
            f"The gains are worked out on {len(ranks):,} of the {len(path.ranks):,} ranks: those "
            "that are named, and those that wait least."
        )
    if waits := path.graphs.unseen_waits(path.ranks if len(path.ranks) <= _MOST_HEARD else ranks):
        note = f"{note} {in_words(waits)} If so, the gains are greater than given.".strip()

    def of_step(step: int | None) -> Model:
        own = path if step is None else job_path(job, Scope(step=step))
        if isinstance(own, JobPath) and (held := [rank for rank in ranks if rank in own.ranks]):
            return _model(job, own, held, step is not None or scope.step is not None)
        trace = job.trace(own.ranks[0])  # No other rank has that step.
        return rank_model(trace, TracedPath(trace, Scope(step=step)), True)

    return Graphs(of_step, sum(len(job.files[rank].ids) for rank in ranks), note)


def _deciding(job: Job, scope: Scope, path: JobPath, needed: Sequence[int]) -> list[int]:
    """A rank that waits least is the next to hold the job up, once another is mended."""
    files = job.files[path.ranks[0]]
    step_nodes = len(files.ids) // max(1, len(files.steps))
    room = min(MOST_RANKS, max(2, LARGEST_STEP // max(1, step_nodes)))
    rows = (
        survey(job, scope.phase).at_step(scope.step).rows.filter(pl.col("rank").is_in(path.ranks))
    )
    by_waiting = rows.sort("wait_ns", "rank", nulls_last=True)["rank"].to_list()
    # A stage cannot be left out of its pipeline, since the next one waits for it alone.
    messages = meetings_of(job, path.ranks).calls.filter(pl.col("kind").is_in(PAIRED))
    chains = tied(messages.group_by("match").agg("rank")["rank"].unique().to_list())
    chain_of = {rank: chain for chain in chains for rank in chain}
    chosen = {each for rank in needed for each in chain_of.get(rank, [rank])}
    room = max(room, len(chosen) + 1)
    for rank in (*by_waiting, *path.ranks):
        if len(chosen) < room:
            chosen.update(chain_of.get(rank, [rank]))
    return sorted(chosen.intersection(path.ranks))


def _model(job: Job, path: JobPath, ranks: list[int], repeats: bool) -> Model:
    graphs, edges = dict(zip(ranks, path.graphs.of(ranks), strict=True)), {}
    overstaying = meetings_of(job, path.ranks).calls.filter("overstays")["node"].implode()
    for rank, (graph, _, _) in graphs.items():
        trace = job.trace(rank)
        nodes = graph.events["node"].to_numpy() - trace.place.first_id
        # The partner was long done, so the thread was at something that left no event.
        is_idle = graph.events["node"].is_in(overstaying).gather(graph.shares["event"])
        graph = replace(graph, shares=graph.shares.filter(~is_idle))
        pace = cache(partial(path.graphs.pace_of, rank))
        edges[rank] = RankEdges(trace, graph, nodes, path.start_ns - path.offsets[rank], pace)
    return Model(edges, join([outline(each) for each in graphs.values()]), repeats)
