"""The path through all ranks, on jobs small enough to work out by hand."""

import itertools
import json
from pathlib import Path

import pytest

from et_engine import Scope, TraceError, load, restore_path
from et_engine.job.job import Job
from tests.build import frame, run, run_json
from tests.engine.analysis.critical_path.events import assert_sound
from tests.engine.analysis.critical_path.simulate_job import JobRun, Plan
from tests.engine.analysis.ranks.jobs import EPOCH, MS, Simulation, data_parallel, slow

VERSION_2 = Path(__file__).with_name("path-v2.zip")
"""From `et-tui critical-path samples/ddp --step 2 --save`. Never write it again."""


def late_rank_2():
    """A step is 10 ms of `gemm`, on rank 2 then 5 of `slow_kernel`, and a transfer of 2."""
    return data_parallel(extra=slow(2), clock={1: 7 * 10**9, 2: -(10**9)}).folder()


@pytest.fixture(scope="module")
def job():
    return late_rank_2()


def ms(ns):
    """Launches take a microsecond, which is of no interest."""
    return round(ns / MS, 1)


def on_path(path):
    """The milliseconds of each rank and kernel."""
    rows = path.breakdown("name")["rank", "name", "critical_ns"].rows()
    return {(rank, name.partition("_AllReduce")[0]): ms(ns) for rank, name, ns in rows if ms(ns)}


def test_the_path_goes_to_the_last_rank_and_only_the_transfer_is_communication(job):
    path = load(job).critical_path(Scope(step=2))
    assert on_path(path) == {(2, "gemm"): 10, (2, "slow_kernel"): 5, (0, "ncclDevKernel"): 2}
    assert (path.length_ns, path.by_kind["gpu_comm"], path.warnings) == (17 * MS, 2 * MS, [])
    assert_sound(path, graph_agrees=False)


def test_the_command_names_the_rank_and_the_line():
    job = data_parallel(2, steps=1, extra=slow(1))
    job.events[1].append(frame("data.py(7): pad", EPOCH + 10 * MS, 5 * MS, pid=101))
    rows = run("critical-path", job.folder(), "--by", "name").stdout.splitlines()
    (row,) = (row.split() for row in rows if "data.py:7" in row and "gpu_compute" in row)
    assert row[:2] == ["slow_kernel", "1"]


def test_a_chosen_rank_keeps_the_path_and_its_wait(job):
    path = load(job).critical_path(Scope(rank=0, step=2))
    assert on_path(path) == {(0, "gemm"): 10, (0, "ncclDevKernel"): 7}


def test_only_the_ranks_that_the_path_comes_to_are_opened(job, monkeypatch):
    opened, trace_of, trace = set(), Job.trace, load(job)
    monkeypatch.setattr(Job, "trace", lambda job, rank: opened.add(rank) or trace_of(job, rank))
    assert len(trace.critical_path(Scope(step=2)).segments)
    assert opened == {0, 2}


def test_with_a_rank_missing_the_path_stays_and_says_so():
    folder = late_rank_2()
    (folder / "rank-2.json").unlink()
    path = load(folder).critical_path(Scope(step=2))
    assert on_path(path) == {(0, "gemm"): 10, (0, "ncclDevKernel"): 7}
    assert "ranks are missing (1 on the path): the path stays on its rank" in path.warnings[-1]


