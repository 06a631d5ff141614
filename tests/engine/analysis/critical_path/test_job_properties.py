"""Generated jobs with skewed clocks. The truth comes from running the simulator again."""

from dataclasses import replace

import polars as pl
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

from et_engine import Scope, load
from et_engine.analysis.critical_path import solve
from tests.engine.analysis.critical_path.events import assert_sound
from tests.engine.analysis.critical_path.simulate_job import CALL, JobRun, Plan, plans

few = settings(max_examples=8, phases=[Phase.explicit, Phase.generate])  # Each indexes a job.
GRID = Plan(replicas=2, stages=2, shards=2, microbatches=2)


def about(ns, run):
    """Exact on GPUs. On gloo, the call that posts a message can count beside its transfer."""
    transfers = sum(name == "transfer" for _, name, *_ in run.end.path_from(0))
    return pytest.approx(ns, abs=CALL * transfers if run.plan.backend == "gloo" else 0)


def assert_follows(path, run, end, start):
    """The work is the same, and so is each transfer's rank and end.

    The call that posts a gloo message runs during the transfer, and counts as the op that it is.
    """
    true, clock = end.path_from(start), run.clocks[0]
    assert (path.start_ns - clock, path.end_ns - clock) == (start, end.time)
    rows = path.segments["kind", "rank", "name", "start_ns", "end_ns"].rows()
    work = [
        (rank, name, first - clock, last - clock)
        for kind, rank, name, first, last in rows
        if kind in ("cpu", "gpu_compute") and name.startswith("work")
    ]
    assert work == [each for each in true if each[1] != "transfer"]
    transfers = [each for each in true if each[1] == "transfer"]
    spent = path.by_kind["gpu_comm"] + path.by_kind["cpu_comm"]
    posting = CALL * len(transfers) if run.plan.backend == "gloo" else 0
    assert 0 <= sum(last - first for *_, first, last in transfers) - spent <= posting
    ends = {(rank, last - clock) for kind, rank, _, _, last in rows if kind.endswith("comm")}
    assert {(rank, last) for rank, _, _, last in transfers} <= ends


@few
@given(plans)
@example(GRID)
@example(replace(GRID, backend="rccl", among_shards="alltoall"))
@example(replace(GRID, backend="gloo"))
@example(Plan(replicas=1, stages=3, microbatches=2))
def test_the_path_is_the_true_chain_of_causes_through_all_ranks(plan):
    run = JobRun(plan)
    trace = load(run.folder())
    whole = trace.critical_path()
    assert whole.offsets == {rank: run.clocks[0] - own for rank, own in enumerate(run.clocks)}
    assert_follows(whole, run, run.end, 0)
    start, end = run.steps[1]
    assert_follows(path := trace.critical_path(Scope(step=1)), run, end, start)
    # Of the last rank's kernel only the start is on the path, so the graph leaves its end slack.
    assert_sound(path, graph_agrees=False)
    running = path.segments.filter(~pl.col("kind").is_in(["launch_delay", "kernel_gap"]))
    assert solve.slack(path.graph).join(running, "node", "semi")["slack_ns"].max() == 0


@few
@given(plans, st.data())
def test_what_if_equals_running_the_changed_job(plan, data):
    path = load(JobRun(plan).folder()).critical_path()
    names = st.sampled_from(["work_load", "work_forward", "work_backward", "work_rest"])
    targets = st.tuples(names, st.integers(0, plan.size - 1))
    for _ in range(3):
        factors = data.draw(st.dictionaries(targets, st.sampled_from([0.25, 0.5, 2, 7])))
        transfers = data.draw(st.sampled_from([1, 0.25, 3]))
        again = JobRun(plan, lambda rank, name, by=factors: by.get((name, rank), 1), transfers)
        predicted = path.what_if(factors, transfers=transfers).predicted_ns
        assert predicted == about(again.end.time, again)


@few
@given(plans.filter(lambda plan: plan.replicas > 1), st.data())
def test_a_slow_rank_at_the_others_pace_gives_the_job_without_it(plan, data):
    plan, slow = replace(plan, is_even=True), data.draw(st.integers(0, plan.size - 1))
    run = JobRun(plan, lambda rank, name: 3 if rank == slow and name != "work_norm" else 1)
    predicted = load(run.folder()).critical_path().what_if(like_median=[slow]).predicted_ns
    mended = JobRun(plan)
    assert predicted == about(mended.end.time, mended)


@settings(few, max_examples=4)
@given(plans)
def test_slack_is_the_most_that_a_ranks_work_can_grow_for_free(plan):
    plan = replace(plan, steps=1)
    run = JobRun(plan)
    slack = load(run.folder()).critical_path().slack().filter(name="work_load")
    assert slack["rank"].to_list() == [*range(plan.size)]
    for slow, spare in slack["rank", "slack_ns"].rows():
        for beyond in (0, 100_000):
            longer = JobRun(plan, more={(slow, "work_load"): spare + beyond})
            assert longer.end.time == about(run.end.time + beyond, longer)
