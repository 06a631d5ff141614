"""A diff covers every rank, wherever the ranks are added up."""

import json

import pytest

from et_engine.workers import tasks
from tests.build import frame, kineto_text, op, run, run_json, step
from tests.drive import App
from tests.engine.analysis.ranks.jobs import folder_of
from tests.engine.workers.test_cluster import dask  # noqa: F401
from tests.tui.subjects.diff.runs import US
from tests.tui.subjects.diff.test_screen import screen

RANKS = 65


def rank_text(rank, mm, *, size=RANKS, first_step=1, frames=True, **header):
    """A step for each length in `mm`, in microseconds. It is twice as long as its `aten::mm`."""
    events, now = [], 1000 * US
    for number, length in enumerate(mm, first_step):
        events += [step(number, now, 2 * length * US), op("aten::mm", now + 2 * US, length * US)]
        if frames:
            events.append(frame("nn.Module: Linear_0", now + US, (length + 2) * US))
        now += 2 * length * US
    return kineto_text(*events, distributedInfo={"rank": rank, "world_size": size}, **header)


def job(texts):
    return folder_of({f"rank-{rank}.json": text for rank, text in enumerate(texts)})


def pair_of(ranks):
    """In B all ranks but 0 are three times slower."""
    before = job(rank_text(rank, [65, 65], size=ranks) for rank in range(ranks))
    return before, job(rank_text(r, [195 if r else 65] * 2, size=ranks) for r in range(ranks))


@pytest.fixture(scope="module")
def pair():
    return pair_of(RANKS)


def check_gate(pair, *flags, ranks=RANKS):
    mean = {65: 193, 5: 169}[ranks]  # Of B's `mm`: (65 + 64 * 195) / 65, and (65 + 4 * 195) / 5.
    calls = 2 * ranks
    result = run("diff", *pair, "--fail-above", 5, "--json", *flags)
    found = json.loads(result.stdout)
    assert (result.exit_code, found["failed"], found["unlike"]) == (1, True, [])
    assert "warning" not in result.stderr
    assert (found["step"]["a_ns"], found["step"]["b_ns"]) == (130 * US, 2 * mean * US)
    assert f"ranks 0 to {ranks - 1}" in found["b"]["label"]
    (mm,) = found["rows"]
    assert (mm["calls_a"], mm["calls_b"], mm["status"]) == (calls, calls, "slower")
    assert (mm["step_a_ns"], mm["step_b_ns"]) == (65 * US, mean * US)
    assert (mm["total_a_ns"], mm["total_b_ns"]) == (calls * 65 * US, calls * mean * US)


def test_the_gate_fails_when_all_ranks_but_the_lowest_are_slower(pair):
    check_gate(pair)
    assert run("diff", *pair, "--fail-above", 5, "--rank", 0).exit_code == 0


def test_the_pool_gives_the_same(pair, monkeypatch):
    monkeypatch.setenv("ET_TUI_WORKERS", "2")
    monkeypatch.setattr(tasks, "START_SECONDS", 0)
    check_gate(pair)


def test_a_cluster_gives_the_same(dask, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("ET_TUI_CACHE_DIR", str(tmp_path / "own"))
    dask.add_worker()
    check_gate(pair_of(5), "--scheduler", dask.address, ranks=5)
    assert not list((tmp_path / "own").glob("*.index"))  # No rank was opened here.


@pytest.mark.parametrize("by", ["op", "module"])
def test_a_step_is_the_mean_of_the_ranks_that_have_it(by):
    # Steps 1 to 3 have an `mm` of 100, (100 + 140) / 2 and 140, whose mean is 120.
    a = job([rank_text(0, [100, 100], size=2), rank_text(1, [100, 100], size=2)])
    b = job([rank_text(0, [100, 100], size=2), rank_text(1, [140, 140], size=2, first_step=2)])
    found = run_json("diff", a, b, "--by", by)
    assert (found["step"]["b_ns"], found["rows"][0]["change_ns"]) == (240 * US, 20 * US)


def test_a_rank_that_lacks_a_grouping_is_named_and_does_not_dilute_the_mean():
    a = job(rank_text(rank, [100, 100], size=2) for rank in (0, 1))
    b = job(rank_text(rank, [130, 130], size=2, frames=rank == 1) for rank in (0, 1))
    result = run("diff", a, b, "--by", "module", "--json")
    assert "B: This leaves out rank 0." in result.stderr
    assert json.loads(result.stdout)["rows"][0]["change_ns"] == 30 * US


def test_a_rank_with_no_steps_is_named():
    stepless = kineto_text(op("x", 1000 * US, US), distributedInfo={"rank": 1, "world_size": 2})
    folder = job([rank_text(0, [100, 100], size=2), stepless])
    for by in ("op", "path", "module"):
        result = run("diff", folder, folder, "--by", by)
        assert result.exit_code == 0 and "The step leaves out rank 1" in result.stderr


def test_a_setting_of_any_rank_makes_the_runs_unlike():
    a, b = (
        job(rank_text(rank, [100], size=2, cupti_version=v) for rank, v in enumerate(versions))
        for versions in ((22, 22), (22, 24))
    )
    assert run_json("diff", a, b)["unlike"] == [{"what": "CUPTI", "a": "22", "b": "22, 24"}]


def test_the_screen_opens_the_slowest_call_in_whichever_rank_it_is():
    a, b = (
        job(rank_text(rank, mm if rank == slow else [65, 65]) for rank in range(RANKS))
        for slow, mm in ((40, [70, 65]), (64, [65, 90]))
    )
    app = screen(a, b, "op").press("b")
    assert (app.state.rank, app.state.scope.step, app.selected) == (64, 2, "aten::mm")
    app.press("escape", "a")
    assert (app.state.rank, app.state.scope.step, app.selected) == (40, 1, "aten::mm")


def test_in_the_app_another_trace_is_compared_as_a_whole_job(pair):
    app = App.open(pair[1]).press("enter", "D").type("another").type(str(pair[0]))
    assert "from 130 µs to 386 µs" in app.text and "ranks 0 to 64" in app.line_with("B: ")
