"""The pane, the lane, the marks and the keys, on `TWO_STREAMS`."""

import json
from functools import partial

import numpy as np
import pytest

import et_engine
from et_engine.browse.replayed import ReplayedTimes
from et_tui.subjects.critical_path import saved_screen, signs
from tests.build import id_of, kineto_text, run, saved
from tests.drive import App
from tests.engine.analysis.critical_path.events import TWO_STREAMS, US, kernel, launch, op, step
from tests.engine.browse import companies

WIDE = (120, 40)


@pytest.fixture
def app(two_streams):
    return App.open(two_streams, size=WIDE)


def go_to(app, name):
    app.state.jump(id_of(app.state.trace, name))
    return app.settle()


def palette(app, words):
    return app.press(":").type(words)


def test_the_pane_groups_by_op_by_event_or_not_at_all(app):
    app.press("C")
    assert "200 µs · by op" in app.text
    assert "70% gpu_comm" in app.text
    assert app.cursor_row.startswith("c10d::allreduce_ gpu_comm 140 µs")
    assert app.press("g").cursor_row.startswith("ncclAllReduce gpu_comm 140 µs")
    assert app.press("g", "down").cursor_row.startswith("cudaLaunchKernel cpu 10.0 µs 5.00 µs")
    assert app.selected == "cudaLaunchKernel"


def test_enter_or_a_double_click_lands_on_the_segment_and_escape_returns(app):
    app.press("C", "enter")
    assert (app.state.tab, app.selected) == ("Ops", "ncclAllReduce")
    assert app.press("escape").state.tab == "Critical path"
    assert app.click("launch_delay  5.00", double=True).selected == "ncclAllReduce"
    assert app.state.tab == "Ops"


