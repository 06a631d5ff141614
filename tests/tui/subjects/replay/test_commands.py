"""`replay` and `runs`, and the store beneath them."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import pytest

from et_engine.base.files import data_dir
from et_engine.replay import store
from et_engine.replay.protocol import Settings
from et_engine.replay.run import OpResult, differences
from et_tui.subjects.replay.flags import parse, spelled
from tests.build import et_roots, et_text, id_of, node, open_rank, run, run_json, tensor
from tests.engine.replay.ets import call, et

pytestmark = pytest.mark.usefixtures("warm_commands")
QUICK = ("--iterations", 2, "--warmup", 0, "--threads", 1, "--device", "cpu")
VERSION_1 = Path(__file__).with_name("run-v1.json")


@pytest.fixture(scope="module")
def three():
    relu = call("aten::relu", tensor(1, [4]), out=[tensor(2, [4])])
    return et(relu, call("fbgemm::lookup", tensor(2, [4])), relu)


def test_json_accounts_for_every_op(three):
    result = run_json("replay", three, *QUICK)
    assert {"selected": 3, "ran": 2, "shape_mismatches": 0}.items() <= result["ops"].items()
    assert result["median_ns"] > 0
    assert result["environment"]["threads"] == 1
    rows = [
        (r["status"], bool(r["reason"]), bool(r["median_ns"]), r["recorded_ns"])
        for r in result["rows"]
    ]
    assert rows == [("ran", False, True, None), ("skipped", True, False, None), rows[0]]


def test_text_puts_what_did_not_run_first_and_gives_its_whole_reason(three, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    lines = run("replay", three, *QUICK).stdout.splitlines()
    assert "2 of 3 ops ran, 1 skipped, shapes match" in " ".join(lines[: lines.index("")])
    first = lines[lines.index("") + 2]
    assert first.startswith("fbgemm::lookup")
    reason = "fbgemm::lookup: not an ATen op; pass --import with the module that registers it"
    assert reason in lines


def test_flags_select_nodes_and_calls(three):
    last = id_of(open_rank(three), "aten::relu", 1)
    assert [row["node"] for row in run_json("replay", three, "--nodes", last)["rows"]] == [last]
    assert run_json("replay", three, "--op", "aten::relu")["ops"]["selected"] == 2


def test_a_stored_run_is_listed_repeated_with_other_settings_and_compared(three):
    first = run_json("replay", three, "--op", "aten::relu", *QUICK)
    second = run_json("replay", "--again", first["id"][:6], "--dtype", "float64")
    assert second["settings"] == first["settings"] | {"dtype": "float64"}
    assert [row["node"] for row in second["rows"]] == [row["node"] for row in first["rows"]]
    assert [row["id"] for row in run_json("runs")["rows"]] == [second["id"], first["id"]]
    assert run_json("runs", first["id"]) == first

    both = run_json("runs", "last~1", "last")
    assert both["differences"] == ["dtype: default → float64"]
    (row,) = both["rows"]
    sums = [sum(op["median_ns"] for op in each["rows"]) for each in (first, second)]
    assert [row["a_ns"], row["b_ns"], row["calls_a"]] == [*sums, 2]

    (file,) = run_json("runs", "--delete", "last")["deleted"]
    assert file.endswith(f"{second['id']}.json")
    assert [row["id"] for row in run_json("runs", "--trace", three)["rows"]] == [first["id"]]


def test_a_run_of_one_mode_can_be_repeated_in_another(samples):
    compute = run_json("replay", samples / "ddp", "--step", 2, "--mode", "compute", *QUICK)
    comm = run_json("replay", "--again", compute["id"], "--mode", "comm")
    assert {(row["rank"], row["name"]) for row in comm["rows"]} == {
        (0, "c10d::allreduce_"),
        (1, "c10d::allreduce_"),
    }
    assert comm["recorded_ns"] is None
    assert not any("recorded times" in note for note in comm["notes"])


def test_a_run_is_not_repeated_on_another_trace(three, pair):
    run("replay", three, *QUICK)
    result = run("replay", pair[1], "--again", "last")
    assert (result.exit_code, "lacks 3 of the ops" in result.stderr) == (2, True)


def test_the_first_stored_format_still_opens():
    shown = run_json("runs", VERSION_1)
    assert shown["ops"]["ran"] == len(shown["rows"]) == 3
    assert shown["median_ns"] == json.loads(VERSION_1.read_text())["median_ns"]


def test_a_run_from_a_file_cannot_be_repeated_since_it_names_a_program():
    assert "There is no run" in run("replay", "--again", VERSION_1).stderr


def test_damaged_and_later_files_are_reported_and_the_rest_listed():
    folder = store.save(store.read(str(VERSION_1))).parent
    (folder / "cut.json").write_text(VERSION_1.read_text()[:200])
    (folder / "later.json").write_text('{"version": 3}')
    (folder / ".crashed.json.1234.tmp").write_text("{")
    result = run("runs", "--json")
    assert len(json.loads(result.stdout)["rows"]) == 1
    assert result.stderr.count("warning") == 2
    assert "damaged" in result.stderr
    assert "later et-tui" in result.stderr


def test_writers_at_once_lose_nothing():
    model = store.read(str(VERSION_1))
    runs = [msgspec.structs.replace(model, id=f"{number:08}") for number in range(16)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(store.save, runs))
    assert sorted(each.id for each in store.stored().runs) == [each.id for each in runs]


def test_a_run_that_cannot_be_stored_is_still_printed(three):
    shutil.rmtree(data_dir())
    data_dir().write_text("")
    result = run("replay", three, *QUICK)
    assert (result.exit_code, "2 of 3 ops ran" in result.stdout) == (0, True)
    assert "not stored" in result.stderr


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--iterations", 0], "at least 1"),
        (["--device", "tpu"], "cpu, cuda or cuda:N"),
        (["--node", 999], "no node 999"),
        (["--nodes", "1,999"], "no node 999"),
        (["--op", "aten::absent"], "no call of aten::absent"),
        (["--mode", "comm"], "no collectives"),
        (["--memory-limit", "lots"], "512M"),
        (["--critical-path"], "no times"),
        (["--export", "absent/repro.py"], "no folder"),
        (["--import", "os; exit()"], "name of a module"),
    ],
)
def test_bad_flags_get_a_clear_line(three, flags, words):
    result = run("replay", three, *flags)
    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


def test_an_input_is_never_written_over(three):
    before = three.read_bytes()
    assert run("replay", three.parent, "--profile", three).exit_code == 2
    assert three.read_bytes() == before


def test_settings_survive_being_spelled_as_flags():
    settings = Settings("cuda:1", 3, "float16", 0, tf32=False, python="/a b/py", imports=("a", "b"))
    assert parse(spelled(settings)).over(Settings()) == settings
    assert spelled(Settings()) == ""
    assert parse("--memory-limit 1.5G").changes == {"memory_limit": 3 * 2**29}


def test_a_profile_is_not_written_over_an_input_when_only_one_rank_has_ops(tmp_path):
    name, rest = call("aten::relu", tensor(1, [4]))
    for rank, only in enumerate([node(3, name, 2, **rest), node(3, "idle", 2)]):
        (tmp_path / f"rank-{rank}.json").write_text(et_text(only, *et_roots(), pid=rank))
    before = (first := tmp_path / "rank-0.json").read_bytes()
    run_json("replay", tmp_path, "--profile", first, *QUICK)
    assert first.read_bytes() == before
    assert (tmp_path / "rank-0.rank-0.json").exists()


def test_a_script_and_a_profile_cannot_share_a_file(three, tmp_path):
    result = run("replay", three, "--export", tmp_path / "out", "--profile", tmp_path / "out")
    assert (result.exit_code, "given twice" in result.stderr) == (2, True)


def test_a_run_with_no_timeout_can_be_read_again(three):
    first = run_json("replay", three, "--timeout", "inf", *QUICK)
    assert run_json("runs", "last") == first


def test_the_ratio_of_a_name_counts_only_the_calls_with_both_times():
    calls = [
        OpResult(1, 0, "aten::mm", "ran", median_ns=30, recorded_ns=20),
        OpResult(2, 0, "aten::mm", "ran", median_ns=500),  # It was timed on other shapes.
    ]
    both = msgspec.structs.replace(store.read(str(VERSION_1)), calls=calls, ratio=1.5)
    assert both.by_name().select("median_ns", "recorded_ns", "ratio").rows() == [(530, 20, 1.5)]


def test_runs_of_two_traces_with_one_name_are_told_apart():
    model = store.read(str(VERSION_1))
    a, b = (msgspec.structs.replace(model, trace="t.json", identity=n * 24) for n in "ab")
    assert differences(a, b) == ["trace: t.json (aaaaaa) → t.json (bbbbbb)"]


def test_an_op_is_replayed_in_every_rank_and_its_rows_have_the_jobs_ids(samples):
    job = samples / "ddp"
    rows = run_json("replay", job, "--step", 2, "--op", "aten::addmm", *QUICK)["rows"]
    listed = run_json("tree", job, "--step", 2, "--match", "aten::addmm")["rows"]
    assert [(r["rank"], r["node"]) for r in rows] == [(r["rank"], r["id"]) for r in listed]
    ends = [rows[0]["node"], rows[-1]["node"]]
    both = run_json("replay", job, "--nodes", ",".join(map(str, ends)), *QUICK)
    assert [(row["rank"], row["node"]) for row in both["rows"]] == list(enumerate(ends))
