"""Compare all ranks of a job, however many, with no table open in this process for long."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from et_engine.analysis.ranks.cause import meanwhile, own_times
from et_engine.analysis.ranks.collectives.peers import Member, job_peers
from et_engine.analysis.ranks.digest import Digest, cached_digest, digest_of, unpacked
from et_engine.analysis.ranks.overview import Ranks, side_by_side
from et_engine.job.across import across
from et_engine.job.job import Job
from et_engine.job.sources import Source
from et_engine.model.phases import work_of_steps
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_engine.workers.tasks import executor_for, map_in_order

_NODES_A_SECOND = 5e6
_SECONDS_A_FILE = 0.01
_PEERS = 3
_LEAST_SHARE = 0.03  # Of the lateness: less explains none of it.


def survey(job: Job, phase: str | None = None) -> Ranks:
    """The job's ranks side by side, with the job's ids; in all steps, or in those of a phase."""
    ranks = job.cached(survey, lambda: _side_by_side(job))
    if phase is None:
        return ranks
    found = across(job, Scope(phase=phase), _steps_of_phase)
    return ranks.in_steps(sorted({number for _, own in found for number in own}))


def _steps_of_phase(trace: RankTrace, scope: Scope) -> list[int]:
    return [number for number, work in work_of_steps(trace).items() if work.phase == scope.phase]


def _side_by_side(job: Job) -> Ranks:
    sources, places, members = [], [], []
    for rank, files in job.files.items():
        first_id, first_steps = files.place.first_id, (first for _, first in files.runs())
        for recording in files.recordings:
            if not recording.is_capture:
                sources.append(recording.main)
                places.append((rank, first_id, files.shift_of(recording.main), next(first_steps)))
                members.append(Member(rank, recording.first_rank, recording.main.part.metadata))
            first_id += recording.main.part.size
    digest = unpacked(_digests(job, sources))
    holders = digest.calls["rank"].to_numpy()
    digest = digest._replace(calls=digest.calls.with_columns(job_peers(digest.calls, members)))
    worlds, replicas = [each.world_size for each in sources], [each.replica for each in members]
    return side_by_side(_placed(digest, places), worlds, replicas, holders)


def _digests(job: Job, sources: list[Source]) -> list[bytes]:
    known = [cached_digest(source) for source in sources]
    lacking = [source for source, digest in zip(sources, known, strict=True) if digest is None]
    seconds = [_SECONDS_A_FILE + source.part.size / _NODES_A_SECOND for source in lacking]
    with executor_for(seconds, job.cluster) as pool:
        made = map_in_order(digest_of, lacking, pool, "comparing ranks", job.progress)
        return [digest or next(made) for digest in known]


def what_held_up(job: Job, ranks: Ranks, rank: int) -> pl.DataFrame:
    """What `rank` did that those who waited for it did not: see `meanwhile`."""
    compared = [rank, *ranks.peers(rank, _PEERS)]
    held = [set(ranks.cells.filter(rank=each)["step"].drop_nulls()) for each in compared]
    steps = sorted(set.intersection(*held))
    sources = [job.files[each].runs() for each in compared]
    own, *peers = map_in_order(partial(_own_times, steps=steps), sources, job.cluster)
    late_ns = ranks.rows.filter(rank=rank)["late_ns"].item() or 0
    return meanwhile(own, peers or [own], len(steps), round(_LEAST_SHARE * late_ns))


def _own_times(runs: Sequence[tuple[Source, int]], steps: Sequence[int]) -> pl.DataFrame:
    times = []
    for source, first in runs:
        own = [step - first for step in steps if step >= first]
        if own or not steps:
            times.append(own_times(source.trace(), own))
    return pl.concat(times)


def _placed(digest: Digest, places: list[tuple[int, int, int, int]]) -> Digest:
    """Give each file its rank, its first id, the shift of its clock and that of its steps."""
    rank, first_id, shift, first_step = (
        pl.lit(pl.Series(each)).gather("rank") for each in zip(*places, strict=True)
    )
    step, node, start = pl.col("step") + first_step, pl.col("node") + first_id, pl.col("start_ns")
    return Digest(
        digest.steps.rechunk().with_columns(step, rank=rank),
        digest.calls.with_columns(step, node, start + shift, rank=rank),
    )
