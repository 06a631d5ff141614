import csv
import json

import pytest

from tests.build import open_rank, run, run_json
from tests.engine.analysis.critical_path.events import US


def test_json_has_the_window_its_split_and_every_segment(two_streams):
    found = run_json("critical-path", two_streams, "--step", 1, "--what-if", "nccl*=0.5", "--slack")
    assert (found["start_ns"], found["end_ns"], found["predicted_ns"]) == (0, 200 * US, 140 * US)
    times = {"cpu": 45, "gpu_comm": 140, "launch_delay": 5, "untraced": 10}
    assert {kind: ns / US for kind, ns in found["by_kind"].items() if ns} == times
    (comm,) = [segment for segment in found["segments"] if segment["kind"] == "gpu_comm"]
    assert (comm["name"], comm["start_ns"], comm["end_ns"]) == ("ncclAllReduce", 40 * US, 180 * US)
    assert {row["name"]: row["slack_ns"] for row in found["slack"]}["gemm"] == 60 * US


def test_text_leads_with_the_split_and_the_prediction(two_streams):
    result = run("critical-path", two_streams, "--what-if", "nccl*=0.5", "--what-if", "absent=2")
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[:2] == ["Critical path of trace.json, whole trace: 200 µs", "gpu_comm 140 µs 70%"]
    assert "200 µs → about 140 µs (60.0 µs less, 30%)" in result.stdout
    assert "c10d::allreduce_ gpu_comm 140 µs 70% 1" in lines
    assert "No event in the window is named 'absent'" in result.stderr


def test_rows_can_be_in_time_order_cut_short_or_csv(two_streams):
    lines = run("critical-path", two_streams, "--by", "time", "--top", 2).stdout.splitlines()
    assert [line.split()[0] for line in lines[-3:-1]] == ["aten::mm", "cudaLaunchKernel"]
    assert "9 more" in lines[-1]
    assert (
        len([*csv.DictReader(run("critical-path", two_streams, "--csv").stdout.splitlines())]) == 11
    )
    assert "gemm" in run("critical-path", two_streams, "--slack", "--top", 1).stdout


def test_a_saved_path_prints_the_same_with_or_without_its_trace(two_streams, tmp_path):
    asked, file = ["--what-if", "aten::mm=3", "--launched"], tmp_path / "path.zip"
    first = run_json("critical-path", two_streams, "--save", file, *asked)
    assert first["predicted_ns"] == 370 * US
    assert run_json("critical-path", "--restore", file, *asked) == first
    assert run_json("critical-path", two_streams, "--restore", file, *asked) == first


def test_a_saved_path_can_be_opened_as_a_trace_is(two_streams, tmp_path):
    first = run("critical-path", two_streams, "--save", file := tmp_path / "path.zip")
    assert run(file).stdout == first.stdout
    assert run_json(file)["length_ns"] == 200 * US
    assert "its own scope" in run(file, "--step", 1).stderr


def test_a_path_of_one_rank_restores_with_its_job(samples, tmp_path):
    job, file = samples / "ddp", tmp_path / "path.zip"
    first = run_json("critical-path", job, "--rank", 1, "--save", file)
    assert first["rank"] == 1
    assert run_json("critical-path", job, "--restore", file) == first


def test_the_overlay_marks_the_path_and_opens_as_a_trace(two_streams, tmp_path):
    run("critical-path", two_streams, "--overlay", file := tmp_path / "out.json")
    spans = [event for event in json.loads(file.read_text())["traceEvents"] if event["ph"] == "X"]
    kernels = {e["name"]: e["args"].get("critical_ns") for e in spans if e["cat"] == "kernel"}
    assert kernels == {"gemm": None, "ncclAllReduce": 145 * US}
    assert sum(event["dur"] for event in spans if event["cat"] == "critical_path") == 200
    assert "gemm" in open_rank(file).names


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ([], "Give TRACE or --restore"),
        (["T", "--what-if", "gemm"], "is not GLOB=FACTOR"),
        (["T", "--what-if", "gemm=half"], "not a factor"),
        (["T", "--what-if", "gemm=1", "--what-if", "gemm=2"], "two factors"),
        (["T", "--launched"], "needs --what-if"),
        (["T", "--step", "9"], "has no step 9"),
        (["T", "--save", "T"], "is an input"),
        (["T", "--overlay", "T"], "is an input"),
        (["T", "--save", "a", "--overlay", "a"], "given twice"),
        (["T", "--save", "no/folder.zip"], "Cannot write"),
        (["--restore", "a", "--step", "1"], "its own scope"),
        (["--restore", "a", "--overlay", "b"], "needs TRACE"),
    ],
)
def test_misuse_is_refused(two_streams, args, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run("critical-path", *(two_streams if arg == "T" else arg for arg in args))
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr


def test_a_trace_found_in_a_folder_is_not_written_over(two_streams):
    result = run("critical-path", two_streams.parent, "--overlay", two_streams)
    assert result.exit_code == 2
    assert "is an input" in result.stderr


def test_an_et_with_no_times_gives_its_longest_chain_and_says_so(untimed):
    found = run_json("critical-path", untimed)
    assert [row["name"] for row in found["chain"]] == ["aten::exp", "aten::neg"]
    assert (found["method"], found["segments"]) == ("longest_chain", [])
    lines = run("critical-path", untimed).stdout.splitlines()
    assert lines[0].startswith("Longest dependency chain, by number of ops")
    assert lines[1] == "2 of 3 ops"
    assert "need times" in run("critical-path", untimed, "--what-if", "*=2").stderr
