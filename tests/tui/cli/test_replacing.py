"""No output costs the user a file."""

import json
import os
import shutil

import pytest

import et_engine
from et_engine import TraceError, load
from et_engine.base.files import whole_file
from et_engine.writers.existing import peek_header
from tests.build import kineto_text, op, open_rank, run, run_json, saved, step
from tests.engine.formats.chakra import wire

FORMATS = ("et+", "parquet", "chrome", "dot", "graphml", "collapsed", "chakra")
WRITERS = [
    ("report", "-o"),
    ("critical-path", "--save"),
    ("critical-path", "--overlay"),
    *(("convert", "--to", to, "-o") for to in FORMATS),
]
REPLAYS = [("replay", "--export"), ("replay", "--profile")]
RELU = {"Input Dims": [[4]], "Input type": ["float"], "Concrete Inputs": [""]}


def job(folder, ranks, pid=100):
    folder.mkdir(exist_ok=True)
    for rank in range(ranks):
        place = {"pid": pid + rank, "tid": pid + rank}
        events = step(1, 0, 9000, **place), op("aten::relu", 1000, 5000, **place, **RELU)
        text = kineto_text(*events, distributedInfo={"rank": rank, "world_size": ranks})
        (folder / f"rank-{rank}.json").write_text(text)
    return folder


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def trace(tmp_path):
    return job(tmp_path / "run", 1) / "rank-0.json"


@pytest.mark.parametrize("writer", WRITERS + REPLAYS, ids=" ".join)
@pytest.mark.usefixtures("warm_commands")
def test_a_file_is_replaced_only_by_force_and_keeps_its_mode(writer, trace, tmp_path):
    (out := tmp_path / "out.et").write_text("mine")
    out.chmod(0o640)
    result = run(*writer, out, trace)
    assert (result.exit_code, result.stdout, out.read_text()) == (2, "", "mine")
    assert "--force" in result.stderr
    assert run(*writer, out, trace, "--force").exit_code == 0
    assert (out.read_bytes() != b"mine", out.stat().st_mode & 0o777) == (True, 0o640)
    assert names(tmp_path) == ["out.et", "run"]


@pytest.mark.parametrize("writer", [*WRITERS[:4], REPLAYS[0]], ids=" ".join)
def test_force_never_replaces_an_input(writer, trace, tmp_path):
    folder = trace.parent
    (link := tmp_path / "link").symlink_to(trace)
    (hard := tmp_path / "hard").hardlink_to(trace)
    duplicate = shutil.copy(trace, folder / "z-copy.json")
    (cut := folder / "z-cut.json").write_text('{"schemaVersion": 1, "dev')
    cases = [(trace, link), (link, trace), (trace, hard)]
    for given, out in cases + [(folder, each) for each in (trace, link, duplicate, cut)]:
        before = out.read_bytes()
        result = run(*writer, out, given, "--force")
        assert (result.exit_code, out.read_bytes()) == (2, before)
        assert "is an input" in result.stderr


def test_force_spares_the_et_of_a_pair_and_a_path_being_restored(samples, trace, tmp_path):
    et = shutil.copy(samples / "cpu.et.json.gz", tmp_path / "et")
    pair = samples / "cpu.kineto.json.gz", et
    assert "is an input" in run("report", *pair, "-o", et, "--force").stderr
    run_json("critical-path", trace, "--save", path := tmp_path / "path.zip")
    assert (
        "is an input" in run("critical-path", "--restore", path, "--save", path, "--force").stderr
    )


def test_force_replaces_a_report_in_the_folder_that_it_is_about(trace):
    (out := trace.with_name("report.md")).write_text("old")
    assert run("report", trace.parent, "-o", out, "--force").exit_code == 0
    assert out.read_text().startswith("# run")


