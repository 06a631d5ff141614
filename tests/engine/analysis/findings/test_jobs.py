"""The verdict and the findings of simulated jobs, whose waits are known."""

import pytest

from et_engine.analysis.critical_path.across import job_path
from et_engine.analysis.findings import gains
from et_engine.analysis.findings.across import job_diagnosis
from et_engine.analysis.findings.job import examine, graphs
from et_engine.job.opening import open_job
from et_engine.model.scope import Scope
from tests.build import frame
from tests.engine.analysis.ranks.jobs import EPOCH, MS, Simulation, data_parallel, folder_of, slow


def opened(simulation):
    return open_job([simulation.folder()])


def row_with(found, words):
    (row,) = (row for row in found.findings.to_dicts() if words in row["title"])
    return row


def ms(ns):
    return pytest.approx(ns / MS, abs=0.05)


@pytest.fixture(scope="module")
def slow_rank_2():
    """Each step: 10 ms of gemm, 30 more of slow_kernel in rank 2, and a transfer of 2."""
    job = data_parallel(extra=slow(2, 30 * MS), clock={1: 7 * MS, 2: -3 * MS})
    for at in range(4):
        start = EPOCH - 3 * MS + (42 * at + 10) * MS
        job.events[2].append(frame("train.py(88): augment", start, 30 * MS, pid=102))
    return opened(job)


def test_the_verdict_names_the_rank_the_op_and_the_line(slow_rank_2):
    verdict = job_diagnosis(slow_rank_2, Scope(step=2)).verdict
    assert (verdict.bound, verdict.rank, verdict.source) == ("compute-bound", 2, "train.py:88")
    assert "100% is in rank 2, the most in aten::mm at train.py:88." in verdict.headline
    assert verdict.node in slow_rank_2.files[2].ids
    assert (ms(verdict.window_ns), ms(verdict.parts["communication"])) == (42, 2)


@pytest.mark.parametrize("scope", [Scope(), Scope(step=2)])
def test_the_straggler_leads_with_what_the_job_would_gain(slow_rank_2, scope):
    first = job_diagnosis(slow_rank_2, scope).findings.row(0, named=True)
    assert (first["rule"], first["rank"], first["source"]) == ("straggler", 2, "train.py:88")
    assert (ms(first["before_ns"]), ms(first["after_ns"])) == (42, 12)
    assert "30.0 ms more than the others in slow_kernel" in first["evidence"]
    predicted = job_path(slow_rank_2, scope).what_if(like_median=[2])
    assert ms(first["gain_ns"]) == (predicted.recorded_ns - predicted.predicted_ns) / MS


def test_only_the_transfer_of_a_collective_can_be_halved(slow_rank_2):
    for scope, cost in ((Scope(step=2), 2), (Scope(step=2, rank=0), 32)):
        row = row_with(job_diagnosis(slow_rank_2, scope), "Collectives run")
        assert (ms(row["cost_ns"]), ms(row["gain_ns"])) == (cost, 1)
        assert ("et-tui ranks" in row["suggestion"]) == (scope.rank == 0)


def two_slow_ranks():
    """Rank 1 takes 30 ms more in one kernel, and rank 2 takes 25 more in another."""
    job = Simulation(4)
    for _ in job.steps(3):
        for rank in job.ranks:
            job.compute(rank, 10 * MS)
        job.compute(1, 30 * MS, "slowest")
        job.compute(2, 25 * MS, "slow")
        job.collective(2 * MS)
    return opened(job)


def test_a_gain_ends_where_the_next_rank_holds_the_job_up():
    row = row_with(job_diagnosis(two_slow_ranks(), Scope(step=2)), "GPU is slowest")
    assert (row["rank"], ms(row["cost_ns"]), ms(row["gain_ns"])) == (1, 30, 5)


def test_mending_a_rank_that_nobody_waits_for_gains_nothing():
    row = row_with(job_diagnosis(two_slow_ranks(), Scope(step=2, rank=2)), "GPU is slow")
    assert (ms(row["cost_ns"]), row["gain_ns"]) == (25, 0)


def test_a_fix_to_the_code_reaches_every_rank():
    job = opened(data_parallel(extra=lambda rank, step: MS // 10 * (rank == step % 4)))
    row = row_with(job_diagnosis(job, Scope()), "GPU is gemm")
    assert row["title"].startswith("Ranks 0 to 3: ")
    assert (ms(row["before_ns"]), ms(row["after_ns"])) == (12.1, 7.1)


def test_a_large_job_is_solved_on_the_ranks_that_wait_least(monkeypatch):
    monkeypatch.setattr(graphs, "MOST_RANKS", 2)
    monkeypatch.setattr(gains, "MOST_NODES", 20)
    found = job_diagnosis(two_slow_ranks(), Scope())
    row = row_with(found, "GPU is slowest")
    assert (ms(row["before_ns"]), ms(row["after_ns"])) == (42, 37)
    assert "2 of the 4 ranks" in found.outlook.basis


def test_the_ranks_that_are_examined_stand_for_the_rest(monkeypatch):
    monkeypatch.setattr(examine, "MOST_EXAMINED", 2)
    job = opened(data_parallel(extra=lambda rank, step: MS // 10 * (rank == step % 4)))
    row = row_with(job_diagnosis(job, Scope()), "GPU is gemm")
    assert row["cost_ns"] == pytest.approx(40 * MS, rel=0.1)
    assert "scaled up" in row["evidence"]


def test_with_ranks_missing_the_straggler_has_no_gain():
    whole = data_parallel(extra=slow(2, 30 * MS))
    job = open_job([folder_of({f"rank-{rank}.json": whole.text(rank) for rank in (0, 1, 2)})])
    found = job_diagnosis(job, Scope())
    assert (found.verdict.rank, found.verdict.ranks) == (0, None)
    assert row_with(found, "Rank 2 keeps")["gain_ns"] is None


def test_a_jobs_answer_is_recalled_only_for_the_same_files(monkeypatch):
    folder = data_parallel(extra=slow(2, 31 * MS)).folder()
    first = job_diagnosis(open_job([folder]), Scope())
    with monkeypatch.context() as patch:
        patch.delattr(examine, "examine_job")
        again = job_diagnosis(open_job([folder]), Scope())
    assert (again.verdict, again.outlook) == (first.verdict, first.outlook)
    assert again.findings.equals(first.findings)
    (folder / "rank-3.json").unlink()
    assert job_diagnosis(open_job([folder]), Scope()).verdict.ranks is None


def test_the_path_of_a_public_job_leads_into_its_slow_rank(shared):
    found = job_diagnosis(open_job([shared / "traces/amd/ddp"]), Scope())
    assert (found.verdict.bound, found.verdict.rank) == ("host-bound", 3)
    for row in found.findings.drop_nulls("gain_ns").to_dicts():
        assert 1 - row["after_ns"] / row["before_ns"] <= 1.1 * row["share"]


def test_the_stragglers_gain_in_a_sampled_job_is_that_of_its_steps(shared):
    job = open_job([shared / "traces/amd/ddp"])
    row = job_diagnosis(job, Scope()).findings.filter(rule="straggler").row(0, named=True)
    whole_steps = [job_path(job, Scope(step=step)).what_if(like_median=[3]) for step in (9, 10)]
    assert ms(row["gain_ns"]) == sum(it.recorded_ns - it.predicted_ns for it in whole_steps) / MS