def test_at_an_unmatched_call_the_path_stays_and_says_so():
    job = Simulation(2)
    for _ in job.steps(1):
        job.compute(0, 2 * MS)
        job.compute(1, 6 * MS)
        job.collective(MS)
        job.compute(0, MS, "after")
        job.compute(1, 3 * MS, "unseen")
        job.collective(MS, unrecorded=[1], floats=5)
    path = load(job.folder()).critical_path()
    assert on_path(path) == {(1, "gemm"): 6, (0, "after"): 1, (0, "ncclDevKernel"): 1 + 3}
    assert "no partner in these files (1 on the path)" in path.warnings[-1]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--what-if", "*=1"], 17),
        (["--what-if", "gemm=0.8@2"], 15),
        (["--what-if", "gemm=0.1@2"], 12),  # The others' 10 ms take over.
        (["--what-if", "gemm=0.1@1"], 17),
        (["--what-if", "gemm=2@1"], 22),
        (["--what-if", "gemm=0.5"], 12),
        (["--what-if", "nccl*=0.5"], 16),  # A wait is no part of a collective's own time.
        (["--like-median", 2], 12),
        (["--like-median", 1], 17),
        (["--transfers", 0.5], 16),
        (["--transfers", 0, "--like-median", 2], 10),
    ],
)
def test_what_if(job, flags, expected):
    assert ms(run_json("critical-path", job, "--step", 2, *flags)["predicted_ns"]) == expected


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--what-if", "gemm=0.5@9"], "does not cover rank 9"),
        (["--what-if", "gemm=0.5@"], "GLOB=FACTOR@RANK"),
        (["--like-median", -1], "does not cover rank -1"),
        (["--transfers", "nan"], "not a factor"),
        (["--rank", 2, "--like-median", 2], "of one rank"),
        ([f"--like-median={rank}" for rank in range(4)], "No rank is left"),
    ],
)
def test_a_question_with_no_answer_is_refused(job, flags, words):
    result = run("critical-path", job, *flags)
    assert (result.exit_code, words in result.stderr) == (2, True)


def test_the_slack_of_the_others_is_their_wait(job):
    slack = load(job).critical_path(Scope(step=2)).slack().drop_nulls().filter(name="gemm")
    found = {rank: ms(ns) for rank, ns in slack["rank", "slack_ns"].rows()}
    assert found == {0: 5, 1: 5, 2: 0, 3: 5}


def test_a_saved_path_answers_alike_with_or_without_its_traces(job, tmp_path):
    asked = ["--what-if", "gemm=0.9@2", "--transfers", 0.5, "--slack"]
    file = tmp_path / "path.zip"
    found = run_json("critical-path", job, "--step", 2, *asked, "--save", file)
    assert ms(found["predicted_ns"]) == 15
    assert run_json("critical-path", "--restore", file, *asked) == found
    assert run_json("critical-path", job, "--restore", file, *asked) == found
    with pytest.raises(TraceError, match=r"ranks 1.* are not open"):
        restore_path(file, load(job / "rank-0.json"))


def test_a_path_saved_in_version_2_still_restores():
    path = restore_path(VERSION_2)
    assert_sound(path)
    assert (path.origin.scope, path.ranks) == (Scope(step=2), [0, 1])
    assert path.by_rank[1] > 30 * MS  # It sleeps that long.
    assert path.what_if({("*", 1): 0}).predicted_ns < path.length_ns - 25 * MS


def test_the_overlay_has_all_ranks_on_one_clock(job, tmp_path):
    run_json("critical-path", job, "--step", 2, "--overlay", file := tmp_path / "marked.json")
    events = json.loads(file.read_text())["traceEvents"]
    kernels = [event for event in events if event.get("cat") == "kernel"]
    products = [event for event in kernels if event["name"] == "gemm"]
    assert len({event["pid"] for event in products}) == 4
    assert len({event["ts"] for event in products}) == 1
    assert [event["args"].get("critical") for event in products] == [None, None, 1, None]
    track = [event for event in events if event.get("cat") == "critical_path"]
    assert sum(event["dur"] for event in track) == pytest.approx(17_000)


