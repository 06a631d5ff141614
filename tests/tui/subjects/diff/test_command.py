"""`et-tui diff`: its rows, its verdict on the step, and its gate."""

import gzip
import json
from collections import Counter

import pytest

from et_engine.analysis.diff import WAYS
from tests.build import kineto_text, op, run, run_json, saved
from tests.tui.subjects.diff.runs import US, run_file


def changed(*args):
    rows = run_json("diff", *args)["rows"]
    return [(r["name"], r["status"], r["change_ns"] // US) for r in rows if r["status"] != "same"]


@pytest.mark.parametrize(
    ("name", "by"), [*(("cpu.kineto.json.gz", by) for by in WAYS), ("ddp", "op"), ("ddp", "path")]
)
def test_a_trace_against_itself_shows_no_change(samples, name, by):
    result = run_json("diff", samples / name, samples / name, "--by", by, "--fail-above", 0)
    assert {row["status"] for row in result["rows"]} <= {"same"}
    assert (result["step"]["change_ns"], result["unlike"]) == (0, [])
    assert result["rows"] or by not in ("op", "path", "shape")


def test_rows_are_added_removed_slower_or_faster_and_ranked_by_effect():
    a = run_file(more=[("aten::old", 30)])
    b = run_file(mm=350, relu=20, more=[("aten::new", 40)])
    assert changed(a, b) == [
        ("aten::relu", "faster", -80),
        ("aten::mm", "slower", 50),
        ("aten::new", "added", 40),
        ("aten::old", "removed", -30),
    ]


@pytest.mark.parametrize(
    ("by", "name"),
    [
        ("op", "aten::mm"),
        ("module", "Linear_0"),
        ("path", "forward > Linear_0 > aten::linear > aten::mm"),
    ],
)
def test_a_planted_slowdown_is_charged_to_itself_and_not_to_what_contains_it(by, name):
    assert changed(run_file(), run_file(mm=400), "--by", by) == [(name, "slower", 100)]


def test_a_slower_kernel_shows_by_kernel_and_under_the_op_that_launched_it():
    a, b = run_file(), run_file(gemm=250)
    assert changed(a, b, "--by", "kernel") == [("gemm", "slower", 200)]
    assert changed(a, b) == [("aten::mm", "slower", 200)]


def test_a_new_shape_is_one_row_added_and_one_removed():
    rows = changed(run_file(), run_file(rows=16, mm=500), "--by", "shape")
    assert [(status, change) for _, status, change in rows] == [("added", 500), ("removed", -300)]
    assert "16" in rows[0][0]


def test_more_steps_are_no_change():
    result = run_json("diff", run_file(steps=3), run_file(steps=9))
    mm = next(row for row in result["rows"] if row["name"] == "aten::mm")
    assert (mm["calls_a"], mm["calls_b"], mm["status"]) == (3, 9, "same")
    assert (mm["total_a_ns"], mm["total_b_ns"]) == (900 * US, 2700 * US)
    assert result["step"]["change_ns"] == 0


def test_warm_up_steps_are_left_out_and_said_to_be():
    a, b = run_file(), run_file(steps=6, mm=[9000, 2000, 300, 300, 300, 300])
    result = run("diff", a, b, "--fail-above", 1)
    assert result.exit_code == 0 and changed(a, b) == []
    assert "Left out of B as warm-up: steps 1, 2." in result.stdout


def test_a_change_within_the_steps_own_variation_is_called_noise():
    a, b = run_file(mm=[300, 400, 300, 400]), run_file(mm=[410, 310, 410, 310], relu=105)
    assert changed(a, b) == [("aten::mm", "noise", 10), ("aten::relu", "slower", 5)]
    # Each side's variance is 10,000 / 3, and Student's t for six degrees of freedom is 2.45.
    noise = 2.45 * (2 * 10_000 / 3 / 4) ** 0.5 * US
    assert run_json("diff", a, b)["step"]["noise_ns"] == pytest.approx(noise, abs=1)
    assert run("diff", a, b).stdout.startswith("Within noise")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([200, 400], [1100, 1500]),  # The margin is 12.71 * (10,000 + 40,000) ** 0.5, or 2,842.
        ([300, 400, 300], [310, 410, 310]),
        ([300] * 5, [300, 300, 300, 300, 5000]),  # Enough steps, but three times as long.
    ],
)
def test_too_few_steps_are_not_called_noise(before, after):
    a, b = (run_file(steps=len(mm), mm=mm) for mm in (before, after))
    step = run_json("diff", a, b)["step"]
    assert (step["too_few_steps"], step["within_noise"]) == (True, False)
    for form in ("--text", "--markdown"):
        text = run("diff", a, b, form).stdout
        assert "Too few steps to tell" in text and "Within noise" not in text
        assert f"over {len(before)} steps of A" in text
    assert changed(a, b)[0][1] == ("unsure" if len(before) < 4 else "noise")


