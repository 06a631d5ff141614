"""The flame graph, and callers and callees."""

import numpy as np
import pytest

from et_engine.analysis.hotspots.callers import callers
from et_engine.analysis.hotspots.flame import flame, layout
from et_engine.arrays.types import NONE
from et_engine.browse.tree import Frames
from et_engine.model.scope import Scope
from tests.build import (
    frame,
    job_of,
    kineto_text,
    op,
    open_rank,
    run,
    run_json,
    saved,
    step,
    trace_of,
)
from tests.drive import App
from tests.engine.analysis.source.cases import raw_events, training, words


def stacks(graph):
    """Each stack, less its thread: calls, self, total and device time."""
    columns = (graph.calls, graph.self_ns, graph.total_ns, graph.device_ns)
    return {
        ";".join(graph.stack(path)[1:]).replace("nn.Module: ", ""): tuple(c[path] for c in columns)
        for path in range(len(graph.calls))
    }


def copies():
    """`copy` is called twice from `to`, for 10 and 20, and once from `clone`, for 40."""
    return [
        *(op("to", 0, 15), op("copy", 1, 10)),
        *(op("to", 100, 25), op("copy", 101, 20), op("fill", 105, 4)),
        *(op("contiguous", 200, 60), op("clone", 201, 50), op("copy", 202, 40), op("fill", 203, 3)),
    ]


def rows(frame):
    return frame.select("relation", "depth", "name", "calls", "total_ns").rows()


def test_modules_of_one_class_merge_and_hidden_frames_give_them_their_time():
    found = stacks(flame(trace_of(*training()), Scope(), Frames.MODULES))
    assert found["Net"] == (1, 400 - 100 - 30 - 150, 400, 275)
    assert found["Net;Linear"] == (2, 40 + 50, 250, 270)
    assert found["Net;Linear;aten::addmm;cudaLaunchKernel;gemm"] == (2, 0, 0, 270)


def test_instances_can_be_told_apart():
    found = stacks(flame(trace_of(*training()), Scope(), Frames.MODULES, instances=True))
    assert found["Net_0;Linear_0"] == (1, 40, 100, 70)
    assert found["Net_0;Linear_1"] == (1, 50, 150, 200)


def test_steps_merge_and_so_do_methods_of_different_objects():
    method = "<built-in method item of Tensor object at 0x{}>".format
    trace = trace_of(
        *(step(1, 0, 10), frame(method("a0"), 1, 2)), *(step(2, 10, 20), frame(method("b0"), 11, 3))
    )
    found = stacks(flame(trace, Scope(), Frames.ALL))
    assert found["ProfilerStep;<built-in Tensor.item>"] == (2, 5, 5, 0)


@pytest.mark.parametrize("frames", Frames)
def test_a_step_is_as_wide_whichever_frames_show(samples, frames):
    path = samples / "cpu.kineto.json.gz"
    length = next(e["dur"] for e in raw_events(path) if e["name"] == "ProfilerStep#2")
    graph = flame(open_rank(path), Scope(step=2), frames)
    assert graph.total_ns[graph.children(np.array([NONE]))].sum() == length


def test_boxes_are_as_wide_as_their_time_and_the_widest_comes_first():
    graph = flame(trace_of(*copies()), Scope(), Frames.ALL)
    drawn = [
        [(graph.name(box.path), box.left, box.right) for box in row]
        for row in layout(graph, NONE, False, 10)[1:]
    ]
    assert drawn == [
        [("contiguous", 0, 6), ("to", 6, 10)],
        [("clone", 0, 5), ("copy", 6, 9)],
        [("copy", 0, 4)],  # Each `fill` is under half a cell wide.
    ]


def test_callers_share_out_the_time_of_the_subject():
    assert rows(callers(job_of(*copies()), Scope(), "copy", depth=2)) == [
        ("self", 0, "copy", 3, 70),
        ("caller", 1, "clone", 1, 40),
        ("caller", 2, "contiguous", 1, 40),
        ("caller", 1, "to", 2, 30),
        ("caller", 2, "thread 100", 2, 30),
        ("callee", 1, "fill", 2, 7),
    ]


