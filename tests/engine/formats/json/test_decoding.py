"""The quick ways to decode give what the general ones give, whatever an event's neighbours are."""

from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from et_engine.formats.json.stream import WRONG_TYPE
from et_engine.formats.kineto.clock import NO_TIME
from et_engine.formats.kineto.reader import nanoseconds
from tests.build import PID, kernel, launch, op, span, trace_of
from tests.engine.formats.texts import by_text, counted


def read(texts):
    return nanoseconds(f"[{','.join(texts)}]".encode()).tolist()


@given(st.data(), st.lists(st.integers(1, 17), min_size=1, max_size=2), st.sampled_from([0, 1, 3]))
def test_times_of_one_width_or_several_are_exact(data, widths, decimals):
    wholes = st.one_of(st.integers(10 ** (width - 1), 10**width - 1) for width in widths)
    parts = st.text("0123456789", min_size=decimals, max_size=decimals)
    pairs = data.draw(st.lists(st.tuples(wholes, parts), min_size=1))
    texts = [f"{whole}.{part}".removesuffix(".") for whole, part in pairs]
    exact = [int(Decimal(text) * 1000) for text in texts]
    assert read(texts) == [ns if ns < 2**63 else NO_TIME for ns in exact]


def test_the_largest_time_is_exact_and_the_next_is_none():
    assert read(["9223372036854775.807"]) == [2**63 - 1]
    assert read(["9223372036854775.807", "9223372036854775.808"]) == [2**63 - 1, NO_TIME]


def test_a_comma_within_a_time_does_not_shift_the_times_after_it():
    texts = ['"1,5"', "[1, 2]", '{"a": 1, "b": 2}', '"2.5"', "3.000"]
    assert read(texts) == [NO_TIME, NO_TIME, NO_TIME, 2500, 3000]


@pytest.mark.parametrize("beside", [[], [op("mark", 0, 0) | {"ph": "i"}]], ids=["usual", "mixed"])
def test_an_event_reads_the_same_beside_any_other(beside):
    flow = {"ph": "s", "pid": True, "ts": 0}  # Nothing of a flow is used, so nothing is wrong.
    events = [op("a", 0, 100), launch(10, 10, 2**64 - 5), flow, kernel("k", 30, 40, 2**64 - 5)]
    trace = trace_of(*events[:2], *beside, *events[2:], op("b", 100, 1))
    assert trace.nodes.filter(name="a")["device_ns"].item() == 40
    assert trace.warnings == []


def test_a_span_that_is_not_of_the_usual_kind_is_kept_whole():
    trace = trace_of(
        op("a", 0, 100),
        span("xpu_op", "b", 10, 50),
        op("c", 20, 10, pid=str(PID), tid=str(PID)),
        op("d", 200, 10, tid="007"),
        op("e", 300, 10) | {"cat": 5},
        op("f", 400, 10),
    )
    rows = trace.nodes.filter(trace.nodes["depth"] > 1)["name", "depth", "category"].rows()
    assert [(name, depth) for name, depth, _ in rows[:3]] == [("a", 2), ("b", 3), ("c", 4)]
    assert rows[1][2] == "xpu_op" and len(rows) == 6
    assert trace.tracks["tid"].to_list() == [str(PID), "007"]
    assert counted(trace.warnings) == by_text({WRONG_TYPE: 1})
