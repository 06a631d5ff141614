"""Bookmarks, runs and saved paths follow a file into any company, whichever release stored them.

stored/v1 was written by release c511927 and stored/v2 by the first release with version 2, from the
jobs of `companies`. stored/v1-rebuilt is of a file whose tree has changed since.
Never write them again. Each has a bookmark on `aten::tanh`, a run of all ops,
and the path of step 1. A rank has 6 nodes: a process, a thread, the step and three ops.
"""

import gzip
import json
import os
import shutil
from pathlib import Path

import pytest

import et_engine
from et_engine import Scope, TraceError
from et_engine.base.files import data_dir
from et_engine.browse import bookmarks
from et_engine.formats.content import Content
from et_engine.job.opening import open_job
from et_engine.job.rank import RankFiles
from et_engine.replay import locate, selection, store
from tests.build import id_of, open_rank, run, run_json
from tests.engine.browse import companies
from tests.engine.browse.companies import BASE_NS, CLOCK_NS, OPS, et, kineto, write

STORED = Path(__file__).with_name("stored")
QUICK = ("--iterations", 1, "--warmup", 0, "--threads", 1, "--device", "cpu")


def install(folder):
    shutil.copytree(folder, data_dir(), dirs_exist_ok=True, copy_function=shutil.copyfile)
    for path in (data_dir(), *data_dir().rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)


def contents():
    return {path: path.read_bytes() for path in data_dir().rglob("*.json")}


def marks(*args):
    return [tuple(row.values()) for row in run_json("bookmarks", *args)["rows"]]


def runs(*paths):
    return [row["id"] for row in run_json("runs", *paths)["rows"]]


def timed(name, *paths, rank=None):
    """The names of the ops to which a stored run gives times."""
    trace = open_rank(*paths, rank=rank)
    return tuple(map(trace.name, store.times_of(trace, store.load(name)).ids))


def tanh_on_path(file, *paths):
    path = et_engine.restore_path(file, et_engine.load(*paths))
    row = path.segments.filter(name="aten::tanh").row(0, named=True)
    return path.origin.scope.rank, row["node"], row["start_ns"]


def mark_tanh(*paths, rank=None, note="here"):
    trace = open_rank(*paths, rank=rank)
    bookmarks.add(trace, id_of(trace, "aten::tanh"), note)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_each_version_opens_on_the_jobs_clock_and_then_on_the_files_own(version, tmp_path):
    install(STORED / version)
    job, file = companies.shifted(tmp_path), STORED / version / "shifted.zip"
    assert marks(job) == [(1, 10, "aten::tanh", 10**9 + 3010, "note on shifted")]
    assert (runs(job), timed("shifted", job, rank=1)) == (["shifted"], OPS)
    assert tanh_on_path(file, job) == (1, 10, 10**9 + 3010)
    alone = job / "rank-1.json"
    assert marks(alone) == [(1, 4, "aten::tanh", 3010, "note on shifted")]
    assert (runs(alone), timed("shifted", alone)) == (["shifted"], OPS)
    if version == "v2":
        assert tanh_on_path(file, alone) == (1, 4, 3010)


@pytest.mark.parametrize(
    ("names", "node"),
    [
        (["rank-0", "rank-1", "et-rank-0", "et-rank-1"], 10),
        (["rank-0", "rank-1", "rank-2", "et-rank-0", "et-rank-1", "et-rank-2"], 10),
        (["rank-0", "rank-1"], 10),
        (["rank-1", "et-rank-1"], 4),
        (["rank-1", "rank-2"], 4),
    ],
)
def test_version_1_of_a_small_job_is_found_in_other_company(names, node, tmp_path):
    install(STORED / "v1")
    folder = companies.pairs(tmp_path, 3)
    paths = [folder / f"{name}.json" for name in names]
    assert marks(*paths) == [(1, node, "aten::tanh", CLOCK_NS + 3010, "note on pairs")]
    assert (runs(*paths), timed("pairs", *paths, rank=1)) == (["pairs"], OPS)
    assert tanh_on_path(STORED / "v1/pairs.zip", *paths) == (1, node, CLOCK_NS + 3010)


