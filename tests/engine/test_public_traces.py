"""Every public trace against answers that were worked out independently."""

import json

import pytest

from et_engine import Scope, TraceError, load
from et_engine.analysis.gpu.device import device_time
from et_engine.analysis.hotspots.ranking import hotspots
from et_engine.analysis.listing import counts, threads
from et_engine.job.opening import open_job
from tests.build import open_rank, run_json


def test_counts_and_threads_equal_the_census(shared):
    for key, expected in json.loads((shared / "expected/census.json").read_text()).items():
        if expected["kind"] not in ("kineto", "et"):
            continue
        path, _, member = key.partition(":")
        job = open_job([shared / "traces" / path])
        (rank,) = [r for r in job.ranks if job.recordings[r][0].main.part.member == member]
        trace, scope = job.trace(rank), Scope(rank=rank)
        found = counts(trace, scope) | {"kind": trace.kind}
        found["steps"] = len(trace.steps.filter(rank=rank, found_by="ProfilerStep"))
        found["threads"] = [
            {"pid": int(pid), "tid": int(tid), "root": root}
            for pid, tid, root in threads(trace, scope).select("pid", "tid", "root").rows()
        ]
        wanted = {name: value for name, value in expected.items() if name in found}
        assert {name: found[name] for name in wanted} == wanted, key
        assert expected.get("rank") in (None, rank), key


def test_times_equal_the_reference(shared):
    for path, expected in json.loads((shared / "expected/reference.json").read_text()).items():
        trace = open_rank(shared / "traces" / path)
        expected["device"].pop("kernels")
        time = device_time(trace, Scope())
        assert (time._asdict() if time else dict.fromkeys(expected["device"], 0)) == expected[
            "device"
        ], path
        for key, by, rank_by in (("top_ops", "op", "self"), ("top_kernels", "kernel", "total")):
            rows = hotspots(trace, Scope(), by=by, rank_by=rank_by).head(5)
            keys = expected[key][0] if expected[key] else ["name"]
            assert rows.select(*keys).to_dicts() == expected[key], path


def test_every_quirk_has_its_expected_outcome(shared):
    for name, expected in json.loads((shared / "quirks/expected.json").read_text()).items():
        path = shared / "quirks" / name
        if expected["outcome"] == "refuse":
            with pytest.raises(TraceError):
                open_rank(path)
            continue
        trace, facts = load(path), run_json("summary", path)
        assert bool(trace.warnings) == (expected["outcome"] == "warn"), (name, trace.warnings)
        time = facts["device"]
        found = facts["counts"] | {"busy_ns": time and time["busy_ns"]}
        for key in found.keys() & expected.keys():
            assert found[key] == expected[key], (name, key)
        assert set(expected.get("names", [])) <= set(trace.nodes["name"]), name
        assert not time or time["span_ns"] < 1_000_000 * len(trace.ranks), name
        if expected["outcome"] == "warn":
            with pytest.raises(TraceError, match="strict"):
                open_rank(path, strict=True)


@pytest.mark.parametrize(
    ("paths", "linked", "total"),
    [
        ("recorded/transformer.et.json.gz recorded/transformer.kineto.json.gz", 3956, 3956),
        ("recorded/convnet.kineto.json.gz recorded/convnet.et.json.gz", 311, 311),
        ("recorded/ddp", 2 * 681, 2 * 682),
        ("traces/hta/add_pair", 36, 36),
        ("traces/param/linear_et.json.gz traces/param/linear_kineto.json.gz", 928, 928),
        ("traces/param/dlrm_kineto.tar.gz traces/param/dlrm_pytorch_et.tar.gz", 8 * 1672, 8 * 1672),
    ],
)
def test_pairs_link_at_their_known_rates(shared, paths, linked, total):
    job = open_job([shared / path for path in paths.split()])
    traces = [job.trace(rank) for rank in job.ranks]
    pairs = [trace.table.link_counts for trace in traces]
    assert (job.kind, *map(sum, zip(*pairs, strict=True))) == ("linked", linked, total)
    for trace in traces:
        rows = trace.nodes.filter(kind="op").drop_nulls("source_id")
        assert [node.name for node in trace.et_nodes(rows["id"])] == rows["name"].to_list()


def test_the_linear_et_links_to_the_iteration_that_it_recorded(shared):
    trace = open_rank(*(shared / f"traces/param/linear_{x}.json.gz" for x in ("et", "kineto")))
    ids = trace.nodes.filter(name="aten::addmm").drop_nulls("source_id")["id"]
    in_kineto = [args["Sequence number"] for args in trace.args(ids)]
    assert in_kineto == [node.attrs["seq_id"] for node in trace.et_nodes(ids)]


def test_files_of_different_runs_are_refused(shared):
    with pytest.raises(TraceError, match="not from the same run"):
        open_rank(*(shared / f"traces/param/resnet_{x}.json.gz" for x in ("et", "kineto")))


@pytest.mark.parametrize(("name", "count"), [("mtia_inference", 1313), ("cupti_counters", 77)])
def test_work_that_is_not_a_kernel_is_still_shown(shared, name, count):
    trace = open_rank(shared / f"traces/hta/{name}.json.gz")
    assert threads(trace, Scope()).filter(kind="stream")["events"].sum() == count
    assert hotspots(trace, Scope(), by="device")["total_ns"].sum() > 0
