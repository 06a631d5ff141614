"""The job's path in the app. Rank 2 runs 5 ms longer in each step of 17 ms, on a skewed clock."""

import json
import threading

import pytest

from et_tui.subjects.critical_path import current
from tests.build import id_of
from tests.drive import App
from tests.engine.analysis.ranks.jobs import MS, data_parallel, slow

WIDE = (140, 40)


@pytest.fixture(scope="module")
def folder():
    return data_parallel(3, steps=3, extra=slow(2), clock={1: -40 * MS, 2: 900 * MS}).folder()


@pytest.fixture
def app(folder):
    return App.open(folder, size=WIDE, step=2).press("C")


def test_the_pane_lists_the_jobs_path_with_ranks_or_the_ranks_own(app):
    assert "all ranks · 17.0 ms" in app.text
    assert app.cursor_row.startswith("aten::mm 2 gpu_compute 15.0 ms")
    assert "on rank 2" in app.line_with(" critical ")
    assert "rank 0 alone" in app.press(".").text
    assert app.cursor_row.startswith("aten::mm gpu_compute 10.0 ms")


def test_enter_goes_into_the_rank_of_a_row_and_escape_comes_back(app):
    assert (app.press("enter").state.rank, app.selected) == (2, "gemm")
    assert (app.press("escape").state.rank, app.state.tab) == (0, "Critical path")


def test_the_key_walks_from_rank_to_rank_and_back(app):
    def walked(key):
        stops = []
        while "here." not in app.press(key).lines[-1]:
            stops.append((app.state.rank, app.selected))
            assert len(stops) < 20
        return stops

    app.press("O", "home")
    forward = walked("c")
    kernels = [(rank, name[:11]) for rank, name in forward if not name.startswith("cuda")]
    assert list(dict.fromkeys(kernels)) == [(2, "gemm"), (2, "slow_kernel"), (0, "ncclDevKern")]
    assert walked("V") == forward[-2::-1]


def test_one_key_skips_to_the_next_rank(app):
    assert app.press("O", "home", "^").state.rank == 2
    assert "At 15.0 ms of the path, from rank 2 to rank 0" in app.press("^").lines[-1]
    assert "no other rank" in app.press("^").lines[-1]


def test_a_rank_that_waits_has_slack(app):
    app.state.jump(id_of(app.state.trace, "gemm", 1))
    assert "5.00 ms" in app.press("i").line_with("slack")


@pytest.mark.parametrize(
    ("typed", "answer"),
    [
        ("slow_kernel=0.2@2", "about 13.0 ms"),
        ("gemm=0.5@0", "still 17.0 ms"),
        ("gemm=2@1", "about 22.0 ms"),
        ("like-median 2", "about 12.0 ms"),
        ("transfers 0", "about 15.0 ms"),
        ("like-median 2; transfers 0.5", "about 11.0 ms"),
        ("slow_kernel=0@1", "No event in the window is named 'slow_kernel' on rank 1"),
        ("gemm=0.5@7", "does not cover rank 7"),
        ("like-median two", "is not a change"),
        (";", "No change was named"),
    ],
)
def test_typed_changes_are_predicted_for_the_job(app, typed, answer):
    assert answer in app.press("%").type(typed).lines[-1]


def test_a_row_the_selection_and_the_rank_are_changed_on_that_rank_alone(app):
    assert (
        "rank 2's aten::mm took 0.5× as long: 17.0 ms → about 12.0" in app.press("x", "enter").text
    )
    assert "about 15.0 ms" in app.press("enter", "x").type("0.8").lines[-1]
    assert "about 12.0 ms" in app.press(":").type("like-median").lines[-1]
    assert "about 15.0 ms" in app.press(":").type("transfers between ranks").lines[-1]


@pytest.mark.parametrize(("keys", "title"), [([], "all ranks"), (["."], "rank 0 alone")])
def test_either_path_is_saved_and_restored(app, folder, tmp_path, keys, title):
    app.press(*keys, ":").type("Save the critical").type(str(file := tmp_path / "path.zip"))
    later = App.open(folder, size=WIDE, rank=1, step=1)
    later.press(":").type("Restore a saved").type(str(file))
    assert f"{title} · 17.0 ms · by op · restored" in later.text
    assert (later.state.scope.step, later.cursor_row) == (2, app.cursor_row)
    assert later.press("enter").selected == "gemm"
    assert "about 22.0 ms" in later.press("%").type("gemm=1.5").lines[-1]


def test_the_overlay_holds_the_ranks_of_the_path(app, tmp_path):
    app.press(":").type("trace for Perfetto").type(str(file := tmp_path / "marked.json"))
    events = json.loads(file.read_text())["traceEvents"]
    assert {e["args"]["rank"] for e in events if e.get("cat") == "critical_path"} == {0, 2}


def test_the_first_screen_and_the_tree_do_not_wait_for_the_path(folder, monkeypatch):
    gate, route_of = threading.Event(), current.route_of

    def held(*args):
        gate.wait(60)
        return route_of(*args)

    held.__qualname__ = "held"
    monkeypatch.setattr(current, "route_of", held)
    with monkeypatch.context() as patch:
        patch.setattr(App, "settle", lambda self: self.wait_for("+5.00 ms in slow_kernel"))
        app = App.open(folder, size=WIDE, step=2)
    app.press("O", wait=False).wait_for("ProfilerStep#2").press("c", wait=False)
    assert app.state.rank == 0
    gate.set()
    assert app.settle().state.rank == 2