def test_a_call_inside_another_of_its_name_is_not_counted_twice():
    job = job_of(op("sum", 0, 100), op("sum", 10, 60))
    assert rows(callers(job, Scope(), "sum"))[0] == ("self", 0, "sum", 1, 100)


@pytest.mark.parametrize(
    ("name", "total"),
    [("Linear", 250), ("Linear_1", 150), ("*addmm", 160), ("linear.py(124): forward", 210)],
)
def test_the_command_takes_a_class_an_instance_a_glob_or_a_hidden_frame(name, total):
    found = run_json("callers", saved(kineto_text(*training())), "--of", name)
    assert found["rows"][0]["total_ns"] == total


def test_the_command_prints_both_trees():
    printed = run("callers", saved(kineto_text(*copies())), "--of", "clone").stdout
    assert [line.split()[0] for line in printed.splitlines() if line] == [
        *("called", "clone", "contiguous", "thread"),
        *("calls", "clone", "copy", "fill"),
    ]


@pytest.mark.parametrize(
    ("name", "reason"), [("c*", "3 names match"), ("cpy", "closest are 'copy'")]
)
def test_a_name_that_fits_none_or_many_is_refused(name, reason):
    result = run("callers", saved(kineto_text(*copies())), "--of", name)
    assert result.exit_code == 2
    assert reason in result.stderr


def test_the_flame_pane_moves_zooms_and_lands_in_the_tree():
    app = App.open(saved(kineto_text(*copies()))).press("home", "L", "j", "l")
    assert "to 40 ns, 40% of the scope self 10 ns ×2" in words(app)
    assert app.state.trace.col.start[app.state.selection] == 100  # The longer of the two.
    assert "▏contiguous" in app.text
    assert "▏contiguous" not in app.press("enter").text
    assert "▏contiguous" in app.press("escape").text
    app.press("j", ".")
    assert (app.state.tab, app.selected) == ("Ops", "copy")


def test_the_flame_pane_follows_the_selection_and_switches_to_host_time():
    app = App.open(saved(kineto_text(*training()))).press("/").type("Linear_1").press("L")
    assert "nn.Module: Linear 270 ns, 34% of the scope" in words(app)  # The GPU is busy for 69%.
    assert "nn.Module: Linear 250 ns" in words(app.press("g"))
    assert "nn.Module: Linear_1 200 ns" in words(app.press("g", ","))


def test_the_flame_pane_says_when_there_is_no_gpu_time():
    assert "No GPU time here" in App.open(saved(kineto_text(*copies()))).press("L", "g").text


def test_the_callers_pane_shows_the_hotspot_and_can_change_its_subject():
    app = App.open(saved(kineto_text(*copies()))).press("H", "j", "k", "A")
    assert "Callers · of copy" in app.text
    assert app.press("j").cursor_row.endswith("clone 40 ns 1 37 ns")
    assert app.selected == "clone"
    assert "Callers · of clone" in app.press(".").text
    assert "Callers · of copy" in app.press("escape").text
    assert app.press("home", "enter").cursor_row.endswith("fill 7 ns 2 7 ns")


def test_the_callers_pane_takes_a_thread_which_has_none():
    app = App.open(saved(kineto_text(*copies())), size=(80, 24)).press("home", "A")
    assert "Callers · of thread 100" in app.text and "called by" not in app.text
    assert app.cursor_row.startswith("▾ calls") and "to 40 ns 2 10 ns" in words(app)


def test_the_callers_of_a_module_hotspot_are_those_of_that_instance():
    app = App.open(saved(kineto_text(*training()))).press("H", "g").type("module")
    assert "called by 150 ns 200 ns 1" in words(app.press("j", "k", "A"))
