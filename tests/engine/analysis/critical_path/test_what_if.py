"""Slack and what-if, worked by hand on `TWO_STREAMS`. Times are microseconds."""

import pytest

from et_engine import Scope, TraceError
from et_engine.analysis.critical_path import critical_path
from tests.build import id_of, trace_of
from tests.engine.analysis.critical_path.events import (
    TWO_STREAMS,
    US,
    annotation,
    kernel,
    launch,
    op,
    path_of,
    predicted,
    slacks,
)


@pytest.fixture(scope="module")
def path():
    return path_of(*TWO_STREAMS)


@pytest.mark.parametrize(
    ("factors", "length"),
    [
        ({"nccl*": 2}, 200 + 140),
        ({"nccl*": 0.75}, 200 - 35),
        ({"nccl*": 0.5}, 200 - 60),  # Not 70 less: the gemm takes over.
        ({"nccl*": 0.5, "gemm": 0.5}, 200 - 70),
        ({"nccl*": 0, "gemm": 0}, 55 + 20),  # The thread alone, with no wait in the sync.
        ({"gemm": 0}, 200),
        ({"gemm": 2}, 200 + 100 - 60),
        ({"aten::mm": 0.5}, 200 - 10),
        ({"aten::item": 0}, 200 - 10),  # Its wait is not its own time.
        ({"no such name": 0}, 200),
    ],
)
def test_the_window_is_recomputed(path, factors, length):
    assert predicted(path, factors) == length


def test_launched_work_is_scaled_only_on_request(path):
    assert predicted(path, {"aten::mm": 3}) == 200 + 40
    # The call ends at 45, and the gemm runs from 50 to 350. The thread then needs 20.
    assert predicted(path, {"aten::mm": 3}, launched=True) == 350 + 20


def test_an_event_inside_another_that_matches_is_scaled_once():
    path = path_of(op("aten::linear", 0, 100), op("aten::addmm", 20, 80))
    assert predicted(path, {"aten::*": 0.5}) == 50
    assert path.what_if({"aten::*": 0.5}).matches == {"aten::*": 2}


def test_ids_pick_single_calls():
    trace = trace_of(op("mm", 0, 100), op("mm", 100, 140), op("mm", 140, 150))
    path, ids = critical_path(trace, Scope()), [id_of(trace, "mm", at) for at in range(3)]
    assert predicted(path, {ids[1]: 0}) == 110
    assert predicted(path, {(ids[0], ids[2]): 0}) == 40


@pytest.mark.parametrize("factor", [-1, float("nan"), float("inf"), 1001])
def test_a_factor_out_of_range_is_refused(path, factor):
    with pytest.raises(TraceError, match="not a factor"):
        path.what_if({"gemm": factor})


def test_slack_is_zero_on_the_path_and_the_spare_time_off_it(path):
    slack = slacks(path)
    assert (slack["ncclAllReduce"], slack["aten::mm"], slack["gemm"]) == (0, 0, 60)


def test_work_that_the_window_does_not_wait_for_has_unlimited_slack():
    before = launch(0, 5, 1), kernel("earlier", 8, 50, 1)
    path = path_of(*before, annotation("part", 10, 100), op("work", 10, 100), annotation="part")
    assert (path.length_ns, slacks(path)["earlier"]) == (90 * US, None)