def test_version_1_is_not_taken_for_another_recordings(tmp_path):
    install(STORED / "v1")
    other = write(tmp_path / "other", rank_1=kineto(1, CLOCK_NS + 7, dur=611))
    assert (marks(other), runs(other)) == ([], [])
    rank_0 = companies.pairs(tmp_path / "job") / "rank-0.json"
    assert marks(rank_0) == []
    for trace in (other, rank_0):
        with pytest.raises(TraceError, match="another trace"):
            tanh_on_path(STORED / "v1/pairs.zip", trace)


def test_version_1_of_a_large_job_gets_the_jobs_ids_in_its_own_rank_only(tmp_path, monkeypatch):
    install(STORED / "v1")
    job = companies.many(tmp_path)
    opened, open_files = [], RankFiles.open
    monkeypatch.setattr(RankFiles, "open", lambda f: opened.append(f.place.rank) or open_files(f))
    assert marks(job) == [(40, 244, "aten::tanh", 3077, "note on many")]
    assert opened == [40]
    assert tanh_on_path(STORED / "v1/many.zip", job) == (40, 244, 3077)
    assert (runs(job), runs(job / "rank-40.json"), runs(job / "rank-7.json")) == (
        ["many"],
        ["many"],
        [],
    )
    whole, stored = open_job([job]), store.load("many")
    rows = locate.rows_in_job(whole, stored)
    assert rows["node"].to_list() == [3, 4, 5, 243, 244, 245]
    assert [share.rank for share in selection.of_run(whole, stored).shares] == [0, 40]


def test_version_1_of_an_et_is_found_with_its_kineto_trace(tmp_path):
    install(STORED / "v1")
    folder = companies.lone_et(tmp_path)
    write(folder, rank_3=kineto(3))
    assert marks(folder) == [(3, 4, "aten::tanh", 3030, "note on lone_et")]
    assert (runs(folder), timed("lone_et", folder)) == (["lone_et"], OPS)


def test_version_1_opens_whole_on_a_file_whose_tree_has_changed(tmp_path):
    install(STORED / "v1-rebuilt")
    file, saved_path = companies.rebuilt(tmp_path), STORED / "v1-rebuilt/rebuilt.zip"
    trace = open_rank(file)
    assert not (data_dir() / f"runs/{trace.identity}").exists()
    tanh = id_of(trace, "aten::tanh")
    assert marks(file) == [
        (0, tanh, "aten::tanh", CLOCK_NS + 3000, "note on rebuilt"),
        (0, None, "Activity Buffer Request", CLOCK_NS, "no longer a node"),
    ]
    assert (runs(file), timed("rebuilt", file)) == (["rebuilt"], OPS)
    assert tanh_on_path(saved_path, file) == (0, tanh, CLOCK_NS + 3000)


def test_what_is_stored_outlasts_a_reader_that_numbers_nodes_anew(
    tmp_path, monkeypatch, warm_commands
):
    """The later reader finds one more call of each op, just where the stored ids point."""
    monkeypatch.setattr(Content, "checksum", lambda _: "same")
    before, after = json.loads(kineto(0)), json.loads(kineto(0))
    ops = [event for event in after["traceEvents"] if event["name"] in OPS]
    after["traceEvents"] += [op | {"ts": 0.1 * (at + 1), "dur": 0.05} for at, op in enumerate(ops)]
    old = write(tmp_path / "old", rank_0=json.dumps(before))
    new = write(tmp_path / "new", rank_0=json.dumps(after))
    mark_tanh(old)
    run_id = run_json("replay", old, *QUICK)["id"]
    et_engine.load(old).critical_path(Scope(node=1)).save(tmp_path / "path.zip")
    assert marks(new) == [(0, 7, "aten::tanh", 3000, "here")]
    assert store.times_of(open_rank(new), store.load(run_id)).ids.tolist() == [6, 7, 8]
    assert tanh_on_path(tmp_path / "path.zip", new) == (0, 7, 3000)


