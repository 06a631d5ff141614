"""A table and its analyses are the same at once as in blocks and through scratch files."""

from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from et_engine.arrays import blocks, mapped
from et_engine.workers import threads
from tests.build import (
    annotation,
    frame,
    kernel,
    kineto_text,
    launch,
    op,
    open_rank,
    run_json,
    saved,
    trace_of,
)

SAMPLES = Path(__file__).parents[3] / "samples"


@pytest.fixture
def shrink(tmp_path, monkeypatch):
    def to(block):
        monkeypatch.setenv("ET_TUI_CACHE_DIR", str(tmp_path / f"cache-{block}"))
        monkeypatch.setattr(blocks, "BLOCK", block)
        monkeypatch.setattr(mapped, "SPILL_ROWS", block)
        monkeypatch.setattr(mapped, "LARGE_BYTES", 0)
        monkeypatch.setattr(mapped, "ASIDE_BYTES", block)
        monkeypatch.setattr(threads, "LONG_ROWS", 0)
        monkeypatch.setenv("ET_TUI_WORKERS", "2")

    return to


@pytest.mark.parametrize("name", ["cpu.kineto.json.gz", "cpu.et.json.gz"])
def test_a_sample_has_the_same_table(shrink, name):
    whole = open_rank(SAMPLES / name)
    shrink(61)
    cut = open_rank(SAMPLES / name)
    assert cut.table.location != whole.table.location
    for column in fields(whole.col):
        assert np.array_equal(getattr(cut.col, column.name), getattr(whole.col, column.name))
    assert (cut.table.tracks, cut.table.steps) == (whole.table.tracks, whole.table.steps)
    assert cut.warnings == whole.warnings


@pytest.mark.parametrize("command", ["summary", "critical-path", "gpu"])
def test_a_queue_that_fills_is_judged_the_same(shrink, command):
    events = []
    for n in range(90):  # From the 40th on, a launch returns when an earlier kernel ends.
        start, dur = (10 * n, 5) if n < 40 else (1000 * (n - 39) + 100, 910)
        events += [op("aten::mm", start - 1, dur + 2), launch(start, dur, n + 1)]
        events.append(kernel("gemm", 1000 * (n + 1), 1000, n + 1))
    path = saved(kineto_text(*events))
    whole = run_json(command, path)
    shrink(7)
    assert run_json(command, path) == whole


@pytest.mark.parametrize("block", [1, 2, 3])
def test_no_cut_parts_an_event_from_what_is_open_around_it(shrink, block):
    shrink(block)
    trace = trace_of(
        op("first", 0, 100),
        launch(10, 5, 1),
        kernel("gemm", 200, 50, 1),
        op("late", 90, 30),
        op("within late", 105, 5),
        frame("enter", 130, 4),
        annotation("marked", 132, 20),
        op("last", 140, 5),
    )
    nodes = trace.nodes.filter(kind="op")
    parents = [trace.name(parent).split()[0] for parent in nodes["parent"]]
    assert dict(zip(nodes["name"], parents, strict=True)) == {
        "first": "thread",
        "late": "first",
        "within late": "late",
        "last": "marked",
    }
    assert nodes["size"].to_list() == [5, 2, 1, 1]
    assert nodes["device_total_ns"].to_list() == [50, 0, 0, 0]
