"""A library's frames fold into the user's, everywhere that a frame is named. Times are in ns."""

import numpy as np
import pytest

from et_engine.analysis.hotspots.ranking import hotspots
from et_engine.analysis.snapshot.stacks import SnapshotStacks
from et_engine.analysis.source.provenance import origin_of
from et_engine.model.scope import Scope
from tests.build import frame, id_of, kineto_text, op, saved, step, trace_of
from tests.drive import App

MAIN, LOSS = "tune.py(30): main", "tune.py(21): compute_loss"
TRAIN, MODEL = "transformers/trainer.py(9): train", "transformers/gpt2.py(54): forward"
STACK = [frame(MAIN, 10, 900), frame(TRAIN, 20, 800), frame(LOSS, 30, 500), frame(MODEL, 40, 400)]
EVENTS = [step(1, 0, 910), *STACK, op("aten::mm", 50, 300), op("aten::add_", 600, 100)]


def self_times(trace, by):
    rows = hotspots(trace, Scope(), by)["name", "self_ns"].rows()
    return {name: time for name, time in rows if not name.startswith("(")}


def test_a_librarys_time_goes_to_the_users_function_that_called_it():
    trace = trace_of(*EVENTS)
    assert self_times(trace, "source") == {LOSS: 500, MAIN: 400}
    assert self_times(trace, "library") == {MODEL: 400, TRAIN: 300, LOSS: 100, MAIN: 100}


def test_an_op_knows_both_the_users_function_and_the_librarys():
    trace = trace_of(*EVENTS)
    found = origin_of(trace, id_of(trace, "aten::mm"))
    assert (found.frame, found.library) == (LOSS, MODEL)


@pytest.mark.parametrize("stray", [[], [frame("little_known/log.py(3): note", 900, 5)]])
def test_a_library_that_is_the_whole_program_stands_in_for_the_user(stray):
    serve = "vllm/engine.py(5): step"
    trace = trace_of(frame(serve, 0, 1000), op("aten::mm", 50, 300), *stray)
    assert self_times(trace, "source")[serve] == 1000 - 5 * len(stray)


def test_the_tree_shows_the_users_frame_beneath_a_library_and_v_unfolds_it():
    app = App.open(saved(kineto_text(*EVENTS)), size=(80, 40)).press("/").type("aten::mm")
    assert "▾ " + LOSS in app.text
    assert "trainer.py" not in app.text
    assert "▾ trainer.py(9): train" in app.press(*"vvvv").text
    assert "own code and libraries" in app.text


def test_a_snapshots_site_is_the_users_line_or_else_a_librarys():
    names = [MAIN, TRAIN, LOSS, MODEL, "torch/nn/functional.py(9): linear"]
    stacks = SnapshotStacks(names, np.array([0, 1, 2, 3, 4, 1, 3, 4]), np.array([5, 8]))
    assert stacks.sites["source"].to_list() == [LOSS, MODEL]
    assert stacks.brief == [[MAIN, LOSS, MODEL], [TRAIN, MODEL]]