@pytest.mark.parametrize("has_links", [True, False])
def test_a_file_that_appears_during_the_work_is_kept(has_links, tmp_path, monkeypatch):
    def no_link(*_):
        raise PermissionError

    def write(path, meanwhile):
        with whole_file(path) as scratch:
            scratch.write_text("ours")
            meanwhile.write_text("theirs")

    if not has_links:
        monkeypatch.setattr(os, "link", no_link)
    with pytest.raises(TraceError, match="exists already"):
        write(tmp_path / "a", tmp_path / "a")
    write(tmp_path / "b", tmp_path / "c")
    found = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert found == {"a": "theirs", "b": "ours", "c": "theirs"}


def test_the_api_replaces_only_a_saved_path(trace, tmp_path):
    path, before = load(trace).critical_path(), trace.read_bytes()
    with pytest.raises(TraceError, match="not a saved path"):
        path.save(trace)
    assert trace.read_bytes() == before
    load(saved(kineto_text(op("a", 0, 5)))).critical_path().save(tmp_path / "path.zip")
    path.save(tmp_path / "path.zip")
    assert et_engine.restore_path(tmp_path / "path.zip").length_ns == 9000


@pytest.mark.parametrize(("to", "suffix"), [("chakra", "et"), ("et+", "json")])
def test_the_ranks_of_an_earlier_run_do_not_join_the_new_ones(to, suffix, tmp_path):
    convert, sim = ("convert", "--to", to, "-o"), tmp_path / "sim"
    for prefix in ("run", "other"):
        run_json(*convert, sim / prefix, job(tmp_path / "four", 4))
    others, two = names(sim)[:4], job(tmp_path / "two", 2, pid=200)
    for rank in (0, 1):
        (sim / f"run.{rank}.{suffix}").unlink()
    result = run(*convert, sim / "run", two)
    assert (result.exit_code, len(names(sim))) == (2, 6)
    assert "earlier run" in result.stderr
    assert len(run_json(*convert, sim / "run", two, "--force")["removed"]) == 2
    assert names(sim) == [*others, f"run.0.{suffix}", f"run.1.{suffix}"]


def test_a_rank_that_is_not_ours_or_is_an_input_is_never_removed(tmp_path):
    convert, two = ("convert", "--to", "chakra", "--force", "-o"), job(tmp_path / "two", 2)
    (sim := tmp_path / "sim").mkdir()
    (sim / "run.5.et").write_bytes(wire.write({1: 1, 2: "a", 3: wire.COMPUTE}))
    assert "not ours to remove" in run(*convert, sim / "run", two).stderr
    assert names(sim) == ["run.5.et"]
    run_json(*convert, sim / "own", two)
    run(*convert, sim / "own", sim / "own.1.et", job(tmp_path / "one", 1, pid=100))
    assert (sim / "own.1.et").exists()


def test_a_job_converts_a_rank_at_a_time(tmp_path):
    two = job(tmp_path / "two", 2)
    for rank in (0, 1):
        run_json("convert", two, "--to", "chakra", "-o", tmp_path / "sim/run", "--rank", rank)
    assert names(tmp_path / "sim") == ["run.0.et", "run.1.et"]


@pytest.mark.parametrize(
    ("writer", "kind"),
    [
        (("critical-path", "--overlay"), "overlay"),
        (("convert", "--to", "chrome", "-o"), "slice"),
        (("convert", "--to", "et+", "-o"), "et_plus"),
        (("convert", "--to", "chakra", "-o"), "chakra"),
        (("replay", "--profile"), "replay_profile"),
    ],
)
@pytest.mark.usefixtures("warm_commands")
def test_an_export_says_what_it_is(writer, kind, trace, tmp_path):
    run_json(*writer, out := tmp_path / "out.et", trace)
    assert open_rank(out).header()["et_tui"] == peek_header(out)["et_tui"] == {"export": kind}
    if kind == "chakra":
        slot, text = wire.read(out.read_bytes())[0]["et_tui"]
        assert (slot, json.loads(text)) == (wire.STRING, {"export": kind})
    else:
        assert json.loads(out.read_bytes())["et_tui"] == {"export": kind}
    run_json("convert", out, "--to", "chrome", "--keep-header", "-o", tmp_path / "again")
    assert json.loads((tmp_path / "again").read_bytes())["et_tui"] == {"export": "slice"}
