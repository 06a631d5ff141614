"""A rank in several files, with time between them that none recorded. Times are in microseconds."""

import pytest

import et_engine
from et_engine import Scope
from et_engine.analysis.critical_path import critical_path
from et_engine.analysis.findings import diagnose
from tests.build import kineto_text, open_rank, saved
from tests.engine.analysis.critical_path.events import (
    annotation,
    assert_sound,
    kernel,
    launch,
    op,
    predicted,
    step,
    walked,
)


def on_gpu(number, at):
    """The kernel outlasts the thread."""
    return (
        step(number, at, at + 100),
        op("aten::mm", at, at + 100),
        launch(at + 10, at + 20, 1),
        kernel("gemm", at + 30, at + 10_000, 1),
    )


def with_gloo(number, at):
    """6 ms waiting, 2 ms of ops, and 2 ms under no event."""
    return (
        op("c10d::allreduce_", at, at + 1000),
        annotation("gloo:all_reduce", at + 1000, at + 7000, tid=2),
        step(number, at + 7000, at + 7500),
        op("aten::add", at + 7000, at + 7500),
        op("aten::mul", at + 9500, at + 10_000),
    )


def files(program, *starts):
    header = {"distributedInfo": {"rank": 0}}
    texts = [kineto_text(*program(n, at), **header) for n, at in enumerate(starts, 1)]
    return open_rank(*(saved(text, f"part{n}.json") for n, text in enumerate(texts)))


def test_the_path_runs_through_each_file_and_names_the_time_between(tmp_path):
    trace = files(on_gpu, 0, 500_000, 900_000)
    path = critical_path(trace, Scope())
    assert [row for row in walked(path) if row[3] - row[2] > 100] == [
        ("gpu_compute", "gemm", 30, 10_000),
        ("untraced", "(not recorded)", 10_000, 500_000),
        ("gpu_compute", "gemm", 500_030, 510_000),
        ("untraced", "(not recorded)", 510_000, 900_000),
        ("gpu_compute", "gemm", 900_030, 910_000),
    ]
    assert "880 ms between this rank's files was not recorded" in path.warnings[0]
    assert predicted(path, {"gemm": 0.5}) == 910_000 - 3 * 4985
    assert predicted(path, {"gemm": 0}) == 880_000 + 3 * 100
    assert_sound(path)
    path.save(tmp_path / "path.zip")
    assert et_engine.restore_path(tmp_path / "path.zip").segments.equals(path.segments)


@pytest.mark.parametrize("program", [on_gpu, with_gloo])
@pytest.mark.parametrize("number", [1, 2])
def test_a_step_of_one_file_has_no_such_time(program, number):
    path = critical_path(files(program, 0, 500_000), Scope(step=number))
    assert not path.warnings
    assert_sound(path)


def test_the_verdict_on_a_gpu_leaves_that_time_out():
    verdict, found, _ = diagnose(files(on_gpu, 0, 500_000), Scope())
    assert (verdict.bound, verdict.window_ns) == ("compute-bound", 20_000_000)
    assert verdict.parts["compute"] == 2 * 9_970_000
    assert "490 ms between this rank's files is left out" in verdict.advice
    assert found["rule"].to_list() == ["heavy_kernel"]


def test_a_recorded_pause_is_found_and_the_time_between_files_is_not():
    trace = files(with_gloo, 0, 500_000)
    verdict, found, _ = diagnose(trace, Scope())
    assert verdict.bound == "communication-bound"
    parts = {part: ns for part, ns in verdict.parts.items() if ns}
    assert parts == {"compute": 4_000_000, "communication": 12_000_000, "host": 4_000_000}
    pause = found.filter(rule="between_ops").row(0, named=True)
    assert (pause["cost_ns"], pause["share"]) == (4_000_000, 0.2)
    assert "lasts 2.00 ms" in pause["evidence"]
    assert_sound(critical_path(trace, Scope()))