def test_five_steps_as_varied_make_the_same_change_clear():
    a = run_file(steps=5, mm=[200, 400, 200, 400, 300])
    b = run_file(steps=5, mm=[1100, 1500, 1100, 1500, 1300])
    assert run("diff", a, b).stdout.startswith("Slower")
    assert not run_json("diff", a, b)["step"]["too_few_steps"]


def test_runs_that_are_not_alike_are_said_to_be_first():
    a = run_file(deviceProperties=[{"name": "A100"}], cuda_runtime_version=12040)
    b = run_file(
        deviceProperties=[{"name": "V100"}],
        cuda_runtime_version=11080,
        distributedInfo={"world_size": 2},
    )
    first = " ".join(run("diff", a, b).stdout.splitlines()[:2])
    assert first.startswith("The runs are not alike")
    assert "device A100 → V100; world size 1 → 2; CUDA runtime 12040 → 11080" in first


def test_two_steps_of_one_trace():
    path = run_file(mm=[300, 300, 370, 300])
    assert changed(path, "--step", 2, "--step-b", 3) == [("aten::mm", "slower", 70)]
    assert run("diff", path).exit_code == run("diff", path, "--step-b", 9).exit_code == 2


def test_two_ranks_of_one_job(samples):
    rows = changed(samples / "ddp", "--rank", 0, "--rank-b", 1, "--by", "path")
    slower = next(row for row in rows if row[1] == "slower")
    assert slower[0] == "forward > DistributedDataParallel.forward"
    assert slower[2] == pytest.approx(30_000, abs=2000)


@pytest.mark.parametrize(("limit", "code"), [(9.9, 1), (10, 0), (50, 0)])
def test_the_gate_trips_above_its_limit_and_prints_markdown(limit, code):
    result = run("diff", run_file(), run_file(mm=344), "--fail-above", limit)  # 44 of 440
    assert result.exit_code == code
    assert ("Failed" if code else "Passed") in result.stdout and "(+10.0%)" in result.stdout
    table = [line for line in result.stdout.splitlines() if line.startswith("|")]
    assert table[1].startswith("| :-- | --: |")
    assert table[2].startswith("| `aten::mm` | +44.0 µs | slower |")


def test_the_gate_passes_a_faster_run_and_works_with_json():
    assert run("diff", run_file(mm=400), run_file(), "--fail-above", 0).exit_code == 0
    result = run("diff", run_file(), run_file(mm=400), "--fail-above", 5, "--json")
    assert result.exit_code == 1 and json.loads(result.stdout)["failed"]


def test_with_no_steps_the_gate_measures_the_whole_span():
    a, b = (saved(kineto_text(op("x", 1000, 100), op("y", at, 100))) for at in (1900, 2100))
    assert run("diff", a, b, "--fail-above", 19).exit_code == 1
    assert run("diff", a, b, "--fail-above", 21).exit_code == 0


