"""The flags, JSON keys and exit codes that scripts rely on."""

import csv
import io
import json
import os

import pytest

from et_engine.browse.replayed import ReplayedTimes
from tests.build import (
    PID,
    et_roots,
    et_text,
    id_of,
    kernel,
    kineto_text,
    launch,
    node,
    op,
    run,
    run_json,
    saved,
    step,
    tensor,
)


@pytest.fixture(scope="module")
def trace():
    return saved(
        kineto_text(
            step(3, 0, 100),
            op("aten::linear", 10, 60),
            op("aten::addmm", 20, 40),
            launch(30, 10, correlation=1),
            kernel("gemm", 50, 25, correlation=1),
        )
    )


def part(value, expected):
    """`value` without the keys that `expected` lacks: keys may be added, never changed."""
    if isinstance(expected, dict):
        return {key: part(value[key], each) for key, each in expected.items()}
    if isinstance(expected, list) and len(value) == len(expected):
        return [part(*pair) for pair in zip(value, expected, strict=True)]
    return value


def check(found, expected):
    assert part(found, expected) == expected


def test_summary(trace):
    exposed = {"exposed_comm_ns": 0, "exposed_memory_ns": 0, "comm_ns": 0}
    found = run_json("summary", trace)
    check(
        found,
        {
            "kind": "kineto",
            "ranks": [0],
            "steps": [{"step": 3, "dur_ns": 100}],
            "counts": {"ops": 2, "kernels": 1, "device_events": 1},
            "device": {"span_ns": 25, "busy_ns": 25, "idle_ns": 0, "compute_ns": 25, **exposed},
            "warnings": [],
        },
    )
    assert all({"title", "cost_ns", "node"} <= finding.keys() for finding in found["findings"])


def test_summary_of_an_et_counts_its_entries_and_has_no_device():
    found = run_json("summary", saved(et_text(node(3, "aten::add", 2), *et_roots())))
    check(found, {"kind": "et", "counts": {"nodes": 3}, "device": None})


def test_threads(trace):
    rows = [{"pid": PID, "tid": PID, "id": 1}, {"pid": 0, "tid": 7, "name": "stream 7"}]
    check(run_json("threads", trace), {"rows": rows})
    et = saved(et_text(*et_roots()))
    check(run_json("threads", et), {"rows": [{"pid": PID, "tid": 1, "root": 2, "id": 1}]})


def test_tree(trace):
    row = {"id": 4, "parent": 3, "depth": 4, "kind": "op", "name": "aten::addmm"}
    row |= {"source_id": None, "start_ns": 20, "dur_ns": 40}
    check(run_json("tree", trace, "--match", "*addmm"), {"rows": [row]})
    assert len(run_json("tree", trace, "--node", 3, "--depth", 1)["rows"]) == 2


def test_hotspots(trace):
    row = {"name": "aten::addmm", "calls": 1, "self_ns": 30, "total_ns": 40, "device_ns": 25}
    check(run_json("hotspots", trace, "--top", 1), {"rows": [row]})
    by_total = run_json("hotspots", trace, "--rank-by", "total", "--top", 0)["rows"]
    assert [row["name"] for row in by_total] == ["aten::linear", "aten::addmm"]
    assert "critical_ns" in by_total[0]


def test_csv_has_the_rows_of_the_json(trace):
    rows = csv.DictReader(io.StringIO(run("hotspots", trace, "--csv").stdout))
    assert [(row["name"], row["self_ns"]) for row in rows] == [
        ("aten::addmm", "30"),
        ("aten::linear", "20"),
    ]


def test_a_trace_with_no_command_prints_the_summary_into_a_pipe(trace):
    result = run(trace)
    assert result.stdout == run("summary", trace).stdout
    assert "aten::addmm" in result.stdout


def test_warnings_go_to_stderr_and_leave_the_json_whole():
    result = run("tree", saved(kineto_text(op("a", 0, 1), op("b", 2, 1))[:-60]), "--json")
    assert "cut off" in result.stderr
    assert json.loads(result.stdout)["rows"][-1]["name"] == "a"


@pytest.mark.parametrize(
    "flags",
    [("--step", 9), ("--instance", 1), ("--json", "--csv"), ("--by", "colour"), ("--top", -1)],
)
def test_wrong_usage_exits_2_and_prints_no_result(trace, flags):
    result = run("hotspots", trace, *flags)
    assert (result.exit_code, result.stdout) == (2, "")
    assert result.stderr


HOSTILE = '=SUM(1)\x1b[2J[bold]"x",\x07\u202e'


@pytest.mark.parametrize("command", ["summary", "tree", "hotspots", "critical-path"])
def test_a_name_cannot_drive_the_terminal(command):
    printed = run(command, saved(kineto_text(op(HOSTILE, 0, 100)))).stdout
    assert "[bold]" in printed
    assert not {"\x1b", "\x07", "\u202e"} & set(printed)


