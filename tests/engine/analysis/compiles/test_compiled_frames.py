"""Which frames were compiled, and the findings on them. Times are microseconds."""

import pytest

from et_engine.analysis.compiles.frames import compiled_frames, has_compiles
from et_engine.analysis.findings.diagnosis import diagnose
from et_engine.model.scope import Scope
from tests.build import kineto_text, run, run_json, saved
from tests.engine.analysis.compiles.programs import (
    FORWARD,
    compiling,
    recompiling,
    region,
)
from tests.engine.analysis.findings.programs import US, annotation, op, step, trace_of

INNER = "_compile.compile_inner (dynamo_timed)"


def rows(trace, *keys, **scope):
    return compiled_frames(trace, Scope(**scope)).select(keys).rows()


def findings_of(trace, **scope):
    return {row["rule"]: row for row in diagnose(trace, Scope(**scope)).findings.to_dicts()}


def test_frames_with_their_counts_steps_and_breaks():
    keys = "name", "compiles", "recompiles", "steps", "compile_ns", "runs", "breaks"
    trace = trace_of(recompiling(stacks=False))
    assert rows(trace, *keys) == [
        ("frame 1", 3, 2, [1, 2, 3], 1300 * US, 3, 3),
        ("frame 0", 1, 0, [1], 300 * US, 3, 0),
    ]
    assert rows(trace, *keys, step=2) == [
        ("frame 1", 1, 1, [2], 400 * US, 1, 1),
        ("frame 0", 0, 0, [], 0, 1, 0),
    ]


def test_stacks_give_the_function_and_line():
    assert rows(trace_of(recompiling(stacks=True)), "name", "file", "line") == [
        ("rest of forward (model.py:44)", "src/model.py", 44),
        ("forward (model.py:41)", "src/model.py", 41),
    ]


@pytest.mark.parametrize(("stacks", "name"), [(False, "frame 1"), (True, "(model.py:44)")])
def test_time_goes_to_recompilation_or_to_compilation_and_not_to_both(stacks, name):
    found = findings_of(trace_of(recompiling(stacks)))
    again = found["recompilation"]
    assert again["cost_ns"] == (400 + 400 + 100) * US
    assert found["compilation"]["cost_ns"] == (300 + 400) * US
    assert name in again["title"]
    assert "2 times in steps 2, 3" in again["evidence"]
    assert ("with_stack=True" in again["suggestion"]) is not stacks
    assert not any("aten::mm" in row["title"] for row in found.values())
    # Each call takes 530, of which 400 is compiling.
    assert found["graph_break"]["cost_ns"] == 3 * 130 * US


def in_steps(*events):
    return trace_of(*[step(n, n * 1000, n * 1000 + 1000) for n in range(2)], *events)


def test_the_verdict_calls_only_a_first_compilation_paid_once():
    def verdict(*names):
        spans = [compiling(name, n * 1000 + 10, n * 1000 + 910) for n, name in enumerate(names)]
        return diagnose(in_steps(*spans), Scope()).verdict

    assert "paid once" in verdict("0/0", "1/0").advice
    assert "paid once" not in verdict("0/3", "0/4").advice
    assert verdict("0/3", "0/4").headline.startswith("Host-bound: compiling takes 90")
    assert verdict("0/3", "0/4").parts["compute"] == 0


def test_a_frame_that_recompiles_in_every_step_is_named_before_a_slower_one():
    trace = in_steps(
        compiling("0/1", 10, 710), compiling("2/5", 800, 900), compiling("2/6", 1800, 1900)
    )
    found = findings_of(trace)
    assert found["recompilation"]["title"].endswith("frame 2 in every step")
    assert "7 compilations" in found["recompilation"]["evidence"]
    assert "compilation" not in found


def test_a_reset_does_not_hide_a_recompilation():
    trace = in_steps(compiling("0/0", 10, 110), compiling("0/0", 1010, 1110))
    assert rows(trace, "compiles", "recompiles") == [(2, 1)]


@pytest.mark.parametrize(
    ("first", "second", "function", "expected"),
    [
        ("3/0", "3/1", None, ("frame 3", 2, 1)),
        (None, None, FORWARD, ("forward (model.py:41)", 2, 1)),
        (None, None, None, ("(frame not recorded)", 2, None)),
    ],
)
def test_older_releases_are_read_by_the_region_that_follows(first, second, function, expected):
    trace = in_steps(
        *(op(INNER, 10, 800), region(first, 810, 900, function)),
        *(op(INNER, 1010, 1810), region(second, 1820, 1900, function)),
    )
    assert rows(trace, "name", "compiles", "recompiles") == [expected]
    assert "paid once" not in diagnose(trace, Scope()).verdict.advice


def test_a_compilation_that_gave_no_region_is_not_given_a_later_one():
    trace = in_steps(op(INNER, 10, 800), op("aten::add", 810, 820), region("3/1", 830, 900))
    assert rows(trace, "frame", "compiles") == [(None, 1), ("3", 0)]


def test_the_users_own_annotation_is_no_compilation():
    assert not has_compiles(in_steps(annotation("dynamo", 10, 900), region("0/0", 20, 800)))


def test_the_command_covers_every_rank_with_the_jobs_ids():
    paths = [
        saved(kineto_text(*compiling(name, 0, end), distributedInfo={"rank": rank}))
        for rank, (name, end) in enumerate([("0/0", 100), ("0/1", 200)])
    ]
    found = run_json("compiles", *paths)["rows"]
    assert [(r["rank"], r["recompiles"], r["compile_ns"]) for r in found] == [
        (1, 1, 200 * US),
        (0, 0, 100 * US),
    ]
    assert run_json("compiles", *paths, "--node", found[0]["node"])["rows"] == found[:1]
    assert run("compiles", *paths, "--csv").stdout.startswith("rank,frame,name,")
    assert "Nothing was compiled" in run("compiles", saved(kineto_text(op("a", 0, 1)))).stdout
