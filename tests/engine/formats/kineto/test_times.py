"""An impossible time stretches neither the timeline nor the sums."""

import pytest

from et_engine import Scope
from et_engine.formats.kineto.clock import BAD_LENGTH, BAD_START, HOUR, LEFT_OPEN, LONE_END
from tests.build import (
    annotation,
    kernel,
    kineto_text,
    launch,
    op,
    open_rank,
    run_json,
    saved,
    span,
    trace_of,
)
from tests.engine.formats.texts import by_text, counted

CLOCKS = {"epoch": 1_700_000_000 * 10**9, "uptime": 7 * 10**15, "just booted": 200 * 10**9}
on_each_clock = pytest.mark.parametrize("now", CLOCKS.values(), ids=CLOCKS)


def sound(now):
    """1,000 ns in all, in which the GPU is busy for 300."""
    return [
        op("a", now, 400),
        launch(now + 100, 100, 1),
        kernel("k", now + 300, 300, 1),
        op("b", now + 500, 500),
    ]


def with_odd(now, odd, times, copies=1):
    text = kineto_text(*sound(now), *[odd | {"ts": "TS", "dur": "DUR"}] * copies)
    for mark, value in zip(('"TS"', '"DUR"'), times, strict=True):
        text = text.replace(mark, str(value))
    return saved(text)


def check(path, now, warnings):
    summary = run_json("summary", path)
    assert Scope().window(open_rank(path)) == (now, now + 1000)
    assert summary["device"]["busy_ns"] == 300
    assert sum(row["total_ns"] for row in summary["top_ops"]) == 900
    assert counted(summary["warnings"]).items() >= by_text(warnings).items()


@on_each_clock
@pytest.mark.parametrize("odd", [op("odd", 0, 0), kernel("odd", 0, 0, 1)], ids=["op", "kernel"])
@pytest.mark.parametrize(
    "start", [0, "-9223372036854775.808", 2**64 - 1, "1e300", "null", '"soon"', "nan", -(10**12)]
)
def test_an_event_with_an_impossible_start_is_dropped(now, odd, start):
    check(with_odd(now, odd, (start, 5)), now, {BAD_START: 1})


@on_each_clock
def test_unset_starts_are_dropped_even_if_they_are_the_most(now):
    check(with_odd(now, kernel("odd", 0, 0, 1), (0, 0), 20), now, {BAD_START: 20})


@on_each_clock
@pytest.mark.parametrize("odd", [op("odd", 0, 0), kernel("odd", 0, 0, 1)], ids=["op", "kernel"])
@pytest.mark.parametrize("length", [-1, "-now", "now", 2**64 - 1, "1e999", "null", "inf", '"long"'])
def test_an_event_with_an_impossible_length_gets_none(now, odd, length):
    if length == "now" and now < HOUR:
        length = 2 * HOUR // 1000  # A shorter one could be real.
    length = str(length).replace("now", str(now // 1000))
    check(with_odd(now, odd, (f"{now // 1000}.450", length)), now, {BAD_LENGTH: 1})


def test_an_allocation_with_no_time_is_dropped():
    def allocation(time, total):
        args = {"Bytes": 8, "Addr": total, "Total Allocated": total, "Device Type": 0}
        return span("cpu_instant_event", "[memory]", time, 0, **args) | {"ph": "i"}

    now = CLOCKS["uptime"]
    path = saved(kineto_text(*sound(now), allocation(now + 10, 8), allocation(0, 16)))
    assert run_json("memory", path)["peak_ns"] == now + 10
    check(path, now, {BAD_START: 1})


def test_an_annotation_that_never_ended_lasts_as_long_as_the_trace():
    now = CLOCKS["uptime"]
    path = with_odd(now, annotation("open", 0, 0), (f"{now // 1000}.450", -1))
    check(path, now, {LEFT_OPEN: 1})
    assert open_rank(path).nodes.filter(name="open")["dur_ns"].item() == 550


@on_each_clock
def test_a_long_pause_and_a_long_wait_are_believed(now):
    events = [
        *sound(now),
        op("waits", now + 1000, HOUR // 2),
        op("late", now + HOUR // 2 + 1000, 1),
    ]
    assert trace_of(*events).warnings == []


def test_a_clock_may_start_at_zero():
    assert (trace_of(*sound(0)).warnings, Scope().window(trace_of(*sound(0)))) == ([], (0, 1000))


def test_begin_and_end_events_pair_up():
    def mark(phase, name, time):
        return {key: value for key, value in op(name, time, 0).items() if key != "dur"} | {
            "ph": phase
        }

    marks = (
        ("E", "", 0),
        ("B", "a", 10),
        ("B", "b", 20),
        ("E", "b", 50),
        ("E", "a", 90),
        ("B", "c", 95),
    )
    trace = trace_of(*(mark(*each) for each in marks))
    assert trace.nodes.filter(kind="op")["name", "dur_ns"].rows() == [
        ("a", 80),
        ("b", 30),
        ("c", 0),
    ]
    assert counted(trace.warnings) == by_text({LONE_END: 1, BAD_LENGTH: 1})
