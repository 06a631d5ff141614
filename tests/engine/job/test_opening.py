"""Which files make which ranks, and what is said about those that do not."""

import gzip

import pytest

from et_engine import load
from et_engine.analysis.ranks.survey import survey
from et_engine.job.opening import open_job
from tests.build import kineto_text, op, run, run_json, saved, step
from tests.engine.analysis.ranks.jobs import MS, data_parallel, folder_of, slow


def plain(name="aten::add", start=1000, pid=100, **header):
    return kineto_text(op(name, start, 10, pid=pid), **header)


def names(job, rank):
    return job.trace(rank).nodes.filter(kind="op")["name"].to_list()


def test_the_header_outranks_the_file_name():
    job = open_job(
        [
            folder_of(
                {
                    "rank-0.json": plain("one", distributedInfo={"rank": 1}),
                    "rank-1.json": plain("zero", distributedInfo={"rank": 0}),
                }
            )
        ]
    )
    assert (names(job, 0), names(job, 1), job.warnings) == (["zero"], ["one"], [])


@pytest.mark.parametrize(
    "pattern", ["rank{}.json", "run_rank-{}.pt.trace.json", "worker{}.17.json", "rank_{}/t.json"]
)
def test_without_a_header_the_name_gives_the_rank(pattern):
    files = {pattern.format(rank): plain(f"op{rank}", pid=rank) for rank in (0, 1, 2)}
    job = open_job([folder_of(files)])
    assert [names(job, rank) for rank in job.ranks] == [["op0"], ["op1"], ["op2"]]


def test_a_guessed_rank_is_said_to_be_one():
    job = open_job([folder_of({"a.json": plain(pid=1), "b.json": plain(pid=2)})])
    assert job.ranks == [0, 1]
    [warning] = job.warnings
    assert warning.startswith("These files may be unrelated runs: a.json, b.json state no rank.")
    assert "shown as ranks 0, 1" in warning


def stating(job, *worlds, **header):
    infos = ({"rank": r} | ({"world_size": w} if w else {}) for r, w in enumerate(worlds))
    return {
        f"{rank}.json": job.text(rank, distributedInfo=info, **header)
        for rank, info in enumerate(infos)
    }


def test_files_of_different_world_sizes_are_not_one_job():
    job = data_parallel(2, extra=slow(1))
    folder = folder_of(stating(job, 8, 2))
    result = run_json("ranks", folder)
    [warning] = result["warnings"]
    assert warning.startswith("These files are not one job: the world size is 2 in 1.json; 8 in")
    assert [(row["matched"], row["wait_ns"]) for row in result["rows"]] == [(0, None)] * 2
    assert (result["straggler"], result["missing"]) == (None, [])
    assert run("ranks", folder).stdout.startswith("Not one job")
    assert "Not one job" in run("summary", folder).stdout
    # A file that states none contradicts no other.
    assert run_json("ranks", folder_of(stating(job, 8, None)))["straggler"] == 1


def test_each_job_in_a_mixed_folder_is_matched_within_itself():
    folder = folder_of(stating(data_parallel(3, extra=slow(2)), 4, 4, 8))
    ranks = survey(open_job([folder]))
    assert ranks.rows["matched", "wait_ns"].rows() == [(4, 0), (4, 0), (0, None)]


def test_two_files_of_one_rank_can_be_of_different_jobs():
    files = {
        f"{size}.json": plain(start=size * 1000, distributedInfo={"rank": 0, "world_size": size})
        for size in (2, 4)
    }
    assert "not one job" in open_job([folder_of(files)]).warnings[0]


def test_ranks_on_unlike_devices_are_pointed_out_and_still_compared():
    job = data_parallel(4, extra=slow(1))
    listed = [[{"name": "A100"}] * 8, [{"name": "V100"}], [{"name": "A100"}], "odd"]
    files = {f"{r}.json": job.text(r, deviceProperties=each) for r, each in enumerate(listed)}
    result = run_json("ranks", folder_of(files))
    assert result["warnings"] == [
        "The devices differ, so these may be different runs: A100 on ranks 0, 2; V100 on rank 1."
    ]
    assert result["straggler"] == 1


def test_deeper_traces_that_were_passed_over_are_named():
    files = {"a.json": plain(), "model/config.json": "{}", "model/bad.json.gz": b"\x1f\x8b!"}
    files |= {"old/b.json.gz": gzip.compress(plain(pid=2).encode()), "old/1/c.json": plain(pid=3)}
    folder = folder_of(files)
    job = open_job([folder])
    assert job.ranks == [0]
    assert job.warnings == [
        "The traces deeper in old/, old/1/ were not opened. Name a folder to open it."
    ]
    both = open_job([folder / "old", folder / "old/1"])
    assert not any("deeper" in warning for warning in both.warnings)


