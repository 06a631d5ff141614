"""Each demo shows what its program in `samples` was written to do."""

from tests.build import run, run_json


def line_of(program, text):
    lines = program.read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def test_the_default_is_a_linked_pair():
    assert run_json("demo")["kind"] == "linked"


def test_the_jobs_path_leads_to_the_function_that_sleeps_on_the_slow_rank(samples):
    verdict = run_json("demo", "job")["verdict"]
    line = line_of(samples / "job" / "train.py", "def read_shard")
    assert (verdict["rank"], verdict["source"]) == (2, f"train.py:{line}")


def test_the_server_prefills_once_for_each_of_its_twelve_requests():
    assert len(run_json("demo", "server", "--phase", "prefill")["steps"]) == 12


def test_the_recompiled_function_is_named(samples):
    first = run_json("demo", "recompile")["findings"][0]
    assert first["rule"] == "recompilation"
    assert "in every step" in first["title"]


def test_the_hang_is_in_the_rank_that_runs_out_of_batches(samples):
    report = run_json("demo", "hang")
    line = line_of(samples / "hang" / "train.py", "batches.get()")
    assert report["culprits"] == [2]
    assert f"train.py:{line} in next_batch" in report["verdict"]


def test_an_unknown_name_lists_the_demos():
    result = run("demo", "nothing")
    assert result.exit_code == 2
    assert "'recompile'" in result.stderr
