"""Memory snapshots, on allocators worked by hand and on public files."""

import gzip
import json
import pickle
import shutil

import pytest

from tests.build import kineto_text, op, run, run_json
from tests.fixtures.allocator import BACKWARD, FORWARD, MIB, Allocator, training

SAME = (
    *("segments", "reserved_bytes", "live_blocks", "live_blocks_without_frames", "free_blocks"),
    *("private_pool_segments", "actions", "peak_index", "start_reserved_bytes"),
    "peak_reserved_bytes",
)
RENAMED = {
    "allocated_bytes": "end_block_bytes",
    "requested_bytes": "end_bytes",
    "largest_free_block_bytes": "largest_free_bytes",
    "start_requested_bytes": "start_bytes",
    "peak_requested_bytes": "peak_bytes",
}


def mib(sizes):
    return {key: value / MIB for key, value in sizes.items() if value}


def report(allocator, folder, *flags):
    return run_json("memory", allocator.save(folder / "snapshot.pickle"), *flags)


def test_public_snapshots_give_the_expected_figures(shared):
    expected = json.loads((shared / "snapshots/expected.json").read_text())
    for name in expected.keys() - {"_definitions"}:
        found = run_json("memory", shared / "snapshots" / name, "--top", 0)
        for theirs, ours in (dict(zip(SAME, SAME, strict=True)) | RENAMED).items():
            assert found[ours] == expected[name].get(theirs), (name, theirs)
        assert sum(row["bytes"] for row in found["rows"]) == found["at_bytes"]


@pytest.mark.parametrize("name", ["snapshot.pickle", "rank-0.snapshot.json.gz"])
def test_the_peak_by_line_and_by_purpose(tmp_path, name):
    found = run_json("memory", training().save(tmp_path / name))
    assert mib({key: found[key] for key in ("peak_bytes", "end_bytes", "reserved_bytes")}) == {
        "peak_bytes": 57,
        "end_bytes": 30,
        "reserved_bytes": 200,
    }
    assert found["largest_free_bytes"] == 160 * MIB
    assert [(row["op"], row["source"], row["bytes"] / MIB) for row in found["rows"]] == [
        ("aten::mul", "model.py(5): forward", 30),
        ("MmBackward0", None, 17),
        (None, "train.py(3): main", 10),
    ]
    assert mib(found["split"]) == {
        "parameters": 10,
        "gradients": 10,
        "activations": 30,
        "temporaries": 7,
    }
    at_end = run_json("memory", tmp_path / name, "--at", "end")
    assert mib(at_end["split"]) == {"parameters": 10, "optimizer_state": 20}


def test_a_late_history_is_worked_back_from_the_end(tmp_path):
    late = Allocator().reserve(0, 100).alloc(0, 10).alloc(10, 20).start_history()
    late.alloc(40, 5, *FORWARD).free(10).alloc(10, 2, *FORWARD)
    found = report(late, tmp_path)
    assert (found["start_bytes"], found["peak_bytes"]) == (30 * MIB, 35 * MIB)
    assert (found["earlier_bytes"], found["peak_index"]) == (30 * MIB, 0)
    assert report(late, tmp_path, "--at", 2)["at_bytes"] == 15 * MIB
    assert "30.0 MiB from before the history" in run(tmp_path / "snapshot.pickle").stdout


def in_use():
    return Allocator().reserve(0, 100).alloc(0, 95)


def fragmented():
    return Allocator().reserve(0, 100).alloc(0, 10).alloc(40, 10).alloc(80, 20)


def with_spare(**where):
    return in_use().reserve(200, 80, **where).alloc(200, 2)


@pytest.mark.parametrize(
    ("allocator", "free", "cause", "advice"),
    [
        (in_use(), 4, "in_use", "smaller batch"),
        (fragmented(), 4, "fragmented", "expandable_segments:True"),
        (with_spare(pool=(0, 1)), 4, "held_elsewhere", "graph_pool_handle"),
        (with_spare(stream=7), 4, "held_elsewhere", "fewer streams"),
        (in_use().free(0, completes=False), 4, "held_elsewhere", "record_stream"),
        (in_use().reserve(200, 80).release(200), 4, "held_elsewhere", "other processes"),
        (in_use(), 4000, "held_elsewhere", "set_per_process_memory_fraction"),
    ],
)
def test_why_a_request_failed(tmp_path, allocator, free, cause, advice):
    (failure,) = report(allocator.fail(50, free, *FORWARD), tmp_path)["failures"]
    assert (failure["cause"], failure["requested_bytes"]) == (cause, 50 * MIB)
    assert advice in failure["advice"]
    assert failure["source"] == "model.py(5): forward"


def test_a_failure_is_judged_as_things_were_then(tmp_path):
    unwound = fragmented().fail(50, 0).free(0).free(40).free(80).release(0).reserve(0, 4)
    found = report(unwound, tmp_path)
    (failure,) = found["failures"]
    assert (failure["cached_bytes"], failure["largest_free_bytes"]) == (60 * MIB, 30 * MIB)
    assert (found["at"], found["at_bytes"], found["end_bytes"]) == ("failure", 40 * MIB, 0)


