"""What we store is its owner's alone, and what we export names no host and no home."""

import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import polars as pl
import pytest

import et_engine
from et_engine import Scope
from et_engine.analysis.findings import diagnose
from et_engine.analysis.source.files import listing
from et_engine.base.privacy import json_without_home, shareable, without_home
from et_engine.browse import bookmarks
from et_engine.model.frames import Location
from et_engine.replay import store
from et_engine.sql import history
from tests.build import annotation, frame, kineto_text, op, open_rank, run, run_json, saved, step
from tests.conftest import ROOT
from tests.fixtures.allocator import training

FRAME = "/home/zelda/net/train.py(7): main"
LOADING = "load /home/zelda/data/x.bin"


def events(longer=0):
    return (
        step(1, 0, 90_000 + longer),
        frame(FRAME, 1000, 80_000 + longer),
        annotation(LOADING, 2000, 70_000 + longer),
        op("aten::mm", 3000, 5000, kernel_file="/home/zelda/.cache/k.py"),
    )


def content(path):
    """All the text in a file, unpacked."""
    data = path.read_bytes()
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return b"".join(content(saved(archive.read(name))) for name in archive.namelist())
    return pl.read_parquet(io.BytesIO(data)).write_csv().encode() if data[:4] == b"PAR1" else data


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (FRAME, "~/net/train.py(7): main"),
        ("/home/user/a/b.py(1): f", "~/a/b.py(1): f"),
        ("/home/a/net/b.py", "~/net/b.py"),
        ("/Users/Ann Lee/a.py", "~/a.py"),
        ("C:\\Users\\ann\\a.py", "~\\a.py"),
        ("/root/a.py;/mnt/nfs/home/ann.lee/b.py", "~/a.py;~/b.py"),
        ("/global/homes/a/ann/a.py", "~/a.py"),
        ("/home1/04321/ann/a.py", "~/a.py"),
        ("/data/users/ann/a.py and /u/ann/b.py", "~/a.py and ~/b.py"),
        ("/home/users/ann/a.py", "~/a.py"),
        ("cwd=/home/ann", "cwd=~"),
        ("/odd/place/ann/a.py", "~/a.py"),
        ("/odd/place/anne/a.py", None),
        ("site/home/views/a.py(1): f", None),
        ("/home/train.py(1): f", None),
        ("/rootfs/a.py", None),
        ("/usr/lib/python3.12/threading.py(1): run", None),
    ],
)
def test_a_home_is_known_by_its_layout(text, wanted, monkeypatch):
    monkeypatch.setenv("HOME", "/odd/place/ann")
    assert without_home(text) == (wanted or text)
    for encoded in (json.dumps([text]), json.dumps([text]).replace("/", "\\/")):
        assert json.loads(json_without_home(encoded.encode())) == [wanted or text]


@pytest.mark.parametrize(
    "writer",
    [
        *(("convert", "--to", to, "-o") for to in ("et+", "parquet", "chrome", "dot")),
        *(("convert", "--to", to, "-o") for to in ("graphml", "collapsed", "chakra")),
        *(("report", "--to", to, "-o") for to in ("markdown", "html")),
        *(("critical-path", "--annotation", LOADING, flag) for flag in ("--save", "--overlay")),
    ],
    ids=lambda writer: " ".join(writer).replace(LOADING, "load"),
)
def test_an_export_has_no_home_unless_asked(writer, tmp_path):
    trace, out = saved(kineto_text(*events())), tmp_path / "out.et"
    run_json(*writer, out, trace)
    assert b"/home" not in content(out)
    assert b"zelda" not in content(out)
    assert b"~/data/x.bin" in content(out)
    run_json(*writer, out, trace, "--keep-header", "--force")
    assert b"zelda" in content(out)


def test_a_replay_script_has_no_home(tmp_path):
    shapes = {"Input Dims": [[4]], "Input type": ["float"], "Concrete Inputs": [""]}
    ops = op("aten::relu", 0, 50, **shapes), op("aten::x /home/zelda/op.py", 100, 50, **shapes)
    run_json("replay", saved(kineto_text(*ops)), "--export", tmp_path / "repro.py")
    assert "zelda" not in (text := (tmp_path / "repro.py").read_text())
    assert "~/op.py" in text


