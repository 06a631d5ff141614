"""A job of any size gets the same answer. The figures are worked by hand from `RANKS` ranks."""

import gc
import weakref

import pytest

from et_engine import Scope, load
from et_engine.job import across
from et_engine.job.opening import open_job
from et_engine.job.rank import RankFiles
from tests.build import annotation, kineto_text, op, run, run_json, step
from tests.engine.analysis.ranks.jobs import MS, data_parallel, folder_of, slow
from tests.engine.analysis.source.cases import allocation, module

RANKS = 65
NODES = 7
"""Of a rank: its process and thread, a step, `forward`, a module, `linear` and `mm`."""
MM = {"Input Dims": [[10, 20], [20, 30]], "Input type": ["float", "float"]}
MM_NS = sum(100 + rank for rank in range(RANKS))


def rank_text(rank, **header):
    """`mm` takes 100 + rank ns. Rank 40 has the highest peak of memory, 5,000 bytes."""
    size = 5000 if rank == 40 else 1000 + rank
    events = [
        step(1, 0, 1000),
        annotation("forward", 10, 500),
        module("Net_0", 20, 400),
        op("aten::linear", 30, 300),
        op("aten::mm", 40, 100 + rank, **MM),
        allocation(50, size, 0xA, size),
    ]
    return kineto_text(*events, distributedInfo={"rank": rank, "world_size": RANKS}, **header)


@pytest.fixture(scope="module")
def job():
    return folder_of({f"rank-{rank}.json": rank_text(rank) for rank in range(RANKS)})


def row_named(name, result):
    return next(row for row in result["rows"] if row["name"] == name)


def test_hotspots_add_up_every_rank(job):
    mm = row_named("aten::mm", run_json("hotspots", job, "--rank-by", "longest"))
    assert (mm["calls"], mm["self_ns"], mm["critical_ns"]) == (RANKS, MM_NS, MM_NS)
    assert mm["longest_ns"] == 164
    net = row_named("Net_0", run_json("hotspots", job, "--by", "module"))
    assert (net["calls"], net["total_ns"], net["path"]) == (RANKS, 400 * RANKS, "Net_0")


@pytest.mark.parametrize("command", [("hotspots", "--by", "shape"), ("roofline",)])
def test_a_rate_is_all_the_work_over_all_the_time(job, command):
    (row,) = (row for row in run_json(*command, job)["rows"] if row["op"] == "aten::mm")
    assert (row["calls"], row["flops"]) == (RANKS, 2 * 10 * 20 * 30)
    assert row["tflops_per_s"] == pytest.approx(12_000 * RANKS / MM_NS / 1000)


def test_the_roofline_and_the_callers_point_to_the_slowest_call_of_any_rank(job):
    slowest = RANKS * NODES - 1
    (row,) = run_json("roofline", job)["rows"]
    assert (row["node"], row["time_ns"]) == (slowest, MM_NS)
    own, caller = run_json("callers", job, "--of", "*::mm", "--depth", 1)["rows"]
    assert (own["node"], own["total_ns"]) == (slowest, MM_NS)
    assert (caller["name"], caller["calls"]) == ("aten::linear", RANKS)


def test_the_summary_counts_every_rank(job):
    found = run_json("summary", job)
    assert (found["counts"]["ops"], found["counts"]["nodes"]) == (2 * RANKS, NODES * RANKS)
    assert [row["id"] for row in found["steps"]] == [NODES * rank + 2 for rank in range(RANKS)]
    assert found["warnings"] == []


def test_ids_run_on_from_rank_to_rank(job):
    (row,) = run_json("tree", job, "--rank", 64, "--match", "aten::mm")["rows"]
    assert (row["id"], row["parent"], row["track"]) == (454, 453, 64)
    assert run_json("tree", job, "--node", 454)["rows"] == [row]
    assert load(job).nodes.row(454, named=True) == row
    assert load(job).steps["id"].to_list() == [NODES * rank + 2 for rank in range(RANKS)]
    assert run_json("threads", job, "--rank", 64)["rows"][0]["root"] == 449
    refused = run("tree", job, "--rank", 3, "--node", 454)
    assert (refused.exit_code, "Ids run from 21 to 27" in refused.stderr) == (2, True)


def test_an_annotations_instances_are_counted_through_the_ranks(job):
    scope = ("--annotation", "forward", "--instance")
    assert row_named("aten::mm", run_json("hotspots", job, *scope, 50))["total_ns"] == 150
    assert run_json("memory", job, *scope, 50)["peak_bytes"] == 1050
    assert "instances 0 to 64" in run("hotspots", job, *scope, RANKS).stderr