def test_a_removed_bookmark_of_version_1_stays_removed_and_its_file_stays(tmp_path):
    install(STORED / "v1")
    before, job = contents(), companies.pairs(tmp_path)
    trace = open_rank(job / "rank-1.json")
    assert bookmarks.remove(trace, bookmarks.read(trace)[0]) == []
    assert marks(job) == marks(job / "rank-1.json") == []
    assert before.items() <= contents().items()


def test_version_1_opens_from_a_folder_that_cannot_be_written(tmp_path, monkeypatch):
    def refuse(path, flags):
        raise PermissionError(13, os.strerror(13))

    install(STORED / "v1")
    monkeypatch.setattr(bookmarks, "private_opener", refuse)
    before, job = contents(), companies.pairs(tmp_path)
    assert (len(marks(job)), runs(job), contents()) == (1, ["pairs"], before)


@pytest.fixture
def everything(tmp_path, warm_commands):
    """One file that states no rank, with a bookmark, a run and a path."""
    text = kineto(1, distributedInfo={}, baseTimeNanoseconds=BASE_NS)
    file = write(tmp_path / "job", rank_1=text) / "rank-1.json"
    mark_tanh(file)
    et_engine.load(file).critical_path(Scope(node=2)).save(tmp_path / "path.zip")
    return file, run_json("replay", file, *QUICK)["id"], tmp_path / "path.zip"


EARLIER = {"baseTimeNanoseconds": BASE_NS - 10**9}