def test_files_of_one_rank_join_in_time_order():
    info = {"distributedInfo": {"rank": 0}}
    late, early = (kineto_text(step(n, 1000 * n, 100 * n), **info) for n in (9, 2))
    result = run_json("ranks", folder_of({"a.json": late, "b.json": early}))
    assert [(c["rank"], c["step"], c["step_ns"]) for c in result["cells"]] == [
        (0, 2, 200),
        (0, 9, 900),
    ]


def test_ranks_merged_in_one_file_come_apart_and_are_compared():
    job = data_parallel(2, extra=slow(1))
    events = [e | {"pid": f"[TP0{r}] {e['pid']}"} for r in job.ranks for e in job.events[r]]
    result = run_json("ranks", saved(kineto_text(*events)))
    assert [row["rank"] for row in result["rows"]] == [0, 1]
    assert result["straggler"] == 1


def test_missing_duplicate_and_damaged_ranks_are_named_and_the_rest_open():
    job = data_parallel(5)
    files = {f"rank-{rank}.json": job.text(rank) for rank in (0, 1, 4)}
    files |= {"rank-1.retry.json": job.text(1), "rank-2.json.gz": gzip.compress(b"{")[:12]}
    folder = folder_of(files)
    result = run("ranks", folder, "--csv")
    assert [line.split(",")[0] for line in result.stdout.splitlines()] == ["rank", "0", "1", "4"]
    assert "Of 5 ranks, ranks 2, 3 are missing" in result.stderr
    assert "rank-1.retry.json covers the same rank (1)" in result.stderr
    assert "Left out: rank-2.json.gz" in result.stderr
    assert len(open_job([folder]).unreadable) == 1
    strict = run("ranks", folder, "--strict")
    assert strict.exit_code == 2 and "rank-2.json.gz" in strict.stderr


def test_a_rank_that_was_cut_off_opens_as_far_as_it_goes():
    job = data_parallel(2)
    text = job.text(1)
    result = run_json("ranks", folder_of({"a.json": job.text(0), "b.json": text[: len(text) // 2]}))
    assert result["rows"][0]["steps"] == 4 > result["rows"][1]["steps"]
    assert any(warning.startswith("b.json") for warning in result["warnings"])
    assert result["straggler"] is None


def test_logs_beside_the_traces_are_no_damage():
    folder = folder_of({"rank-0.json": plain(), "train.log": "loss 0.3", "config.json": "{}"})
    job = open_job([folder], strict=True)
    assert (job.ranks, job.unreadable) == ([0], [])


def test_a_folder_with_no_trace_is_refused():
    result = run("ranks", folder_of({"train.log": "loss 0.3"}))
    assert result.exit_code == 2 and "no trace in it" in result.stderr


def test_waits_are_the_same_when_calls_are_added_up_in_blocks(monkeypatch):
    monkeypatch.setattr("et_engine.analysis.ranks.overview._BLOCK", 3)
    cells = survey(open_job([data_parallel(extra=slow(2)).folder()])).cells
    assert cells["wait_ns"].to_list() == [5 * MS * (r != 2) for r in range(4) for _ in range(4)]


def test_the_nodes_of_collectives_are_the_jobs_ids(samples):
    nodes = load(samples / "ddp").nodes
    rows = run_json("collectives", samples / "ddp", "--calls")["rows"]
    assert len(rows) == 12
    for row in rows:
        assert nodes["name", "rank"].row(row["node"]) == ("gloo:all_reduce", row["rank"])


def test_converted_files_beside_their_inputs_are_not_counted_twice(samples):
    folder = folder_of({path.name: path.read_bytes() for path in (samples / "ddp").iterdir()})
    expected = run_json("summary", folder)["counts"]
    for form, name in (("et+", "a_plus.json"), ("chakra", "a")):
        assert run("convert", samples / "ddp", "--to", form, "-o", folder / name).exit_code == 0
    result = run_json("summary", folder)
    assert result["counts"] == expected
    assert result["warnings"] == []
    for path in folder.glob("*.kineto.json.gz"):
        path.unlink()
    kept = [r.main.label for group in open_job([folder]).recordings.values() for r in group]
    assert kept == ["a_plus.0.json", "a_plus.1.json"]


def test_a_log_is_no_damaged_trace_whatever_its_name_says():
    folder = folder_of({"trace.json": plain(), "this run holds no events.txt": "loss 0.3"})
    assert open_job([folder], strict=True).unreadable == []


def test_a_chakra_file_cut_before_its_first_node_is_a_damaged_trace(tmp_path):
    (tmp_path / "trace.json").write_text(plain())
    (tmp_path / "other.et").write_bytes(b"\x07\x0a\x051.0.0" + b"\x20\x08\x01")
    assert "other.et is a Chakra file that is cut off" in open_job([tmp_path]).unreadable[0]
    assert run("summary", tmp_path, "--strict").exit_code == 2
