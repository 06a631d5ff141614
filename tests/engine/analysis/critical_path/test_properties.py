"""Generated schedules. The truth comes from running the simulator again, not from a graph."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from et_engine import Scope
from et_engine.analysis.critical_path import critical_path
from et_engine.analysis.critical_path.saved import restore
from tests.build import saved, trace_of
from tests.engine.analysis.critical_path import events as make
from tests.engine.analysis.critical_path.events import (
    assert_sound,
    path_of,
    predicted,
    slacks,
    walked,
)
from tests.engine.analysis.critical_path.simulate import Run, programs

few = settings(max_examples=25)  # Each indexes a trace.


def assert_follows(path, end, start):
    """Two events that end together are equally true causes, and either may be taken."""
    found, true = walked(path)[::-1], end.path_from(start)[::-1]
    for at, (ours, theirs) in enumerate(zip(found, true, strict=False)):
        if ours != theirs:
            assert ours[0].startswith("gpu_") and theirs[0].startswith("gpu_"), at
            assert ours[1] != theirs[1] and ours[3] == theirs[3], at
            return
    assert len(found) == len(true)


@few
@given(programs)
def test_the_path_is_the_true_chain_of_causes(program):
    run = Run(program)
    trace = trace_of(*run.events)
    assert_follows(critical_path(trace, Scope()), run.end, 0)
    for number, (start, end) in enumerate(run.steps):
        path = critical_path(trace, Scope(step=number))
        assert_follows(path, end, start)
        assert path.warnings == []


@few
@given(programs, st.data())
def test_what_if_equals_running_the_changed_program(program, data):
    run = Run(program)
    path = path_of(*run.events)
    changes = st.dictionaries(st.sampled_from(run.names), st.sampled_from([0, 0.5, 2, 7]))
    for factors in [data.draw(changes) for _ in range(3)]:
        lengths = {name: lambda usual, by=by: int(usual * by) for name, by in factors.items()}
        assert predicted(path, factors) == Run(program, lengths).end.time


@few
@given(programs)
def test_slack_is_the_most_that_an_event_can_grow_for_free(program):
    run = Run(program)
    slack = slacks(path_of(*run.events))
    for name in run.names:
        for beyond in (0, 1):
            longer = Run(program, {name: int(slack[name] + beyond).__add__})
            assert longer.end.time == run.end.time + beyond, name


@st.composite
def any_events(draw):
    """Times that obey nothing: spans cross, kernels precede their calls, records lie."""
    start = draw(st.integers(0, 120))
    span = start, start + draw(st.sampled_from([0, 1, 5, 20, 70]))
    tid, stream = draw(st.sampled_from([100, 101])), draw(st.sampled_from([7, 9]))
    id, other = draw(st.integers(1, 6)), draw(st.integers(1, 6))
    calls = ["LaunchKernel", "Memcpy", "StreamSynchronize", "DeviceSynchronize", "EventSynchronize"]
    record = draw(st.sampled_from(["Stream Sync", "Event Sync", "Stream Wait Event"]))
    return draw(
        st.sampled_from(
            [
                make.op("op", *span, tid=tid),
                make.op(make.BACKWARD, *span, tid=tid),
                make.annotation("range", *span, tid=tid),
                *(make.call(f"cuda{name}", *span, id, tid=tid) for name in calls),
                *[make.kernel("kernel", *span, id, stream=stream)] * 4,
                make.copy("Memcpy DtoH", *span, id, stream=stream),
                make.record(record, *span, id, stream=stream, recorded=(7, other)),
            ]
        )
    )


@pytest.mark.parametrize("scope", [{}, {"step": 1}])
@few
@given(st.lists(any_events(), min_size=3, max_size=25))
def test_any_times_give_a_sound_path_that_survives_saving(scope, events):
    path = path_of(make.step(1, 30, 100), *events, **scope)
    assert_sound(path, graph_agrees=False)
    assert predicted(path, {"kernel": 0.5}) <= path.length_ns / make.US
    assert predicted(path, {"kernel": 2}) >= path.length_ns / make.US
    path.save(file := saved(b"").with_name("path.zip"))
    assert restore(file).segments.equals(path.segments)