def test_a_path_saved_without_a_home_restores_with_its_trace(tmp_path, monkeypatch):
    trace = et_engine.load(saved(kineto_text(*events(), op("/odd/ann/op.py", 9000, 10))))
    for scope in (Scope(), Scope(annotation=LOADING)):
        with monkeypatch.context() as patch:
            patch.setenv("HOME", "/odd/ann")
            (path := trace.critical_path(scope)).save(tmp_path / "path.zip")
        back = et_engine.restore_path(tmp_path / "path.zip", trace)
        assert (back.origin.scope, back.by_kind) == (path.origin.scope, path.by_kind)
        assert "~/op.py" in back.segments["name"]


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("gpu-zeus7.corp.net_4211.1700000000123.pt.trace.json", {}),
        ("zeus7-worker-0_800.async_llm.1760000009.pt.trace.json", {}),
        ("trace-zeus7.json", {"host_name": "zeus7.corp.net"}),
    ],
)
def test_a_host_in_a_file_name_is_not_passed_on(name, header, tmp_path):
    a = saved(kineto_text(*events(), **header), name)
    b = saved(kineto_text(*events(longer=50_000), **header), name)
    shutil.copy(b, b.with_name(f"copy-{name}"))  # A warning names both.
    for flags in (["--markdown"], ["--fail-above", 5], ["--markdown", "--by", "path"]):
        comment = run("diff", a, b.parent, *flags)
        assert "HOST" in comment.stdout
        assert "HOST" in comment.stderr
        assert not any(word in comment.stdout + comment.stderr for word in ("zeus", "zelda"))
    assert "zeus" in run("diff", a, b, "--markdown", "--keep-header").stdout
    for given in (a, b.parent):
        assert "HOST" in (report := run("report", given).stdout)
        assert "zeus" not in report
    run_json("critical-path", a, "--save", tmp_path / "command.zip")
    et_engine.load(a).critical_path().save(tmp_path / "api.zip")
    assert b"zeus" not in content(tmp_path / "command.zip") + content(tmp_path / "api.zip")


@pytest.mark.parametrize("name", ["zeus7.corp_Dec_06_12_30_45.pickle", "oom-hera2.pickle"])
def test_a_host_in_a_snapshots_name_is_not_passed_on(name, tmp_path, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "hera2.corp.net")
    snapshot = training().save(tmp_path / name)
    comment = run("diff", snapshot, snapshot, "--fail-memory-above", 5).stdout
    assert "HOST" in comment and "zeus" not in comment and "hera" not in comment
    assert name[:5] in run("diff", snapshot, snapshot, "--markdown", "--keep-header").stdout


def test_the_source_of_an_exported_frame_is_still_found(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "train.py").write_text("def main():\n    return 41\n")
    assert "return 41" in repr(listing(Location("~/train.py", 1, "main"), None))


def test_a_name_with_no_host_stays():
    names = "rank_0.17.pt.trace.json, dp0_tp1_rank1.1760000001.pt.trace.json.gz and run_2.json"
    assert shareable(names) == names


def store_everything():
    trace = open_rank(saved(kineto_text(*events())))
    diagnose(trace, Scope())
    bookmarks.add(trace, 2, "note")
    history.add("select 1")
    store.save(store.read(str(ROOT / "tests/tui/subjects/replay/run-v1.json")))


def modes(folder):
    return {path: path.stat().st_mode & 0o777 for path in (folder, *folder.rglob("*"))}


def private(paths):
    return {path: 0o700 if path.is_dir() else 0o600 for path in paths}


@pytest.fixture
def folders(tmp_path, monkeypatch):
    old = os.umask(0o022)
    for name in ("cache", "data"):
        (tmp_path / name).mkdir()
        monkeypatch.setenv(f"ET_TUI_{name.upper()}_DIR", str(tmp_path / name))
    yield tmp_path / "cache", tmp_path / "data"
    os.umask(old)


def test_what_is_stored_is_private_and_so_becomes_what_was_not(folders):
    cache, data = folders
    store_everything()
    found = modes(cache) | modes(data)
    assert {".index", ".results", ".json", ".txt"} <= {path.suffix for path in found}
    assert found == private(found)
    for path in found:
        path.chmod(0o755 if path.is_dir() else 0o644)
    assert bookmarks.read(open_rank(saved(kineto_text(op("a", 0, 1))))) == []
    assert private(found).items() <= (modes(cache) | modes(data)).items()


@pytest.mark.parametrize("kind", ["used", "sticky", "home"])
def test_a_folder_that_is_not_ours_keeps_its_mode(kind, folders, monkeypatch):
    folder = folders[1]
    monkeypatch.setenv("ET_TUI_CACHE_DIR", str(folder) if kind == "used" else str(folders[0]))
    if kind == "used":
        (folder / "runs/board").mkdir(parents=True)
        (folder / "notes.json").write_text("")
    elif kind == "sticky":
        folder.chmod(0o1777)
    else:
        monkeypatch.setenv("HOME", str(folder))
    before = modes(folder)
    store_everything()
    after = modes(folder)
    assert after == before | private(after.keys() - before.keys())


def test_a_change_anywhere_in_the_engine_meets_no_old_index(tmp_path, folders):
    engine = Path(et_engine.__file__).parent
    copy = shutil.copytree(engine, tmp_path / "et_engine")
    code = f"import et_engine; et_engine.load({str(saved(kineto_text(*events())))!r})"
    counts = []
    for changed in (None, None, "base/units.py"):
        if changed:
            (copy / changed).write_text((copy / changed).read_text() + "# changed\n")
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
        counts.append(len(list(folders[0].glob("*.index"))))
    assert counts == [1, 1, 2]