def test_a_name_stays_text_in_csv_and_whole_in_json():
    path = saved(kineto_text(op(HOSTILE, 0, 100)))
    (row,) = csv.DictReader(io.StringIO(run("hotspots", path, "--csv").stdout))
    assert row["name"].startswith("'=SUM(1)")
    assert run_json("hotspots", path)["rows"][0]["name"] == HOSTILE


def test_the_cache_is_listed_and_cleared_and_other_files_are_left(trace, tmp_path, monkeypatch):
    monkeypatch.setenv("ET_TUI_CACHE_DIR", str(tmp_path))
    (tmp_path / "notes.txt").write_text("mine")
    run("summary", trace)
    assert [row["source"] for row in run_json("cache")["rows"]] == [str(trace)]
    assert "Removed 1 index" in run("cache", "clear").stdout
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_trace_that_was_rewritten_is_read_again():
    path = saved(kineto_text(op("old", 0, 1)))
    run("summary", path)
    path.write_text(kineto_text(op("new", 0, 1)))
    assert run_json("hotspots", path)["rows"][0]["name"] == "new"


def test_the_cache_drops_the_least_recently_used_beyond_its_cap(tmp_path, monkeypatch):
    monkeypatch.setenv("ET_TUI_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("ET_TUI_CACHE_GIB", "0")
    first, second = (saved(kineto_text(op(name, 0, 1))) for name in "ab")
    run("summary", first)
    run("summary", second)
    assert [row["source"] for row in run_json("cache")["rows"]] == [str(second)]


@pytest.mark.usefixtures("warm_commands")
def test_a_replay_lends_its_times_to_an_et_that_has_none():
    schema = "aten::relu(Tensor self) -> Tensor"
    values = {"inputs": [tensor(10, [8])], "outputs": [tensor(11, [8])]}
    et = saved(et_text(node(3, "aten::relu", 2, op_schema=schema, **values), *et_roots()))
    assert "replayed_ns" not in run_json("hotspots", et)["rows"][0]
    median = run_json("replay", et)["rows"][0]["median_ns"]
    check(run_json("hotspots", et), {"rows": [{"self_ns": None, "replayed_ns": median}]})
    assert [row["replayed_ns"] for row in run_json("tree", et)["rows"]] == [median] * 3


def test_each_row_of_the_tree_has_the_replayed_time_beneath_it(monkeypatch):
    calls = [node(3, "block", 2), node(4, "aten::a", 3), node(5, "aten::inner", 4)]
    calls += [node(6, "aten::b", 3), node(7, "aten::skipped", 2), node(8, "aten::free", 2)]
    et = saved(et_text(*calls, *et_roots()))

    def latest_times(trace):
        ids = [id_of(trace, name) for name in ("aten::b", "aten::a", "aten::free")]
        return ReplayedTimes(trace, ids, [20, 5, 0])

    monkeypatch.setattr("et_engine.replay.store.latest_times", latest_times)
    times = [row["replayed_ns"] for row in run_json("tree", et)["rows"]]
    assert times == [25, 25, 25, 5, None, 20, None, 0]
    assert run_json("tree", et, "--match", "absent")["rows"] == []


def test_an_output_goes_through_a_link_and_never_over_a_pipe(trace, tmp_path):
    (link := tmp_path / "link").symlink_to(tmp_path / "stacks.txt")
    assert run("convert", trace, "--to", "collapsed", "-o", link).exit_code == 0
    assert link.is_symlink() and "aten::addmm" in link.read_text()
    os.mkfifo(pipe := tmp_path / "pipe")
    refused = run("convert", trace, "--to", "collapsed", "-o", pipe)
    assert (refused.exit_code, pipe.is_fifo()) == (2, True)
    assert "not a regular file" in refused.stderr


def test_a_saved_path_opens_like_a_trace(trace, tmp_path):
    run("critical-path", trace, "--save", tmp_path / "path.zip")
    check(run_json(tmp_path / "path.zip"), {"start_ns": 0, "end_ns": 100})


def test_a_mistyped_command_is_told_from_a_missing_file(trace):
    result = run("sumary", trace)
    assert result.exit_code == 2
    assert "Did you mean summary?" in result.stderr


def test_work_on_another_kind_of_device_has_device_time():
    path = saved(kineto_text(kernel("merge", 0, 50, correlation=1, category="mtia_ccp_events")))
    check(run_json("hotspots", path, "--by", "device"), {"rows": [{"device_ns": 50}]})


def test_an_export_drops_unknown_text_nested_in_the_header(tmp_path):
    header = {
        "deviceProperties": [{"name": "A100", "numSms": 108, "host": "node7"}],
        "distributedInfo": {"rank": 0, "pg_config": [{"pg_name": "0", "master": "node7"}]},
    }
    path = saved(kineto_text(op("a", 0, 1), **header))
    run("convert", path, "--to", "chrome", "-o", tmp_path / "out.json")
    written = json.loads((tmp_path / "out.json").read_text())
    assert written["deviceProperties"] == [{"name": "A100", "numSms": 108}]
    assert written["distributedInfo"]["pg_config"] == [{"pg_name": "0"}]
