"""Waits for collectives that run on worker threads. Times are in microseconds, worked by hand."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import et_engine
from et_engine import Scope
from et_engine.analysis.critical_path import critical_path
from tests.build import id_of, open_rank, trace_of
from tests.engine.analysis.critical_path.events import (
    annotation,
    assert_sound,
    frame,
    op,
    path_of,
    predicted,
    slacks,
    step,
    walked,
)

CALL, GLOO, OTHER = "c10d::allreduce_", "gloo:all_reduce", "gloo:broadcast"


def reducing(span_ends, *more, name=GLOO):
    """The thread queues at 1100, works until 3000, and goes on at 9000."""
    return (
        step(1, 0, 10_000),
        op("aten::mm", 0, 1000),
        op(CALL, 1000, 1100),
        annotation(name, 1150, span_ends, tid=2),
        op("aten::relu", 1100, 3000),
        op("aten::add", 9000, 10_000),
        *more,
    )


def collectives_on(path):
    assert_sound(path)
    return [row[1:] for row in walked(path) if row[1].startswith("gloo:")]


@pytest.mark.parametrize("name", [GLOO, "mpi:all_reduce"])
def test_the_path_goes_from_the_call_through_the_worker_to_the_thread_that_waited(name):
    trace = trace_of(*reducing(8900, name=name))
    path = critical_path(trace, Scope(step=1))
    assert walked(path) == [
        ("cpu", "aten::mm", 0, 1000),
        ("cpu", CALL, 1000, 1100),
        ("untraced", "(no event)", 1100, 1150),
        ("cpu_comm", name, 1150, 8900),
        ("untraced", "ProfilerStep#1", 8900, 9000),
        ("cpu", "aten::add", 9000, 10_000),
    ]
    assert path.segments.filter("inferred")["name"].to_list() == [name]
    assert "inferred from timing" in path.warnings[0]
    assert path.awaited_by(id_of(trace, "ProfilerStep#1")) == id_of(trace, name)
    assert predicted(path, {name: 0.5}) == 10_000 - 3875
    assert predicted(path, {name: 0}) == 3000 + 100 + 1000  # The relu takes over.
    assert predicted(path, {"aten::mm": 0}) == 9000
    assert (slacks(path)[name], slacks(path)["aten::relu"]) == (0, 5900)
    assert_sound(path)


def test_a_collective_is_a_kind_of_its_own_and_an_op_within_it_is_not(tmp_path):
    path = path_of(*reducing(8900, op("aten::copy_", 8000, 8400, tid=2)))
    path.save(tmp_path / "path.zip")
    for each in (path, et_engine.restore_path(tmp_path / "path.zip")):
        times = {kind: ns // 1000 for kind, ns in each.by_kind.items() if ns}
        assert times == {"cpu": 1000 + 100 + 400 + 1000, "cpu_comm": 7750 - 400, "untraced": 150}


def test_a_span_may_close_just_after_the_thread_has_woken():
    assert collectives_on(path_of(*reducing(9200))) == [(GLOO, 1150, 9000)]


def test_however_late_a_span_closes_it_was_waited_for_if_ddp_then_copies_its_bucket():
    copy = op("torch.distributed.ddp.reducer::copy_bucket_to_grad", 9050, 9100)
    assert collectives_on(path_of(*reducing(14_000, copy))) == [(GLOO, 1150, 9000)]
    assert collectives_on(path_of(*reducing(14_000))) == []


@pytest.mark.parametrize(
    "events",
    [reducing(2900), reducing(4000), reducing(8900, op("vision::nms", 3000, 9000))],
    ids=["hidden", "the pause goes on", "an op runs"],
)
def test_what_is_no_wait(events):
    assert collectives_on(path_of(*events)) == []


@pytest.mark.parametrize(
    "around",
    [
        frame("<built-in method wait>", 3010, 8950),
        op("_c10d_functional::wait_tensor", 3010, 8950),
        op("AllReduceFunction", 1000, 8950),
    ],
)
def test_a_wait_can_lie_in_a_frame_or_an_op(around):
    assert collectives_on(path_of(*reducing(8900, around))) == [(GLOO, 1150, 8900)]


def test_a_short_pause_is_a_wait_only_straight_after_the_call():
    events = op(CALL, 0, 10), annotation(GLOO, 20, 190, tid=2), op("aten::add", 200, 300)
    assert collectives_on(path_of(*events)) == [(GLOO, 20, 190)]
    assert collectives_on(path_of(*events, op("aten::mm", 20, 150))) == []


def test_a_hidden_collective_is_due_by_the_optimizer():
    path = path_of(*reducing(2900, annotation("Optimizer.step#SGD.step", 9000, 10_000)))
    assert slacks(path)[GLOO] == 6100
    assert predicted(path, {GLOO: 5}) == 1150 + 5 * 1750 + 1000


def test_of_two_that_end_in_one_pause_the_other_can_take_over():
    second = op("c10d::broadcast_", 3000, 3100), annotation(OTHER, 3100, 8000, tid=3)
    path = path_of(*reducing(8900, *second))
    assert collectives_on(path) == [(GLOO, 1150, 8900)]
    assert (slacks(path)[OTHER], predicted(path, {GLOO: 0})) == (900, 9100)


def test_a_collective_queued_behind_another_follows_it_and_still_needs_its_call():
    second = op("c10d::broadcast_", 3000, 3100), annotation(OTHER, 5000, 8900, tid=2)
    path = path_of(*reducing(5000, *second))
    assert collectives_on(path) == [(GLOO, 1150, 5000), (OTHER, 5000, 8900)]
    assert predicted(path, {GLOO: 0}) == 3100 + 3900 + 1100


def test_a_call_that_queued_no_span_shifts_no_match():
    path = path_of(*reducing(8900, op(CALL, 100, 200)))
    assert ("cpu", CALL, 1000, 1100) in walked(path)


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("number", [None, 1, 2, 3])
def test_a_recorded_job(samples, rank, number):
    path = critical_path(open_rank(samples / "ddp", rank=rank), Scope(rank=rank, step=number))
    assert_sound(path)
    if rank == 0:  # It waits about 30 ms of each step's 45 for the other.
        assert path.what_if({"gloo*": 0}).predicted_ns < path.length_ns / 2


_TIMES = st.lists(st.integers(0, 40).map(lambda n: n * 250), unique=True, max_size=12).map(sorted)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(_TIMES, _TIMES, _TIMES)
def test_any_timing_gives_a_sound_path(own, first, second):
    def pairs(times):
        return zip(times[::2], times[1::2], strict=False)

    ops = [op("aten::mm" if at % 2 else CALL, *span) for at, span in enumerate(pairs(own))]
    spans = [annotation(GLOO, *s, tid=t) for t, on in ((2, first), (3, second)) for s in pairs(on)]
    assert_sound(path_of(step(1, 0, 10_000), *ops, *spans, step=1))


def test_a_thread_that_records_no_calls_waits_for_each_in_turn():
    spans = [(GLOO, at + 500, at + 2900) for at in (0, 3000, 6000)]
    events = [annotation(*span, tid=2) for span in spans]
    path = path_of(op("aten::mm", 0, 100), *events, op("aten::add", 9000, 9100))
    assert collectives_on(path) == spans
    assert predicted(path, {GLOO: 0}) == 9100 - 3 * 2400


def test_a_span_that_ends_before_the_main_thread_begins():
    events = annotation(GLOO, 0, 900, tid=2), op("aten::add", 1000, 1100)
    assert collectives_on(path_of(*events, annotation=GLOO)) == [(GLOO, 0, 900)]
