"""Waits that left no event. Times are in milliseconds, worked by hand."""

import pytest

from et_engine import Scope, load
from tests.build import run, run_json
from tests.engine.analysis.ranks.jobs import MS, Simulation


def untraced_barrier(ranks, is_last=False):
    """Rank 0 computes for 30 ms and the others for 10. With 2 more of each kind, a step is 34."""
    job = Simulation(ranks)
    job.clock[1] = 10**9
    for _ in job.steps(3):
        job.collective(2 * MS)
        for rank in job.ranks:
            job.compute(rank, (30 if rank == 0 else 10) * MS)
        if not is_last:
            job.collective(0, unrecorded=job.ranks)
        for rank in job.ranks:
            job.compute(rank, 2 * MS, "update")
        if is_last:
            job.collective(0, unrecorded=job.ranks)
    return job.folder()


def bounds(prediction):
    return [ns and round(ns / MS, 1) for ns in (prediction.if_waits_ns, prediction.predicted_ns)]


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("ranks", [2, 4])
def test_a_silence_that_ends_as_a_rank_arrives_gives_a_range(ranks, is_last):
    path = load(untraced_barrier(ranks, is_last)).critical_path(Scope(step=2))
    assert bounds(path.what_if(like_median=[0])) == [14, 34]
    assert bounds(path.what_if({"*": 1})) == [None, 34]
    assert bounds(path.what_if({("gemm", 1): 2})) == [34, 44]


def test_the_commands_say_why_it_is_a_range():
    folder = untraced_barrier(4)
    result = run("critical-path", folder, "--step", 2, "--like-median", 0)
    assert "34.0 ms → between 14.0 ms and 34.0 ms" in result.stdout
    assert "Nothing is recorded on ranks 1 to 3 for up to 20.0 ms" in result.stderr
    assert "may be a wait that left no event" in " ".join(run("findings", folder).stdout.split())


def test_ranks_gives_a_range_where_the_late_rank_falls_silent_too():
    """Ranks 1 and 2 go on when rank 0 has computed, and it sleeps 8 ms: 40 ms, or 20 if mended."""
    job = Simulation(3)
    for _ in job.steps(3):
        for rank in job.ranks:
            job.compute(rank, (30 if rank == 0 else 10) * MS)
        job.collective(0, unrecorded=job.ranks)
        job.now[0] += 8 * MS
        job.collective(2 * MS)
    found = run_json("ranks", job.folder())
    assert (found["slow_ranks"], round(found["predicted_step_ns"] / MS)) == ([0], 32)
    assert round(found["if_waits_ns"] / MS) == 20
    assert "to between 20.0 ms and 32.0 ms" in " ".join(run("ranks", job.folder()).stdout.split())


@pytest.mark.parametrize("sleepers", [[1], [1, 2], [0, 1, 2]])
def test_a_sleep_that_ends_with_no_arrival_is_work(sleepers):
    job = Simulation(3)
    for _ in job.steps(2):
        for rank in job.ranks:
            job.now[rank] += 8 * MS * (rank in sleepers)
            job.compute(rank, (30 if rank == 0 else 10) * MS)
        job.collective(2 * MS)
    path = load(job.folder()).critical_path(Scope(step=2))
    assert bounds(path.what_if({("gemm", 0): 0.1})) == [None, 20]
