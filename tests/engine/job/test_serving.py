"""Whose work a file is: a replica's, a front end's, or another run's."""

import pytest

from et_engine.job.opening import open_job
from tests.build import kernel, kineto_text, launch, op, run_json, step


def worker(rank, pid, start=0, late=0, stated=True, **header):
    """One step with an all-reduce, which it comes to `late`."""
    ids = {"pid": pid, "tid": pid}
    facts = {"Collective name": "allreduce", "Process Group Name": "0", "Group size": 2}
    name = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
    events = step(1, start, 900_000, **ids), launch(start + 10, 10, 1, **ids)
    reduce = kernel(name, start + 1000 + late, 800_000 - late, 1, **facts)
    job = {"rank": rank, "world_size": 2} if stated else {}
    return kineto_text(*events, reduce, distributedInfo=job, **header)


def folder_of(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return folder


def pids(job):
    return {rank: group[0].main.pids for rank, group in job.recordings.items()}


@pytest.mark.parametrize("stated", [True, False])
@pytest.mark.parametrize(
    "name",
    [
        "17.5-TP-{r}-DP-{d}.trace.json",
        "dp{d}_pp0_tp{r}_dcp0_ep{r}_rank{r}.17.pt.trace.json",
        "server{d}/rank-{r}.json",
    ],
)
def test_replicas_get_ranks_of_their_own_and_wait_only_for_their_own(name, stated, tmp_path):
    lateness = {(0, 0): 0, (0, 1): 100_000, (1, 0): 500_000, (1, 1): 200_000}
    texts = {
        name.format(d=d, r=r): worker(r, 50 + 2 * d + r, late=late, stated=stated)
        for (d, r), late in lateness.items()
    }
    paths = [folder_of(tmp_path, texts) / name for name in texts]
    assert pids(open_job(paths)) == {0: {"50"}, 1: {"51"}, 2: {"52"}, 3: {"53"}}
    rows = run_json("ranks", *paths)["rows"]
    assert [row["wait_ns"] for row in rows] == [100_000, 0, 0, 300_000]


def test_replicas_that_count_on_keep_their_ranks(tmp_path):
    texts = {f"9-TP-{n}-DP-{n}.trace.json": worker(n, 50 + n) for n in (0, 1)}
    job = open_job([folder_of(tmp_path, texts)])
    assert (job.ranks, job.warnings) == ([0, 1], [])


@pytest.mark.parametrize(
    "name", ["a-worker-1_7.async_llm.5.pt.trace.json", "a-worker-0_7.5.json", "api.json"]
)
def test_a_front_end_is_no_rank_but_opens_alone(name, tmp_path):
    texts = {f"tp{n}.json": worker(n, 50 + n) for n in (0, 1)}
    texts[name] = kineto_text(op("aten::empty", 0, 500, pid=7, tid=7))
    job = open_job([folder_of(tmp_path, texts)])
    assert pids(job) == {0: {"50"}, 1: {"51"}}
    assert [name in warning for warning in job.warnings] == [True]
    assert pids(open_job([tmp_path / name])) == {0: {"7"}}


@pytest.mark.parametrize(
    ("start", "hosts", "is_doubted"),
    [(60 * 10**9, "ab", True), (10**9, "ab", False), (10**9, "aa", True), (5000, "aa", False)],
)
def test_ranks_that_never_ran_together_are_doubted(start, hosts, is_doubted, tmp_path):
    texts = {f"{n}.json": worker(n, 50 + n, n * start, host_name=hosts[n]) for n in (0, 1)}
    warnings = open_job([folder_of(tmp_path, texts)]).warnings
    assert any("rank 1 began" in warning for warning in warnings) == is_doubted