def test_ranks_predicts_the_step_with_the_straggler_mended(job):
    found = run_json("ranks", job)
    assert (found["slow_ranks"], ms(found["predicted_step_ns"]), found["stages"]) == ([2], 12, [])
    assert "a typical step would go from 17.0 ms to about 12.0 ms" in run("ranks", job).stdout
    assert run_json("ranks", data_parallel().folder())["predicted_step_ns"] is None


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
@pytest.mark.parametrize(("slow_ranks", "stage"), [([0, 1], 0), ([2, 3], 1), ([5], 2)])
def test_a_pipelines_slow_stage_or_worker_is_named(backend, slow_ranks, stage):
    plan = Plan(backend, replicas=2, stages=3, microbatches=2, steps=3, is_even=True)

    def balanced(rank, name):
        return 0.01 if name == "work_free" else 1  # The middle stage does that twice as often.

    def slowed(rank, name):
        is_slow = rank in slow_ranks and name in ("work_forward", "work_backward")
        return 4 if is_slow else balanced(rank, name)

    found = run_json("ranks", JobRun(plan, slowed).folder())
    assert [each["ranks"] for each in found["stages"]] == [[0, 1], [2, 3], [4, 5]]
    assert (found["pace_stage"], found["slow_ranks"]) == (stage, slow_ranks)
    assert min(found["stages"], key=lambda each: each["bubble_ns"])["stage"] == stage
    start, end = JobRun(plan, balanced).steps[-1]
    assert found["predicted_step_ns"] == pytest.approx(end.time - start, rel=0.01)


def test_the_path_of_four_amd_gpus_leads_into_rank_3(shared):
    trace = load(shared / "traces/amd/ddp")
    for step in trace.steps["step"].unique():
        path = trace.critical_path(Scope(step=step))
        assert path.by_rank[3] > 0.9 * path.length_ns
        assert_sound(path, graph_agrees=False)


@pytest.mark.parametrize("seed", range(6))
def test_a_noisy_pipeline_of_equal_stages_names_nobody(seed):
    plan = Plan(replicas=1 + seed % 2, stages=3, microbatches=2, steps=3 + seed, seed=seed)
    job = JobRun(plan, lambda rank, name: 0.01 if name == "work_free" else 1)
    found = run_json("ranks", job.folder())
    assert len(found["stages"]) == 3
    assert (found["slow_ranks"], found["pace_stage"], found["predicted_step_ns"]) == (
        [],
        None,
        None,
    )


@pytest.mark.parametrize("kind", ["allreduce", "alltoall"])
def test_the_head_start_that_a_slow_stage_gives_goes_when_it_is_mended(kind):
    plan = Plan("nccl", 2, 2, 2, kind, microbatches=2, steps=3, is_even=True)
    job = JobRun(plan, lambda rank, name: 3 if rank == 5 else 1)
    predicted = load(job.folder()).critical_path(Scope(step=2)).what_if(like_median=[5])
    start, end = JobRun(plan).steps[2]
    assert predicted.predicted_ns == pytest.approx(end.time - start, rel=0.001)


def test_a_slow_stage_is_named_though_one_step_is_far_slower():
    slower = itertools.chain([30, 30], itertools.repeat(6))

    def factor(rank, name):
        return next(slower) if rank == 1 and name in ("work_forward", "work_backward") else 1

    job = JobRun(Plan(replicas=1, stages=2, steps=4, is_even=True), factor)
    assert run_json("ranks", job.folder())["slow_ranks"] == [1]


def test_a_stage_is_not_named_for_waiting_for_its_missing_rank():
    plan = Plan("nccl", 2, 2, 2, steps=3, is_even=True)
    folder = JobRun(plan, lambda rank, name: 3 if rank == 5 else 1).folder(without=[5])
    assert run_json("ranks", folder)["slow_ranks"] == []


def test_a_steps_path_follows_a_clock_that_drifts():
    """Rank 1's gains 10 µs a step, so no one offset fits both the middle and the late steps."""
    job = Simulation(3)
    for number in job.steps(320):
        job.clock[1] = 10_000 * number
        for rank in job.ranks:
            job.compute(rank, (11 if rank == 2 else 10) * MS)
        job.collective(2 * MS)
    trace = load(job.folder())
    for step in (40, 280):
        path = trace.critical_path(Scope(step=step))
        assert (ms(path.length_ns), ms(path.by_kind["gpu_comm"])) == (13, 2)
        assert ms(path.what_if(like_median=[2]).predicted_ns) == 12