def test_memory_shows_the_rank_with_the_highest_peak_beside_the_others(job):
    found = run_json("memory", job)
    assert (found["rank"], found["peak_bytes"], found["node"]) == (40, 5000, 40 * NODES + 5)
    assert [row["peak_bytes"] for row in found["ranks"]][38:42] == [1038, 1039, 5000, 1041]
    assert "Rank 40 has the highest peak; the other 64 ranks" in run("memory", job).stdout
    assert run_json("memory", job, "--rank", 2)["peak_bytes"] == 1002


def test_memory_prefers_a_rank_that_ran_out():
    failure = allocation(60, 9000, None, 10, name="[OutOfMemory]")
    failing = kineto_text(
        op("a", 0, 100), allocation(50, 10, 0xA, 10), failure, distributedInfo={"rank": 1}
    )
    folder = folder_of({"0.json": rank_text(0), "1.json": failing})
    assert run_json("memory", folder)["failed_bytes"] == [9000]


def test_the_straggler_of_a_large_job_is_a_finding_and_the_gpu_that_is_shown():
    folder = data_parallel(RANKS, extra=slow(50)).folder()
    finding = next(r for r in run_json("findings", folder)["rows"] if r["rule"] == "straggler")
    assert (finding["title"], finding["cost_ns"]) == ("Rank 50 keeps the others waiting", 20 * MS)
    (node,) = run_json("tree", folder, "--node", finding["node"])["rows"]
    assert (node["rank"], node["name"]) == (50, "slow_kernel")
    gpu = run_json("gpu", folder)
    assert (gpu["rank"], gpu["total"]["compute_ns"]) == (50, 60 * MS)
    assert [row["compute_ns"] for row in gpu["ranks"]][49:52] == [40 * MS, 60 * MS, 40 * MS]


def test_a_rank_that_lacks_what_is_asked_for_is_named():
    bare = kineto_text(op("aten::mm", 0, 5), distributedInfo={"rank": 1})
    result = run("hotspots", folder_of({"0.json": rank_text(0), "1.json": bare}), "--by", "module")
    assert "Net_0" in result.stdout
    assert "This leaves out rank 1. This trace has no Python frames" in result.stderr


def test_ranks_with_different_bases_are_on_one_clock():
    files = {f"{r}.json": rank_text(r, baseTimeNanoseconds=10**9 + 500 * r) for r in range(2)}
    trace = load(folder_of(files))
    assert trace.steps["start_ns"].to_list() == [0, 500]
    assert trace.tree(Scope(rank=1), match="aten::mm")["start_ns"].item() == 540


def test_the_pool_gives_the_same_answers(job, monkeypatch):
    commands = [("summary",), ("hotspots", "--by", "shape"), ("callers", "--of", "aten::mm")]
    here = [run_json(*command, job) for command in commands]
    monkeypatch.setenv("ET_TUI_WORKERS", "2")
    monkeypatch.setattr(across, "_SECONDS_A_RANK", 1)
    monkeypatch.setattr(across, "_here", lambda *_: pytest.fail("A rank was added up here."))
    assert [run_json(*command, job) for command in commands] == here


def test_only_a_few_ranks_are_open_at_once(job, monkeypatch):
    opened, real, most = weakref.WeakSet(), RankFiles.open, []

    def counted(files):
        most.append(len(opened))
        opened.add(trace := real(files))
        return trace

    monkeypatch.setenv("ET_TUI_WORKERS", "1")
    monkeypatch.setattr(RankFiles, "open", counted)
    gc.disable()  # A command hardly ever collects, so a rank must go without that.
    try:
        assert load(job).hotspots(by="module")["calls"][0] == RANKS
    finally:
        gc.enable()
    assert len(most) >= RANKS
    assert max(most) <= 3


def test_a_result_cached_for_a_job_keeps_its_warnings_and_is_no_other_jobs():
    folder = folder_of({f"rank-{rank}.json": rank_text(rank) for rank in range(3)})
    files = sorted(folder.glob("*.json"))
    first, again, fewer = open_job(files), open_job(files), open_job(files[:2])

    def compute():
        first.note_opened(2, [*first.warnings, "Said on opening."])
        return 1, None

    assert first.cached_on_disk("key", compute) == [1, None]
    assert again.cached_on_disk("key", lambda: 2) == [1, None]
    assert again.warnings[-1] == "Said on opening."
    assert fewer.cached_on_disk("key", lambda: 3) == 3