def test_the_lane_shows_each_kind_in_proportion(app):
    lane = app.line_with(" critical ").split()[1]
    assert lane[0] + lane[len(lane) // 2] + lane[-1] == "▄▒░"
    assert lane.count("▒") == pytest.approx(0.7 * len(lane), abs=1)


def test_the_tree_and_the_timeline_mark_only_what_is_on_the_path(app):
    assert "◆ncclAllReduce" in go_to(app, "aten::item").line_with("stream 9")
    assert "◆" not in app.line_with("stream 7")
    go_to(app, "gemm")
    assert app.line_with("    gemm ")[0] == " "
    assert app.line_with("▾ aten::mm")[0] == "◆"
    assert "◆" not in palette(app, "marks of the critical").text


def test_an_op_whose_kernel_alone_is_on_the_path_has_another_mark():
    first = step(1, 0, 40), launch(0, 5, 1), kernel("first", 8, 50, 1)
    second = op("aten::relu", 10, 30), launch(15, 20, 2), kernel("second", 52, 90, 2)
    aside = launch(5, 6, 3), kernel("aside", 8, 40, 3, stream=9)
    app = go_to(App.open(saved(kineto_text(*first, *second, *aside)), size=WIDE), "aten::relu")
    assert app.line_with("▸ aten::relu")[0] == "◇"
    assert "◇" not in app.line_with("relu")
    assert "on path 40.0 µs (44%), all on the GPU" in app.text
    assert "slack" not in app.text and "slack" in app.press("i").text
    all_on_path = go_to(App.open(saved(kineto_text(*first, *second)), size=WIDE), "aten::relu")
    assert "◇" not in all_on_path.text and all_on_path.line_with("▸ stream 7")[0] == "◆"


def test_keys_walk_the_segments_both_ways_and_the_pane_follows(app):
    go_to(app, "aten::item")
    assert app.press("V").selected == "ncclAllReduce"
    assert "At 40.0 µs of the path: 140 µs gpu_comm" in app.lines[-1]
    assert "5.00 µs launch_delay" in app.press("V").lines[-1]
    walked = [app.press("c").selected for _ in range(4)]
    assert walked == ["ncclAllReduce", "cudaDeviceSynchronize", "aten::item", "ProfilerStep#1"]
    assert "ends here" in app.press("c").lines[-1]
    assert app.press("C", "g", "g", "V").cursor_row.startswith("aten::item cpu 5.00 µs 185 µs")


def test_the_key_stays_in_the_scope_and_says_when_a_segment_is_not():
    """The focused op's kernel queues behind one that was launched before the op."""
    first = step(1, 0, 40), launch(0, 5, 1), kernel("backlog", 8, 50, 1)
    second = op("aten::relu", 20, 30), launch(23, 28, 2), kernel("own", 50, 90, 2)
    app = go_to(App.open(saved(kineto_text(*first, *second)), size=WIDE), "aten::relu").press("f")
    scope = app.state.scope
    assert "backlog (from outside this scope" in app.press("c").lines[-1]
    assert app.press("c").lines[-1].endswith("gpu_compute, own")
    assert app.state.scope == scope and scope.node is not None


def test_the_details_give_slack_time_on_the_path_and_the_awaited_work(app):
    assert "slack 60.0 µs" in go_to(app, "gemm").text
    assert "on path 10.0 µs (5.0%)" in go_to(app, "aten::item").text
    assert "waits for ncclAllReduce" in app.text
    assert "145 µs (72%), with 5.00 µs of delay before it" in go_to(app, "ncclAllReduce").text


def test_the_slack_of_a_large_scope_is_worked_out_on_request(app, monkeypatch):
    monkeypatch.setattr(signs, "_MOST_FOR_SLACK", 3)
    assert "not worked out" in go_to(app, "gemm").press("i").line_with("slack")
    assert "60.0 µs" in palette(app, "slack").line_with(" slack  ")


def test_x_predicts_for_the_selection_a_row_or_a_hotspot(app):
    go_to(app, "ncclAllReduce").press("x", "enter")
    assert "If this ncclAllReduce took 0.5× as long: 200 µs → about 140 µs" in app.lines[-1]
    assert "about 370 µs" in go_to(app, "aten::mm").press("x").type("3").lines[-1]
    assert "not a factor" in app.press("x").type("half").text
    app.press("C", "down", "x").type("3")
    assert "about 370 µs (170 µs more, 85%) if every aten::mm took 3×" in app.press("down").text
    assert "If every record_param_comms" in app.press("H", "x").type("1").lines[-1]


def test_what_was_inferred_is_shown_and_in_full_when_zoomed():
    sync = TWO_STREAMS[-1] | {"name": "cudaStreamSynchronize"}
    app = App.open(saved(kineto_text(*TWO_STREAMS[:-1], sync)), size=(80, 24)).press("C")
    assert app.line_with("Links inferred").endswith("z for more")
    assert app.cursor_row.endswith("inferred")
    assert "enable_cuda_sync_events" in app.press("z").text


def test_a_path_is_saved_and_restored_with_its_scope(app, two_streams, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    go_to(app, "c10d::allreduce_").press("f")
    assert "Wrote path.zip" in palette(app, "Save the critical").press("enter").lines[-1]
    assert "exists already" in palette(app, "Save the critical").type(str(two_streams)).text
    assert "c10d::allreduce_: 160 µs" in run("critical-path", "--restore", "path.zip").stdout

    later = palette(App.open(two_streams, size=WIDE), "Restore a saved").press("enter")
    assert later.state.scope == app.state.scope
    assert "160 µs · by op · restored" in later.text
    assert "restored" not in later.press("u").text


def test_the_path_of_another_trace_is_refused_and_nothing_changes(app, samples, tmp_path):
    run("critical-path", samples / "ddp", "--save", file := tmp_path / "other.zip")
    assert "another trace" in palette(app, "Restore a saved").type(str(file)).text
    assert app.state.scope.step == 1
    assert "restored" not in app.press("C").text


def test_a_saved_path_opens_without_its_trace(two_streams, tmp_path):
    run("critical-path", two_streams, "--step", 1, "--save", file := tmp_path / "path.zip")
    app = App(partial(saved_screen.load, file), size=(80, 24))
    assert "trace.json  step 1" in app.lines[0]
    assert app.press("g").cursor_row.startswith("ncclAllReduce gpu_comm 140 µs")
    assert "about 140 µs" in app.press("x", "enter", "down").line_with("if every ncclAllReduce")


def test_the_overlay_is_written_from_the_app(app, tmp_path):
    palette(app, "trace for Perfetto").type(str(file := tmp_path / "marked.json"))
    events = json.loads(file.read_text())["traceEvents"]
    assert sum(event.get("cat") == "critical_path" for event in events) == 11


def test_an_et_shows_its_longest_chain_weighted_once_it_is_replayed(untimed):
    app = App.open(untimed, size=WIDE).press("C")
    assert "Longest dependency chain, by number of ops" in app.text
    assert app.press("down").selected == "aten::neg"
    trace = app.state.trace
    ids = np.array([id_of(trace, f"aten::{name}") for name in ("exp", "cos", "neg")])
    app.state.replayed = ReplayedTimes(trace, ids, np.array([2, 9, 3]) * US)
    assert "by replayed time" in app.settle().text
    assert app.cursor_row.startswith("aten::cos 9.00 µs")


def test_the_chain_is_weighted_by_a_stored_run_in_the_pane_and_the_command(untimed, monkeypatch):
    def latest_times(trace):
        return ReplayedTimes(trace, np.array([id_of(trace, "aten::cos")]), np.array([9 * US]))

    monkeypatch.setattr("et_engine.replay.store.latest_times", latest_times)
    assert App.open(untimed, size=WIDE).press("C").cursor_row.startswith("aten::cos 9.00 µs")
    assert "by replayed time (2 of 3 ops have none)" in run("critical-path", untimed).stdout


def test_a_later_rank_shows_and_saves_the_jobs_ids(tmp_path):
    job, file = companies.shifted(tmp_path / "job"), tmp_path / "path.zip"
    app = App.open(job, rank=1, step=1).press("C", "z", "g", "g", "home", "down")
    assert app.cursor_row.endswith(" 9")
    assert app.selected == "aten::relu"
    app.press(":").type("Save the critical path").type(str(file))
    assert set(et_engine.restore_path(file).segments["node"]) == {8, 9, 10, 11}
    app = App.open(job, rank=0).press(":").type("Restore a saved").type(str(file))
    assert (app.state.rank, app.state.scope.step, "restored" in app.text) == (1, 1, True)
