"""`--follow`, while a folder fills as a running job's does."""

import gzip
import shutil
from pathlib import Path

import pytest

from et_engine.job.watching import Watcher
from et_engine.model.scope import Scope
from et_tui.app import follow_traces
from et_tui.explorer import following
from et_tui.explorer.panes.timeline import TimelinePane
from tests.build import kineto_text, op, run, step
from tests.drive import App
from tests.pty_terminal import COMMAND, Terminal

MS = 1_000_000
DDP = Path("samples/ddp")


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(following, "SECONDS_BETWEEN_LOOKS", 0.02)


def follow(folder, **scope):
    return App(lambda progress: follow_traces([folder], Scope(**scope), False, progress))


def cycle(rank, *steps):
    events = []
    for number in steps:
        start = number * 10 * MS
        events += [step(number, start, 9 * MS), op(f"op_{rank}_{number}", start + MS, 5 * MS)]
    return kineto_text(*events, distributedInfo={"rank": rank, "world_size": 3})


def test_a_folder_that_does_not_exist_opens_when_its_first_trace_comes(tmp_path):
    with follow(tmp_path / "out") as app:
        assert "Waiting for traces in" in app.text
        (tmp_path / "out").mkdir()
        (tmp_path / "out/train.log").write_text("loss 0.3\n")
        (tmp_path / "out/a.json").write_text(cycle(0, 1, 2))
        app.wait_for("Arrived: 1 file.", 10).settle()
        assert "op_0_2" in app.text and "following" in app.lines[0]


def test_the_place_is_kept_when_a_lower_rank_and_an_earlier_cycle_shift_the_ids(tmp_path):
    (tmp_path / "b2.json").write_text(cycle(1, 5, 6))
    with follow(tmp_path, step=5) as app:
        app.press("/").type("op_1_5").press("space", "/").type("op_1_5").press("w", "w", "H")
        state, shown = app.state, app.state.id_in_job(app.state.selection)
        zoom = state.own(TimelinePane)._window.length
        (tmp_path / "a.json").write_text(cycle(0, 5, 6))
        app.wait_for("Arrived: rank 0 (a.json).", 10)
        (tmp_path / "b1.json").write_text(cycle(1, 1, 2))
        app.wait_for("Arrived: steps 1", 10).settle()
        assert (state.rank, state.scope.step, state.tab) == (1, 5, "Hotspots")
        assert app.selected == "op_1_5"
        assert state.id_in_job(state.selection) == shown + 12  # Each file has six nodes.
        assert [state.trace.name(node) for node in state.marked] == ["op_1_5"]
        assert state.own(TimelinePane)._window.length == zoom < 9 * MS
        assert "rank 0" in app.press("K").text
        assert app.press("[").state.scope.step == 2
        assert app.press("<").state.scope.step == 5


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_is_taken_only_once_it_is_whole(tmp_path, pack):
    (tmp_path / "rank0.json").write_text(cycle(0, 1, 2))
    content = pack(cycle(1, *range(1, 40)).encode())
    watcher, file = Watcher([tmp_path]), tmp_path / "rank1.json"
    assert watcher.look()
    for size in (0, 5, len(content) // 2, len(content) - 1):
        file.write_bytes(content[:size])
        watcher._not_before.clear()
        assert not (watcher.look() or watcher.look())
        assert watcher.unfinished == {file}
        assert (watcher.job().ranks, watcher.job().warnings) == ([0], [])
    file.write_bytes(content)
    watcher._not_before.clear()
    assert [watcher.look() for _ in range(3)] == [False, True, False]
    assert watcher.job().ranks == [0, 1] and not watcher.unfinished


def test_a_file_that_is_written_over_stands_until_its_successor_is_whole(tmp_path):
    file = tmp_path / "trace.json"
    file.write_text(cycle(0, 1, 2))
    with follow(tmp_path) as app:
        file.write_text(cycle(0, 3, 4)[:-200])
        app.wait_for("1 file to come", 10)
        assert app.state.steps() == [1, 2] and "warning" not in app.text
        file.write_text(cycle(0, 3, 4))
        app.wait_for("Arrived: steps 3", 10)
        assert app.state.steps() == [3, 4]


@pytest.mark.parametrize("first, second", [("kineto", "et"), ("et", "kineto")])
def test_the_selection_outlasts_linking_and_every_tab_still_draws(tmp_path, first, second):
    shutil.copy(DDP / f"rank-1.{first}.json.gz", tmp_path)
    with follow(tmp_path) as app:
        app.press(*["tab"] * 20, "O", "/").type("aten::addmm")
        shutil.copy(DDP / f"rank-1.{second}.json.gz", tmp_path)
        app.wait_for("the ET of rank 1 linked", 20).settle()
        assert (app.selected, app.state.job.kind) == ("aten::addmm", "linked")
        shutil.copy(DDP / "rank-0.kineto.json.gz", tmp_path)
        app.wait_for("Arrived: rank 0", 20).settle()
        assert (app.selected, app.state.rank) == ("aten::addmm", 1)
        app.press(*["tab"] * 20)


def test_nothing_is_taken_while_a_prompt_is_open(tmp_path):
    (tmp_path / "a.json").write_text(cycle(0, 1, 2))
    with follow(tmp_path) as app:
        app.press("/")
        (tmp_path / "b.json").write_text(cycle(1, 1, 2))
        app.shell.attempt(app._posted.get(timeout=10))
        assert app.state.job.ranks == [0]
        app.press("escape").wait_for("Arrived: rank 1", 10)


def test_it_waits_for_the_rank_that_was_asked_for(tmp_path):
    (tmp_path / "a.json").write_text(cycle(0, 1, 2))
    with follow(tmp_path, rank=2) as app:
        assert "has no rank 2" in app.text
        (tmp_path / "c.json").write_text(cycle(2, 1, 2))
        assert app.wait_for("Arrived", 10).state.rank == 2


def test_it_is_refused_off_a_terminal(tmp_path):
    result = run(tmp_path, "--follow")
    assert result.exit_code == 2
    assert result.stderr.count("\n") == 1 and "needs a terminal" in result.stderr


def test_a_real_terminal_gets_nothing_while_nothing_changes(tmp_path):
    with Terminal(COMMAND, tmp_path, "--follow") as terminal:
        terminal.wait_for("Waiting for traces")
        (tmp_path / "a.json").write_text(cycle(0, 1, 2))
        terminal.wait_for("op_0_2")
        terminal.drain(1.5)
        (tmp_path / "train.log").write_text("loss 0.3\n")
        assert terminal.read(2.5) == b""
        (tmp_path / "b.json").write_text(cycle(1, 1, 2))
        terminal.wait_for("Arrived: rank 1 (b.json).")
        terminal.send("q")
        assert terminal.exit_code() == 0
