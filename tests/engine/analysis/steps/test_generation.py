"""A plain generate(), which marks nothing."""

import pytest

from et_engine import load
from tests.build import kineto_text, op, saved, step
from tests.engine.analysis.steps.programs import NODE, US, at

LARGE, SMALL = 64, 32


def forward(t, length, keys, width=LARGE):
    """A pass from `t` to the choice of its token 80 later, for two sequences."""

    def shaped(name, start, *dims):
        return at(op, name, start, 5, **{"Input Dims": dims, "Input type": ["float", "float"]})

    return [
        shaped("aten::embedding", t, [300, width], [2, length]),
        shaped("aten::embedding", t + 10, [1024, width], [1, length]),
        shaped("aten::scaled_dot_product_attention", t + 20, [2, 4, length, 8], [2, 4, keys, 8]),
        at(op, "aten::mm", t + 30, 40),
        at(op, "aten::argmax", t + 75, 5),
        at(op, "aten::cat", t + 85, 5),
    ]


def opened(passes, *more):
    events = [event for n, each in enumerate(passes) for event in forward(100 * n, *each)]
    return load(saved(kineto_text(*events, *more)))


def test_with_no_marks_a_step_runs_from_the_embedding_to_the_choice_of_a_token():
    trace = opened([(20, 20), (1, 21), (1, 22)])
    assert set(trace.steps["found_by"]) == {"tokens"}
    assert trace.step_times()["phase", "requests", "tokens", "period_ns", "gap_ns"].rows() == [
        ("prefill", 2, 40, 80 * US, None),
        ("decode", 2, 2, 80 * US, 20 * US),
        ("decode", 2, 2, 80 * US, 20 * US),
    ]


@pytest.mark.parametrize(
    "more", [[at(op, NODE, 400, 5)], [at(op, "aten::mm", 400 + n, 1) for n in range(3)]]
)
def test_passes_that_are_only_a_part_of_the_work_are_no_steps(more):
    assert opened([(20, 20)] * 3, *more).steps.is_empty()


DRAFTED = [(20, 20, SMALL), (1, 21, SMALL), (22, 22), (2, 23, SMALL), (1, 24, SMALL), (3, 25)]


@pytest.mark.parametrize(
    ("passes", "phases"),
    [
        (DRAFTED, "draft draft prefill draft draft verify"),
        ([(20, 20), (4, 24), (4, 26), (1, 27)], "prefill verify verify decode"),
        ([(16, 16), (16, 32), (5, 37), (1, 38)], "prefill prefill prefill decode"),
        ([(16, 99), (16, 99), (5, 99), (1, 99)], "prefill prefill prefill decode"),
        ([(9, 9), (1, 10), (5, 15), (1, 16)], "prefill decode prefill decode"),
    ],
    ids=["a draft model", "rejected tokens", "chunks", "a static cache", "a second turn"],
)
def test_speculation_is_told_from_other_passes_that_add_to_a_cache(passes, phases):
    assert opened(passes).step_times()["phase"].to_list() == phases.split()


def test_a_step_that_holds_several_passes_adds_them_up():
    rounds = opened(DRAFTED, at(step, 0, 0, 300), at(step, 1, 300, 300)).step_times()
    assert rounds["phase", "tokens"].rows() == [("mixed", 86), ("speculative", 12)]
    whole_call = opened([(20, 20), (1, 21), (1, 22)], at(step, 0, 0, 300)).step_times()
    assert whole_call["phase", "requests", "tokens"].rows() == [("mixed", 2, 44)]
