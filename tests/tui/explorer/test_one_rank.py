"""The app shows one rank at a time, with the job's ids, whatever the size of the job."""

import re
import threading

import pytest

from et_engine.analysis.findings.job import examine
from et_engine.job.opening import open_job
from et_engine.model.scope import Scope
from et_tui.explorer import opening
from et_tui.explorer.screen import Explorer
from tests.drive import App
from tests.engine.analysis.ranks.jobs import data_parallel, slow


@pytest.fixture(scope="module", params=[2, 65])
def ranks(request):
    return request.param


@pytest.fixture(scope="module")
def folder(ranks):
    """The last rank is the straggler."""
    return data_parallel(ranks, steps=3, extra=slow(ranks - 1)).folder()


@pytest.fixture(scope="module")
def job(folder):
    """Opened once, so that its findings and its path are worked out once."""
    return open_job([folder])


@pytest.fixture
def app(job):
    """It opens on the straggler, from which these tests begin far away."""
    app = App(lambda _: opening.load(job, Scope()))
    app.state.switch_rank(0, remember=False)
    return app.settle()


@pytest.fixture
def slow_kernel(app, ranks):
    """The job's id of the last rank's first slow kernel. The ranks before it are all alike."""
    last = app.state.job.trace(ranks - 1)
    return (ranks - 1) * len(app.state.trace) + last.nodes.filter(name="slow_kernel")["id"][0]


def test_a_typed_id_leads_to_its_rank_and_escape_comes_back(app, ranks, slow_kernel):
    before = app.state.rank, app.state.scope, app.state.selection, app.state.tab
    app.press(":").type("node by its id").type(str(slow_kernel))
    assert (app.state.rank, app.state.scope.step, app.selected) == (ranks - 1, 1, "slow_kernel")
    assert f"id {slow_kernel} " in app.text
    app.press("escape")
    assert (app.state.rank, app.state.scope, app.state.selection, app.state.tab) == before


def test_an_id_past_the_last_rank_is_refused(app):
    app.press(":").type("node by its id").type("999999")
    assert "has no node 999999" in app.text and app.state.rank == 0


def test_it_opens_on_a_node_of_any_rank(folder, ranks, slow_kernel):
    app = App.open(folder, node=slow_kernel)
    assert (app.state.rank, app.selected) == (ranks - 1, "slow_kernel")


def test_the_straggler_is_a_finding_that_only_enter_goes_to(app, ranks):
    app.press("F", "home")
    assert app.state.rank == 0
    for _ in range(5):
        selected = app.state.selection
        if f"Rank {ranks - 1} keeps the others waiting" in app.press("down").cursor_row:
            break
    assert (app.state.rank, app.state.selection) == (0, selected)
    app.press("enter")
    assert (app.state.rank, app.selected) == (ranks - 1, "slow_kernel")


def test_the_first_screen_does_not_wait_for_the_verdict_of_the_job(monkeypatch):
    may_finish, examine_job = threading.Event(), examine.examine_job
    monkeypatch.setattr(
        examine, "examine_job", lambda *asked: may_finish.wait(60) and examine_job(*asked)
    )
    with monkeypatch.context() as patch:
        patch.setattr(App, "settle", lambda app: app.wait_for("Following the path through all"))
        app = App.open(data_parallel(2, extra=slow(1)).folder())
    assert "keeps the others waiting" not in app.press("F", wait=False).text
    may_finish.set()
    assert "Rank 1 keeps the others waiting" in app.settle().text


def test_marks_and_the_search_outlast_a_visit_to_other_ranks(app):
    app.press("O", "/").type("gemm").press("space")
    marked = app.state.marked
    assert not app.press("}").state.marked
    assert app.press("n").selected == "gemm"
    assert "1 marked, and 1 in other ranks" in app.press("space").text
    app.press("}", "}", "{", "{", "{")
    assert (app.state.rank, app.state.marked) == (0, marked)
    assert not app.press("U", "}").state.marked


def test_keys_pressed_while_a_rank_opens_all_count(app, ranks):
    app.press("}", "}", "}", wait=False).settle()
    assert app.state.rank == 3 % ranks


def test_a_thread_of_another_rank_is_one_jump_away(app, ranks):
    row = app.press("T", "end").cursor_row
    app.press("enter")
    assert app.state.rank == ranks - 1
    assert app.state.selection in app.state.trace.tracks["id"]
    assert (app.press("escape").state.rank, app.cursor_row) == (0, row)


def test_the_tensors_of_a_later_rank_name_ops_by_the_jobs_ids(samples):
    app = App.open(samples / "ddp", rank=1, size=(160, 50))
    first_id = len(app.state.job.trace(0))
    app.press("E", "enter", "down", "up")
    assert app.cursor_row.endswith(f" {first_id + app.state.selection}")
    ids = re.findall(r", id (\d+): ", app.press("i").text)
    assert ids and all(int(each) >= first_id for each in ids)


def test_drawing_changes_nothing_that_panes_share(samples, monkeypatch):
    def shared(state):
        return state.trace, state.scope, state.selection, state.hotspot, state.tab

    def checked(screen, width, height):
        before, lines = shared(screen.state), draw(screen, width, height)
        assert shared(screen.state) == before
        return lines

    draw = Explorer.draw
    monkeypatch.setattr(Explorer, "draw", checked)
    with App.open(samples / "ddp") as app:
        for tab in app.shell.screens[0].tabs():
            app.press(tab.key, "escape", tab.key, "down", "}")
        app.press("H", "down")
        assert app.selected == app.state.hotspot.name
        assert app.press("enter", "down").state.hotspot is None


def test_nothing_goes_blank_while_another_ranks_answers_are_worked_out(folder):
    app = App.open(folder, rank=0).press("H").press("}", wait=False).wait_for("rank 1  step")
    assert "working…" in app.text and "Working…" not in app.text
    assert "-bound" in app.lines[1] and app.line_with("stream 7")
    app.settle()
