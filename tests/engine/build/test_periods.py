"""What a step costs. Times are milliseconds."""

import gzip
import json
from itertools import pairwise

import pytest

from et_engine.analysis.critical_path import critical_path
from et_engine.analysis.findings.diagnosis import findings, verdict
from et_engine.model.scope import Scope
from tests import build
from tests.build import kineto_text, open_rank, run, run_json, saved, trace_of
from tests.drive import App

MS = 1_000_000


def step(number, start, end, *ops):
    within = (build.op(name, start * MS + 10 * at, 5) for at, name in enumerate(ops, 1))
    return [build.step(number, start * MS, (end - start) * MS), *within]


def launched(at, start, end, **more):
    """A kernel, whose launch is not recorded if `at` is None."""
    event = build.kernel("gemm", start * MS, (end - start) * MS, start + 1, **more)
    return [event] if at is None else [build.launch(at * MS + 1000, 1000, start + 1), event]


def periods(trace):
    return [
        (start / MS, ns / MS) for start, ns in trace.steps["period_start_ns", "period_ns"].rows()
    ]


BEHIND = (*step(1, 0, 10), *launched(0, 1, 17), *step(2, 10, 20), *launched(10, 17, 40))


def test_a_period_runs_from_the_end_of_the_step_before_to_the_end_of_its_own_work():
    trace = trace_of(*BEHIND, *step(3, 50, 60), *launched(50, 51, 55))
    assert periods(trace) == [(0, 17), (17, 23), (50, 10)]
    assert trace.steps["dur_ns"].to_list() == [10 * MS] * 3


@pytest.mark.parametrize("launch", [0, None])
def test_the_first_period_begins_when_the_work_queued_before_it_ends(launch):
    trace = trace_of(*launched(launch, 6, 12), *step(1, 5, 10), *launched(5, 12, 20))
    assert periods(trace) == [(12, 8)]
    assert trace.nodes.filter(name="gemm").sort("start_ns")["step"].to_list() == [None, 1]


def test_every_answer_gives_the_period():
    path, trace, scope = saved(kineto_text(*BEHIND)), trace_of(*BEHIND), Scope(step=2)
    assert critical_path(trace, scope).length_ns == verdict(trace, scope).window_ns == 23 * MS
    assert [row["period_ns"] for row in run_json("summary", path)["steps"]] == [17 * MS, 23 * MS]
    assert "17.0 ms, 23.0 ms (10.0 ms on the host)" in run("summary", path).stdout
    gpu = run_json("gpu", path, "--step", 2)
    assert gpu["total"]["span_ns"] == gpu["steps"][0]["compute_ns"] == 23 * MS
    assert "| 23.0 ms | 10.0 ms |" in " ".join(run("report", path).stdout.split())
    assert "step 2 (2/2)  23.0 ms, host 10.0 ms" in App.open(path).text


@pytest.mark.parametrize(
    ("last", "length", "is_finished"),
    [
        ("abcdef", 10, True),
        ("", 1, False),  # The loop ended.
        ("abcd", 6, False),  # It broke off.
        ("x", 1, False),  # Code after the loop.
        ("abdef", 9, True),  # It skipped something.
        ("abcd", 12, True),
    ],
)
def test_the_last_step_is_unfinished_if_it_is_empty_or_breaks_off(last, length, is_finished):
    whole = (*step(1, 0, 10, *"abcdef"), *step(2, 10, 20, *"abcdef"))
    trace = trace_of(*whole, *step(3, 20, 20 + length, *last))
    assert trace.steps["is_finished"].to_list() == [True, True, is_finished]


def test_a_compiled_step_after_its_warm_up_is_finished():
    trace = trace_of(*step(1, 0, 90, *"abcdefgh"), *step(2, 90, 91, "graph"))
    assert trace.steps["is_finished"].all()


def test_a_cut_leaves_the_last_step_unfinished():
    text = kineto_text(*step(1, 0, 10, *"ab"), *step(2, 10, 20, *"ab"))
    assert open_rank(saved(text[:-40])).steps["is_finished"].to_list() == [True, False]


def test_an_unfinished_step_is_no_measure_of_the_others():
    trace = trace_of(*step(1, 0, 10, "a"), *step(2, 10, 20, "a"), *step(3, 20, 21))
    assert not {"warm_up", "slow_step"} & set(findings(trace, Scope())["rule"])


@pytest.mark.parametrize("command", ["summary", "findings", "gpu", "critical-path", "report"])
def test_a_step_that_costs_nothing_can_be_looked_at(command):
    path = saved(kineto_text(*BEHIND, *step(3, 20, 21)))
    assert periods(open_rank(path))[-1] == (40, 0)
    assert run(command, path, "--step", 3).exit_code == 0
    assert "unfinished" in App.open(path, step=3).press("G").lines[0]


@pytest.mark.parametrize(
    "name", ["tracelens/mi300_resnet_train", "hta/diff/control", "hta/diff/test"]
)
def test_public_periods_agree_with_the_raw_events(shared, name):
    path = shared / f"traces/{name}.json.gz"
    events = [
        e for e in json.loads(gzip.decompress(path.read_bytes()))["traceEvents"] if "dur" in e
    ]
    called = {e["args"]["correlation"]: e["ts"] for e in events if e["cat"] == "cuda_runtime"}
    work = [
        (called.get(e["args"]["correlation"], 0), e["ts"] + e["dur"])
        for e in events
        if e["cat"] in ("kernel", "gpu_memcpy", "gpu_memset")
    ]
    marks = [e for e in events if "ProfilerStep" in e["name"] and not e["cat"].startswith("gpu")]
    spans = sorted((e["ts"], e["ts"] + e["dur"]) for e in marks)
    ends = [max([b, *(end for at, end in work if a <= at < b)]) for a, b in spans]
    later = zip(spans[1:], pairwise(ends), strict=True)
    expected = [end - max(start, before) for (start, _), (before, end) in later]
    found = open_rank(path).steps["period_start_ns", "period_ns"].rows()
    assert [ns / 1000 for _, ns in found[1:]] == pytest.approx(expected, abs=0.01)
    assert all(start + ns <= following for (start, ns), (following, _) in pairwise(found))
