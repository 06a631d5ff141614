import pytest

from et_engine.analysis.steps.parts import ON_DEVICE
from tests.build import annotation, kineto_text, run, run_json, saved
from tests.engine.analysis.steps.programs import US, generation, server

PREFILL, DECODE = ("EXTEND bs=2 toks=600", 300), ("DECODE bs=4", 100)
BATCHES = [PREFILL, DECODE, DECODE, PREFILL, DECODE, ("DECODE bs=8", 120), *[DECODE] * 3]


def file(events):
    return saved(kineto_text(*events))


def test_each_phase_has_its_median_rate_and_gap():
    found = run_json("steps", file(server(BATCHES)))
    prefill, decode = found["phases"]
    assert (prefill["phase"], prefill["steps"], prefill["p50_ns"]) == ("prefill", 2, 300 * US)
    assert (decode["steps"], decode["p50_ns"], decode["gap_ns"]) == (7, 100 * US, 102 * US)
    assert decode["tokens_per_s"] == pytest.approx(32 / (720e-6 + 7 * 10e-6))
    assert prefill["tokens_per_s"] == pytest.approx(1200 / 600e-6)
    assert (decode["exposed_gap_ns"], decode["p99_ns"]) == (10 * US, 118_800)
    assert found["rows"][0]["forward_ns"] is None
    assert "decode: median time against tokens" in run("steps", file(server(BATCHES))).stdout


def test_generation_is_known_by_its_shapes_and_its_prefill_is_no_warm_up():
    path = file(generation([(2, 30, 900), *[(2, 1, 100)] * 4]))
    rows = run_json("steps", path)["rows"]
    assert [(r["phase"], r["tokens"]) for r in rows] == [("prefill", 60), *[("decode", 2)] * 4]
    assert "warm_up" not in {row["rule"] for row in run_json("findings", path)["rows"]}


@pytest.mark.parametrize("lengths", [(30, 20, 25), (1, 1, 1)])
def test_a_loop_that_generates_nothing_has_no_phase(lengths):
    rows = run_json("steps", file(generation([(2, n, 100) for n in lengths])))["rows"]
    assert [row["phase"] for row in rows] == [None] * 3


def test_a_phase_as_the_scope_leaves_out_the_steps_between():
    path, scope = file(server(BATCHES)), ("--phase", "decode")
    assert [r["name"] for r in run_json("hotspots", path, "--by", "kernel", *scope)["rows"]] == [
        "gemv"
    ]
    total = run_json("gpu", path, *scope)["total"]
    assert (total["span_ns"], total["compute_ns"]) == (770 * US, 685 * US)
    assert run_json("critical-path", path, *scope)["by_kind"]["gpu_compute"] == 685 * US
    summary = run_json("summary", path, *scope)
    assert (len(summary["steps"]), summary["verdict"]["window_ns"]) == (7, 770 * US)
    assert run_json("sql", path, "SELECT count(*) n FROM steps", *scope)["rows"] == [{"n": 7}]
    refused = run("steps", path, "--phase", "train")
    assert refused.exit_code == 2 and "It has prefill, decode." in refused.stderr


def test_the_verdict_on_a_whole_trace_is_that_of_its_longest_phase():
    verdict = run_json("summary", file(server(BATCHES)))["verdict"]
    assert verdict["headline"].startswith("Compute-bound: in decode,")
    assert verdict["window_ns"] == 770 * US
    assert "batch more requests" in verdict["advice"] and "--phase prefill" in verdict["advice"]


def test_a_diff_compares_like_batches_and_names_the_phase():
    before = file(server([PREFILL, PREFILL, *[DECODE] * 4]))
    other_mix = file(server([PREFILL, *[DECODE] * 9, ("DECODE bs=64", 900)]))
    assert run_json("diff", before, other_mix)["step"]["change_ns"] == 0
    slower = file(server([PREFILL, *[(DECODE[0], 150)] * 9]))
    phases = run_json("diff", before, slower)["phases"]
    assert [(p["phase"], p["change_ns"]) for p in phases] == [("decode", 50 * US), ("prefill", 0)]
    assert run("diff", before, slower, "--fail-above", 5).exit_code == 1
    assert run("diff", before, slower, "--fail-above", 5, "--phase", "prefill").exit_code == 0
    unlike = file(server([("DECODE bs=1", 50)] * 4))
    assert run("diff", before, unlike, "--fail-above", 5).exit_code == 2


def test_a_diff_sees_the_gap_between_iterations_grow():
    batches = [PREFILL, *[DECODE] * 4]
    before, after = file(server(batches)), file(server(batches, gap=60))
    found = run_json("diff", before, after)
    assert found["step"]["change_ns"] == 0
    # 700 in five steps, and a gap before four of them.
    times = [found["gap"][key] for key in ("a_ns", "b_ns", "with_step_a_ns", "with_step_b_ns")]
    assert times == [10 * US, 60 * US, 148 * US, 188 * US]
    assert found["summary"].startswith("Slower: the gap between steps goes from 10.0 µs to 60.0")
    assert run("diff", before, after, "--fail-above", 27).exit_code == 1
    assert run("diff", before, after, "--fail-above", 28).exit_code == 0
    assert run("diff", after, before, "--fail-above", 5).exit_code == 0