@pytest.mark.parametrize(
    ("name", "arrives", "expected"),
    [
        ("rank-1.json", {"et_rank_1": et(1)}, (1, 4, 3010)),
        ("rank-1.json", {"rank_0": kineto(0, **EARLIER)}, (1, 10, 10**9 + 3010)),
        ("rank-1.json", {"before": kineto(1, 5, number=0, **EARLIER)}, (1, 10, 10**9 + 3010)),
        ("rank-5.json.gz", {}, (5, 4, 3010)),
    ],
    ids=["its ET", "a rank with an earlier clock", "an earlier file", "moved"],
)
def test_what_is_stored_follows_its_file(everything, tmp_path, name, arrives, expected):
    file, run_id, saved_path = everything
    folder = write(tmp_path / "moved", **arrives)
    data = file.read_bytes()
    (folder / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    file.unlink()
    rank, node, start = expected
    assert marks(folder) == [(rank, node, "aten::tanh", start, "here")]
    assert tanh_on_path(saved_path, folder) == expected
    assert et_engine.restore_path(saved_path, et_engine.load(folder)).origin.scope.node == node - 2
    assert (runs(folder), timed(run_id, folder, rank=rank)) == ([run_id], OPS)
    assert "Give its new place" in run("replay", "--again", run_id).stderr
    again = run_json("replay", folder, "--again", run_id)["rows"]
    assert [(r["rank"], r["node"]) for r in again] == [(rank, node + by) for by in (-1, 0, 1)]


def test_a_bookmark_in_a_graph_capture_or_beside_one_holds(tmp_path):
    mark_tanh(write(tmp_path, rank_0=kineto(0)))
    write(tmp_path / "capture_traces", rank_0=kineto(0, 20_000))
    bookmarks.add(open_rank(tmp_path), 11, "captured")
    assert [(row[1], row[4]) for row in marks(tmp_path)] == [(4, "here"), (11, "captured")]
    assert [row[1] for row in marks(tmp_path / "rank-0.json")] == [4]


@pytest.mark.parametrize("are_copies", [False, True])
def test_ranks_with_equal_tables_keep_their_own(are_copies, tmp_path, warm_commands):
    texts = [kineto(0, distributedInfo={}) if are_copies else kineto(n, skew=0) for n in (0, 1)]
    job = write(tmp_path / "job", rank_0=texts[0], rank_1=texts[1])
    mark_tanh(job, rank=1, note="second")
    assert marks(job) == [(1, 10, "aten::tanh", 3000, "second")]
    mark_tanh(job, rank=0, note="first")
    assert [row[4] for row in marks(job)] == ["first", "second"]
    run_json("replay", job, "--rank", 1, *QUICK)
    assert [bool(store.latest_times(open_rank(job, rank=n))) for n in (0, 1)] == [False, True]
    et_engine.load(job).critical_path(Scope(rank=1)).save(tmp_path / "path.zip")
    assert tanh_on_path(tmp_path / "path.zip", job) == (1, 10, 3000)


def test_what_was_stored_on_an_et_shows_with_its_kineto_trace(tmp_path, warm_commands):
    alone = write(tmp_path, et_rank_0=et(0)) / "et-rank-0.json"
    mark_tanh(alone)
    run_id = run_json("replay", alone, *QUICK)["id"]
    write(tmp_path, rank_0=kineto(0))
    assert marks(tmp_path) == [(0, 4, "aten::tanh", 3000, "here")]
    assert timed(run_id, tmp_path) == OPS
    mark_tanh(tmp_path, note="changed")
    assert [row[4] for row in marks(tmp_path)] == ["changed"]
    assert [row[4] for row in marks(alone)] == ["changed"]
    trace = open_rank(tmp_path)
    bookmarks.remove(trace, bookmarks.read(trace)[0])
    assert marks(tmp_path) == marks(alone) == []


def test_a_path_has_the_jobs_ids_throughout(tmp_path):
    trace = et_engine.load(companies.shifted(tmp_path / "job"))
    path = trace.critical_path(Scope(node=8))
    assert set(path.segments["node"]) == set(path.breakdown("name")["node"]) == {8, 9, 10, 11}
    assert path.slack().filter(name="aten::tanh")["node"].item() == 10
    assert path.what_if({10: 0}).predicted_ns == 9000 - 503
    assert path.what_if({4: 0}).matches == {4: 0}
    path.save(tmp_path / "path.zip")
    for given in (None, trace):
        assert et_engine.restore_path(tmp_path / "path.zip", given).segments.equals(path.segments)


def test_the_longest_chain_has_the_jobs_ids(tmp_path):
    job = write(tmp_path, et_rank_0=et(0), et_rank_1=et(1))
    chain = run_json("critical-path", job, "--rank", 1)["chain"]
    assert {row["node"] for row in chain} <= {9, 10, 11}
    assert chain


def test_the_command_takes_a_scope_and_prints_csv(tmp_path):
    job = companies.shifted(tmp_path)
    assert "No bookmarks" in run("bookmarks", job).stdout
    mark_tanh(job, rank=0)
    mark_tanh(job, rank=1, note="=1+1")
    assert [row[1] for row in marks(job, "--rank", 1)] == [10]
    assert (len(marks(job, "--step", 1)), marks(job, "--node", 9)) == (2, [])
    assert run("bookmarks", job, "--csv").stdout.splitlines() == [
        "rank,node,name,start_ns,note",
        "0,4,aten::tanh,3000,here",
        "1,10,aten::tanh,1000003010,'=1+1",
    ]


@pytest.mark.parametrize(
    ("case", "other_company"),
    [
        ("kineto", ["recorded/convnet.kineto.json.gz", "recorded/convnet.et.json.gz"]),
        ("pair", ["recorded/transformer.kineto.json.gz"]),
        ("job", ["recorded/ddp/rank-1.kineto.json.gz"]),
    ],
)
def test_the_released_data_folder_opens_whole(shared, case, other_company):
    released = shared / "released/c511927"
    if not released.is_dir():
        pytest.skip("needs the released data folder in ../shared")
    expected = json.loads((released / "expected.json").read_text())[case]
    for names in (expected["paths"], other_company):
        shutil.rmtree(data_dir())
        install(released / "data")
        paths = [shared / name for name in names]
        (row,) = run_json("bookmarks", *paths)["rows"]
        assert expected["bookmark"].items() <= row.items()
        assert row["node"] is not None
        (row,) = run_json("runs", *paths)["rows"]
        assert (row["id"], row["median_ns"]) == (expected["run"], expected["run_median_ns"])
        assert len(timed(row["id"], *paths, rank=expected["bookmark"]["rank"])) == row["ran"]
        saved = expected["path"]
        flags = ("--restore", released / saved["file"], "--what-if", saved["what_if"])
        path = run_json("critical-path", *paths, *flags)
        assert (len(path["segments"]), path["by_kind"]) == (saved["segments"], saved["by_kind"])
        assert path["predicted_ns"] == saved["predicted_ns"]