def test_a_gate_that_cannot_judge_is_an_error_and_not_a_pass(samples):
    et, stepless = samples / "cpu.et.json.gz", saved(kineto_text(op("x", 1000, 100)))
    assert run("diff", et, et, "--fail-above", 5).exit_code == 2
    assert run("diff", run_file(), stepless, "--fail-above", 5).exit_code == 2
    assert run("diff", stepless, stepless, "--fail-above", "nan").exit_code == 2


def test_execution_traces_are_compared_by_calls(samples):
    result = run_json("diff", samples / "cpu.et.json.gz", samples / "ddp/rank-0.et.json.gz")
    relu = next(row for row in result["rows"] if row["name"] == "aten::relu")
    assert (relu["calls_a"], relu["calls_b"], relu["status"]) == (0, 2 * 3, "added")
    assert result["step"] is None and relu["total_b_ns"] is None


def test_the_side_that_lacks_a_grouping_is_named(samples):
    result = run("diff", samples / "cpu.kineto.json.gz", samples / "ddp", "--by", "module")
    assert result.exit_code == 2 and "ddp: This trace has no Python frames" in result.stderr


def test_names_stay_text_in_markdown():
    b = run_file(more=[("a|b`@all\n# c", 50)], name="[x](y)@all.json")
    text = run("diff", run_file(), b, "--markdown", "--by", "op").stdout
    row = next(line for line in text.splitlines() if "added" in line)
    assert row.count("`") == 2 and row.replace("\\|", "").count("|") == 8
    assert "[x]" not in text and "@all.json" not in text


def test_a_warning_says_which_side_it_is_about():
    whole = run_file()
    cut = saved(whole.read_text()[:-300])
    assert run("diff", whole, cut).stderr.startswith("et-tui: warning: B: ")


def test_a_slowdown_planted_in_a_recording_is_ranked_first_and_trips_the_gate(samples):
    source = samples / "cpu.kineto.json.gz"
    trace = json.loads(gzip.decompress(source.read_bytes()))
    events = [event for event in trace["traceEvents"] if event["ph"] == "X"]
    ends = [e["ts"] + e["dur"] - 0.01 for e in events if e["name"] == "aten::gelu"]
    for event in events:  # Stop the clock for 20 ms just before each gelu ends.
        start, end = event["ts"], event["ts"] + event["dur"]
        event["ts"] += 20_000 * sum(at < start for at in ends)
        event["dur"] += 20_000 * sum(start <= at < end for at in ends)
    slowed = saved(json.dumps(trace | {"traceEvents": events}))
    name, status, change = changed(source, slowed)[0]
    assert (name, status, change) == ("aten::gelu", "slower", pytest.approx(2 * 20_000, abs=1))
    assert run("diff", source, slowed, "--fail-above", 5).exit_code == 1


@pytest.mark.parametrize(
    ("by", "categories"), [("op", {"cpu_op"}), ("kernel", {"kernel", "gpu_memcpy", "gpu_memset"})]
)
def test_public_call_counts_agree_with_a_count_of_the_raw_events(shared, by, categories):
    paths = [shared / f"traces/hta/diff/{name}.json.gz" for name in ("control", "test")]
    rows = run_json("diff", *paths, "--by", by)["rows"]
    for path, key in zip(paths, ("calls_a", "calls_b"), strict=True):
        events = json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]
        expected = Counter(event["name"] for event in events if event.get("cat") in categories)
        assert {row["name"]: row[key] for row in rows if row[key]} == expected


def test_the_public_pair_is_slower_but_not_alike(shared):
    paths = [shared / f"traces/hta/diff/{name}.json.gz" for name in ("control", "test")]
    result = run_json("diff", *paths, "--by", "kernel")
    assert [each["what"] for each in result["unlike"]] == ["device", "world size", "rank"]
    assert result["step"]["percent"] == pytest.approx(51.8, abs=0.05)
    first = result["rows"][0]
    assert first["name"] == "Memcpy DtoD (Device -> Device)"
    assert (first["total_a_ns"], first["total_b_ns"]) == (2_735_000, 92_932_000)