def test_what_a_failed_backward_pass_made_is_unknown(tmp_path):
    crash = Allocator().reserve(0, 50).alloc(0, 30, *FORWARD).alloc(30, 10, *BACKWARD)
    crash.fail(50, 0, *BACKWARD).free(30, *BACKWARD).free(0, "train.py:1:main")
    assert mib(report(crash, tmp_path)["split"]) == {"activations": 30, "unknown": 10}


def test_expandable_segments_grow_and_shrink_by_ranges(tmp_path):
    grown = Allocator().remap("segment_map", 0, 40, [(0, 40)]).alloc(0, 20).alloc(20, 20)
    grown.remap("segment_map", 40, 40, [(0, 80)]).alloc(60, 20).free(20).fail(50, 12)
    grown.remap("segment_unmap", 20, 40, [(0, 20), (60, 20)])
    found = report(grown, tmp_path)
    assert (found["peak_reserved_bytes"], found["reserved_bytes"]) == (80 * MIB, 40 * MIB)
    (failure,) = found["failures"]
    assert (failure["largest_free_bytes"], found["largest_free_bytes"]) == (40 * MIB, 0)
    assert "on already" in failure["advice"]


def test_private_pools(tmp_path):
    pools = report(with_spare(pool=(0, 1)), tmp_path)["pools"]
    assert [(p["pool"], p["free_bytes"] / MIB) for p in pools] == [("default", 5), ("(0, 1)", 78)]


def test_a_folder_shows_the_rank_that_matters(tmp_path):
    for rank, size in enumerate((30, 80, 40)):
        training(size).save(tmp_path / f"rank{rank}.pickle")
    found = run_json(tmp_path)
    assert (found["rank"], [r["peak_bytes"] / MIB for r in found["ranks"]]) == (1, [57, 107, 67])
    assert run_json("memory", tmp_path, "--rank", 2)["peak_bytes"] == 67 * MIB
    training().fail(500, 0).save(tmp_path / "rank3.pickle")
    assert "Rank 3 ran out of memory; the other 3 ranks: 57.0 MiB to 107" in run(tmp_path).stdout


def test_a_snapshot_beside_a_trace_disturbs_nothing(tmp_path):
    trace = kineto_text(op("aten::mm", 0, 10)).encode()
    (tmp_path / "rank-0.kineto.json.gz").write_bytes(gzip.compress(trace))
    alone = run("summary", tmp_path)
    training().save(tmp_path / "snapshot.pickle")
    (tmp_path / "rank-0.snapshot.json.gz").write_bytes(gzip.compress(b'{"device_traces": [[{'))
    beside = run("summary", tmp_path, "--strict")
    assert (beside.stdout, beside.stderr) == (alone.stdout, alone.stderr)


def spoiled(**changes):
    snapshot = training().snapshot()
    snapshot["device_traces"][0][1] |= changes
    return pickle.dumps(snapshot)


@pytest.mark.parametrize(
    "content",
    [
        pickle.dumps(training().snapshot())[:-50],
        json.dumps(training().snapshot()).encode()[:-50],
        gzip.compress(pickle.dumps({"segments": [shutil.rmtree]})),
        pickle.dumps({"segments": 3}),
        spoiled(size=[1]),
        spoiled(size=-1),
        spoiled(addr=1 << 70),
        spoiled(frames=[{"filename": 3, "line": [], "name": None}]),
    ],
    ids=range(8),
)
def test_a_bad_file_gets_one_line(tmp_path, content):
    (tmp_path / "bad").write_bytes(content)
    result = run("memory", tmp_path / "bad")
    assert (result.exit_code, len(result.stderr.splitlines())) == (2, 1)


def test_diff_compares_peaks_and_gates_on_them(tmp_path):
    a, b = training().save(tmp_path / "a.pickle"), training(40).save(tmp_path / "b.pickle")
    found = run_json("diff", a, b)
    assert found["memory"]["percent"] == pytest.approx(100 * 10 / 57)
    assert (found["rows"][0]["op"], found["rows"][0]["change_bytes"]) == ("aten::mul", 10 * MIB)
    assert [run("diff", a, b, "--fail-memory-above", n).exit_code for n in (17, 18)] == [1, 0]
    crashed = training(5).fail(500, 0).save(tmp_path / "c.pickle")
    assert run("diff", a, crashed, "--fail-memory-above", 5).exit_code == 1
    bare = training().start_history().save(tmp_path / "d.pickle")
    for base, why in ((bare, "no history"), (crashed, "ran out")):
        result = run("diff", base, a, "--fail-memory-above", 5)
        assert (result.exit_code, why in result.stderr) == (2, True)
        assert result.stdout.count("Cannot judge") == 1


def test_with_python_frames_alone_backward_is_the_thread_that_has_none(tmp_path):
    plain = (
        Allocator().reserve(0, 99).alloc(0, 30, *FORWARD, "site-packages/torch/functional.py:1:f")
    )
    plain.alloc(30, 10).alloc(40, 7).free(40).free(0).free(30, "train.py:12:main")
    found = report(plain, tmp_path)
    assert mib(found["split"]) == {"gradients": 10, "activations": 30, "temporaries": 7}
    assert found["rows"][0]["source"] == "model.py(5): forward"