def test_a_gate_does_not_pass_a_server_on_its_one_prefill():
    before = file(server([PREFILL, *[DECODE] * 9]))
    after = file(server([PREFILL, *[("DECODE bs=5", 400)] * 9]))
    gated = run("diff", before, after, "--fail-above", 5)
    assert gated.exit_code == 2 and "B has no decode batch of a size that A has" in gated.stdout
    assert run("diff", before, after, "--fail-above", 5, "--phase", "prefill").exit_code == 0


@pytest.mark.parametrize("counts", ["30 ctx tokens, 3 gen reqs", "3 gen reqs, 30 ctx tokens"])
def test_tensorrt_states_its_prompts_tokens_in_either_place(counts):
    mark = annotation(f"[Executor] _forward_step 12: 1 ctx reqs, {counts}", 0, 1000)
    (row,) = run_json("steps", file([mark]))["rows"]
    assert (row["step"], row["phase"], row["requests"], row["tokens"]) == (12, "mixed", 4, 33)


def test_a_longer_wait_for_requests_is_no_slower_server():
    before, after = (file(server([PREFILL] * 4, gap=gap)) for gap in (10, 5000))
    assert run_json("diff", before, after)["gap"] is None
    assert run("diff", before, after, "--fail-above", 5).exit_code == 0


@pytest.mark.parametrize("spike", [None, 10, 45, 59])
def test_decodes_that_slow_as_the_cache_grows_are_no_outliers_but_a_jump_is(spike):
    lengths = [100] * 40 + [100 + 5 * n for n in range(20)]
    batches = [(DECODE[0], n + 80 * (at == spike)) for at, n in enumerate(lengths)]
    rows = run_json("steps", file(server(batches)))["rows"]
    assert [row["step"] for row in rows if row["outlier"]] == ([spike] if spike else [])


def test_the_path_of_a_phase_has_none_of_the_steps_between(tmp_path):
    path, scope = file(server(BATCHES)), ("--phase", "decode", "--what-if", "gemv=0.5")
    found = run_json("critical-path", path, *scope, "--save", tmp_path / "path.zip")
    # Seven decodes take 720, and five of them follow another after 10.
    assert found["length_ns"] == sum(found["by_kind"].values()) == 770 * US
    assert sum(each["end_ns"] - each["start_ns"] for each in found["segments"]) == 770 * US
    assert found["predicted_ns"] == pytest.approx((770 - 685 / 2) * US, abs=10)
    again = run_json("critical-path", "--restore", tmp_path / "path.zip", *scope[2:])
    assert (again["length_ns"], again["predicted_ns"]) == (770 * US, found["predicted_ns"])


@pytest.mark.parametrize(("change", "gain"), [("attention=0", 0), ("cudaLaunchKernel=0", 7 * 2)])
def test_what_if_on_a_phase_changes_the_host_in_all_its_steps_and_no_other_phase(change, gain):
    scope = "--phase", "decode", "--what-if", change
    found = run_json("critical-path", file(server(BATCHES)), *scope)
    assert found["predicted_ns"] == (770 - gain) * US


def test_a_recorded_generate_is_one_prefill_and_fifteen_decodes(shared):
    phases = run_json("steps", shared / "cases/generate")["phases"]
    assert [(each["phase"], each["steps"]) for each in phases] == [("prefill", 1), ("decode", 15)]
    rules = {row["rule"] for row in run_json("findings", shared / "cases/generate")["rows"]}
    assert "warm_up" not in rules


@pytest.mark.parametrize(
    ("name", "batch"),
    [
        ("sglang_decode.json.gz", ("decode", 32, 32)),
        ("sglang_prefill.json.gz", ("prefill", 15, 15360)),
        ("vllm_b200_prefill.json.gz", ("prefill", 1, 888)),
        ("vllm_decode", ("decode", 32, 32)),
        ("vllm_piecewise.json.gz", ("mixed", 46, 8192)),
    ],
)
def test_a_public_servers_trace_is_one_iteration_with_its_batch(shared, name, batch):
    (row,) = run_json("steps", shared / "traces/tracelens" / name)["rows"]
    assert (row["phase"], row["requests"], row["tokens"]) == batch
    assert sum(row[key] for key in ON_DEVICE.values()) == row["period_ns"]


def test_speculative_marks_are_phases_with_advice_of_their_own():
    path = file(server([("DRAFT bs=4", 50), ("TARGET_VERIFY bs=4", 200)] * 3))
    phases = run_json("steps", path)["phases"]
    assert [(p["phase"], p["p50_ns"], p["tokens_per_s"]) for p in phases] == [
        ("draft", 50 * US, None),
        ("target_verify", 200 * US, None),
    ]
    assert "drafted token" in run_json("summary", path)["verdict"]["advice"]
