"""Replay in the app, by keys."""

import pytest

from et_engine.replay import store
from tests.build import kineto_text, op, saved, step, tensor
from tests.conftest import ROOT
from tests.drive import App
from tests.engine.browse import companies
from tests.engine.replay.ets import call, et


@pytest.fixture(scope="module")
def path():
    return et(
        call("aten::relu", tensor(1, [4]), out=[tensor(2, [4])]),
        call("aten::mm", tensor(3, [2, 2]), tensor(3, [2, 2]), out=[tensor(4, [2, 2])]),
        call("aten::relu", tensor(5, [9]), out=[tensor(6, [9])]),
        call("mine::hang", tensor(6, [9])),
    )


@pytest.fixture
def app(path, warm_commands):
    with App.open(path) as opened:
        yield opened


def replayed():
    """The ET ids of the latest run's ops."""
    return [op.source_id for op in store.load("last").calls]


def find(app, name):
    return app.press("/").type(name)


def test_r_replays_the_selected_op_and_escape_goes_back(app):
    find(app, "aten::mm").press("r")
    assert "1 of 1 op ran, shapes match" in app.text
    assert replayed() == [101]
    assert app.press("escape").state.tab == "Ops"


def test_r_replays_the_marked_nodes(app):
    find(app, "aten::relu").press("space")
    find(app, "aten::mm").press("space", "r")
    assert replayed() == [100, 101]


def test_r_in_hotspots_replays_every_call_and_enter_lands_on_one(app):
    app.press("H", "r")
    assert replayed() == [100, 102]
    app.press("enter", "enter")
    assert (app.state.tab, app.selected) == ("Ops", "aten::relu")


def test_an_op_that_did_not_run_shows_why(app):
    app.press("ctrl+r").type("All of").type("")
    assert "3 of 4 ops ran, 1 skipped" in app.text
    assert "mine::hang" in app.cursor_row
    assert "skipped: not an ATen op" in app.text


def test_recorded_times_stand_beside_replayed_ones(pair, warm_commands):
    with App.open(*pair) as app:
        find(app, "aten::cross_entropy_loss").press("r")
        assert "recorded" in app.line_with("▾replayed")
        assert "×" in app.cursor_row


def test_a_run_is_repeated_with_flags_compared_and_deleted(app):
    find(app, "aten::mm").press("r", "ctrl+r").type("--dtype float64")
    assert app.line_with("●").count("aten::mm on cpu --dtype float64") == 1
    assert "dtype: default → float64" in app.press("=", "enter").text
    assert "float64" not in app.press("escape", "left").line_with("●")
    app.press("delete", "down", "enter", "delete", "escape")
    assert len(store.stored().runs) == 2
    app.press("delete", "enter")
    assert [run.settings.dtype for run in store.stored().runs] == ["float64"]


def test_the_prompt_exports_a_script_and_refuses_a_bad_flag(app, tmp_path):
    find(app, "aten::mm").press("ctrl+r", "enter").type("--colour red")
    assert "No such option" in app.text
    (tmp_path / "train.py").write_text("mine")
    app.press("ctrl+r", "enter").type(f"--export {tmp_path}/train.py")
    assert ("--force" in app.text, (tmp_path / "train.py").read_text()) == (True, "mine")
    app.press("ctrl+r", "enter").type(f"--export {tmp_path}/repro.py")
    assert "aten.mm.default(" in (tmp_path / "repro.py").read_text()


def test_a_stored_run_gives_times_to_an_et_when_it_is_next_opened(app, path):
    assert "replayed" not in app.text
    find(app, "aten::mm").press("r")
    with App.open(path, size=(80, 24)) as again:
        assert "replayed" in again.line_with("name")
        assert "aten::mm" in again.press("H").cursor_row
        assert "1 of 1 op ran" in again.press("R").text


def test_the_app_stays_live_while_an_op_hangs_and_x_cancels(path, monkeypatch):
    monkeypatch.chdir(ROOT / "tests/engine/replay")
    with App.open(path) as app:
        find(app, "mine::hang").press("ctrl+r", "enter")
        app.shell.paste("--import custom_ops")
        app.press("enter", wait=False).wait_for("Checking ops")
        assert "A replay is running" in app.press("O", "up", "r", wait=False).text
        assert app.selected == "aten::relu"
        assert "Cancelled" in app.press("X").text
        assert store.stored().runs == []


def test_without_torch_r_says_what_to_install(path, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ImportError('No module named torch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with App.open(path, size=(160, 30)) as app:
        find(app, "aten::mm").press("r")
        assert "Replay needs torch" in app.text
        assert "pip install torch" in app.press("z").text


def test_r_on_the_critical_path_replays_its_ops(pair, warm_commands):
    with App.open(*pair, step=2) as app:
        assert "critical path of step 2" in app.press("C", "r").line_with("●")


def test_every_rank_replays_together(samples, warm_commands):
    with App.open(samples / "ddp", step=2) as app:
        app.press("ctrl+r").type("every rank").type("--mode comm")
        assert {op.rank for op in store.load("last").calls} == {0, 1}
        assert "c10d::allreduce_" in app.cursor_row


def test_a_step_takes_all_threads_and_a_thread_only_the_step_in_view(warm_commands):
    shapes = {"Input Dims": [[4]], "Input type": ["float"]}
    path = saved(
        kineto_text(
            *(step(1, 0, 100), op("aten::relu", 10, 5, **shapes)),
            op("aten::tanh", 50, 5, tid=101, **shapes),
            *(step(2, 100, 100), op("aten::cos", 110, 5, **shapes)),
        )
    )
    with App.open(path, step=1) as app:
        find(app, "ProfilerStep").press("r")
        assert [call.name for call in store.load("last").calls] == ["aten::relu", "aten::tanh"]
        app.press("O", "home", "r")
        assert [call.name for call in store.load("last").calls] == ["aten::relu"]


def test_notes_that_do_not_fit_are_counted_and_a_key_shows_them(pair, warm_commands):
    with App.open(*pair, size=(60, 20)) as app:
        find(app, "aten::cross_entropy_loss").press("r")
        assert "press ." in app.line_with("more note")
        assert "inflated" in app.press(".").text
        assert "cpu (" in app.text


def test_a_run_of_all_ranks_leads_to_each_and_gives_each_its_times(tmp_path, warm_commands):
    job = companies.write(tmp_path, et_rank_0=companies.et(0), et_rank_1=companies.et(1))
    with App.open(job, rank=0) as app:
        app.press("ctrl+r").type("every rank").type("").press("g", "end", "enter")
        assert (app.state.rank, app.selected) == (1, "aten::cos")
        assert app.state.replayed.ids.tolist() == [3, 4, 5]


def test_the_marks_of_all_ranks_are_replayed_and_each_rank_shows_its_times(tmp_path, warm_commands):
    job = companies.write(tmp_path, et_rank_0=companies.et(0), et_rank_1=companies.et(1))
    with App.open(job, rank=0) as app:
        find(app, companies.OPS[0]).press("space", "}")
        find(app, companies.OPS[2]).press("space", "r")
        assert [(op.rank, op.source_id) for op in store.load("last").calls] == [(0, 10), (1, 12)]
    with App.open(job, rank=0) as app:
        assert app.state.replayed.ids.tolist() == [3]
        assert app.press("}").state.replayed.ids.tolist() == [5]
