"""Hiding Python frames, and the look-ups behind the tree and the timeline."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from et_engine.analysis.gpu.during import device_during
from et_engine.browse import tree
from et_engine.browse.search import names_containing
from et_engine.browse.tree import Frames, Outline
from et_engine.browse.window import TimelineSpans
from et_engine.model.scope import Scope
from tests.build import frame, id_of, kernel, kineto_text, launch, op, saved, step, trace_of
from tests.drive import App

OWN, TORCH, MODULE = "train.py(7): main", "torch/nn/modules/module.py(9): _call", "nn.Module: Net_0"


@pytest.fixture
def app():
    events = [step(1, 0, 900), frame(OWN, 10, 800), frame(MODULE, 20, 600), frame(TORCH, 30, 500)]
    return App.open(saved(kineto_text(*events, op("aten::mm", 40, 300))), size=(80, 24))


def self_times(app):
    """Each row's name and self time, after opening all of them."""
    app.press("home", "*")
    lines = [re.sub(r" \S+% \S*", " ", line) for line in app.lines]  # Less the share and its bar.
    rows = [line[1:].lstrip("▾▸ ").split() for line in lines if line.endswith(" ns")]
    return [(" ".join(row[:-4]), int(row[-2])) for row in rows if row[-3] == "ns"]


def test_v_hides_frames_and_gives_their_time_to_the_row_above(app):
    mm, step_name = ("aten::mm", 300), "ProfilerStep#1"
    assert self_times(app) == [(step_name, 100), (OWN, 200), ("Net_0", 100 + 200), mm]
    assert self_times(app.press("v")) == [(step_name, 100 + 200), ("Net_0", 100 + 200), mm]
    assert self_times(app.press("v")) == [(step_name, 600), mm]
    assert self_times(app.press("v"))[2:] == [("Net_0", 100), ("module.py(9): _call", 200), mm]


def test_jumping_to_a_hidden_frame_shows_it(app):
    assert "module.py(9): _call" in app.press("/").type("_call").cursor_row


def test_a_tree_ten_thousand_deep_opens_to_its_leaf():
    events = [op(f"op{depth}", depth, 20_001 - 2 * depth) for depth in range(10_000)]
    app = App.open(saved(kineto_text(*events))).press("/").type("op9999")
    assert app.cursor_row.startswith("op9999 3 ns")


names = st.sampled_from([OWN, TORCH, MODULE, "aten::mm"])
calls = st.recursive(
    st.tuples(names, st.just([])), lambda inner: st.tuples(names, st.lists(inner, max_size=5))
)


def lay_out(call, start, events):
    """Each call spends 1 ns before its first child and 1 ns after each."""
    name, children = call
    end = start + 1
    for child in children:
        end = lay_out(child, end, events) + 1
    events.append((op if name == "aten::mm" else frame)(name, start, end - start))
    return end


@given(st.lists(calls, max_size=6), st.sampled_from(Frames), st.booleans())
def test_every_row_is_its_self_time_plus_its_children(monkeypatch, forest, frames, in_bulk):
    monkeypatch.setattr(tree, "_HOPS", 2 if in_bulk else 10**6)
    monkeypatch.setattr(tree, "_PIECE", 3)
    monkeypatch.setattr(tree, "_FEW_PARENTS", 0 if in_bulk else 10**6)
    events = []
    lay_out(("aten::mm", forest), 0, events)
    trace = trace_of(*events)
    outline, dur = Outline(trace, frames), trace.col.dur
    gone = {"own code": [TORCH], "modules": [TORCH, OWN], "ops only": [TORCH, OWN, MODULE]}
    gone["own code and libraries"] = [TORCH]
    wanted = sorted(e["name"] for e in events if e["name"] not in gone.get(frames.value, []))
    seen, levels = [], [outline.children(trace.tracks["id"][0])]
    while levels:
        level = levels.pop()
        for node, own in zip(level.tolist(), outline.self_times(level), strict=True):
            seen.append(trace.name(node))
            levels.append(outline.children(node))
            assert own + dur[levels[-1]].sum() == dur[node]
    assert sorted(seen) == wanted


@given(st.lists(st.tuples(st.integers(0, 60), st.integers(1, 25)), min_size=1, max_size=8))
def test_a_cell_is_as_busy_as_the_nanoseconds_in_it_that_an_event_covers(intervals):
    trace = trace_of(*(kernel("k", start, dur, n) for n, (start, dur) in enumerate(intervals)))
    edges = np.arange(0, 81, 8)
    cells = TimelineSpans(trace, trace.stream_events(0)).cut(edges)
    covered = {t for start, dur in intervals for t in range(start, start + dur)}
    for left, busy, owner in zip(edges, cells.busy, cells.owner, strict=False):
        assert busy * 8 == len(covered & {*range(left, left + 8)})
        if busy:
            assert left - trace.col.dur[owner] < trace.col.start[owner] < left + 8


def test_the_gpu_is_not_idle_while_it_runs_an_earlier_steps_kernel():
    late = launch(10, 5, 1), kernel("late", 90, 50, 1)
    trace = trace_of(step(1, 0, 100), *late, step(2, 100, 100), op("aten::add", 100, 100))
    during = device_during(trace, Scope(node=id_of(trace, "aten::add")))
    assert (during.span_ns, during.compute_ns, during.idle_ns) == (100, 40, 60)
    period = device_during(trace, Scope(step=2))  # It begins when that kernel ends, at 140.
    assert (period.span_ns, period.compute_ns, period.idle_ns) == (60, 0, 60)
    assert trace.col.step[id_of(trace, "late")] == 1


def test_a_query_is_literal_but_for_the_star():
    names = ["a[0]?", "A0x", "aten::addmm"]
    assert names_containing(names, "[0]?").tolist() == [True, False, False]
    assert names_containing(names, "a*M").tolist() == [False, False, True]
