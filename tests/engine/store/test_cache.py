"""Whatever happens to a run or to the cache, the next run gives the right answer."""

import json
import os
import random
import signal
import subprocess
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from et_engine import Scope
from et_engine.analysis.hotspots.ranking import hotspots
from et_engine.job.reading import read
from et_engine.store import cache
from tests.build import open_rank, run_json, saved
from tests.engine.formats.texts import clean, document, entry, ops_of
from tests.shell import ET_TUI, limited

COUNT = 2000


@pytest.fixture
def path(own_cache):
    return saved(clean("kineto", COUNT))


def check(summary):
    assert (summary["counts"]["ops"], summary["warnings"]) == (COUNT, [])
    assert [row["self_ns"] for row in summary["top_ops"]] == [5000] * 10


@pytest.mark.parametrize("room", [0, 100_000])
def test_a_disk_that_fills_up_costs_only_the_cache(path, own_cache, room):
    done = limited("RLIMIT_FSIZE", room, "summary", path, "--json")
    check(json.loads(done.stdout))
    assert not list(own_cache.iterdir())


def test_an_output_that_does_not_fit_leaves_the_old_one(path, tmp_path):
    (folder := tmp_path / "out").mkdir()
    (folder / "r.html").write_text("old")
    done = limited("RLIMIT_FSIZE", 1000, "report", path, "-o", folder / "r.html")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert [file.read_text() for file in folder.iterdir()] == ["old"]


def test_a_cache_that_cannot_be_made_is_done_without(path, own_cache):
    own_cache.write_text("A file is in the way, which stops even root.")
    check(run_json("summary", path))
    assert len(ops_of(open_rank(path))) == COUNT


def test_a_read_only_cache_is_still_read(path, own_cache, monkeypatch):
    open_rank(path)
    cold = saved(clean("kineto", COUNT))

    def refuse(*args, **more):
        raise PermissionError(30, "Read-only file system")

    def reading(file, mode="r", *args, opener=Path.open, **more):
        return (opener if mode in ("r", "rb") else refuse)(file, mode, *args, **more)

    monkeypatch.setattr(Path, "open", reading)  # File modes would not stop root.
    for call in ("touch", "replace", "unlink"):
        monkeypatch.setattr(Path, call, refuse)
    check(run_json("summary", cold))
    monkeypatch.delattr("et_engine.formats.indexing.write_index")
    check(run_json("summary", path))


@pytest.mark.parametrize("seed", range(12))
def test_a_damaged_cache_is_rebuilt(path, own_cache, seed):
    check(expected := run_json("summary", path))
    rng = random.Random(seed)
    for file in sorted(file for file in own_cache.rglob("*") if file.is_file()):
        data = bytearray(file.read_bytes())
        at = rng.randrange(len(data)) if seed % 2 else len(data) - rng.randint(1, 60)
        if seed % 3:
            data[at] ^= 1 << rng.randrange(8)
        file.write_bytes(data if seed % 3 else data[: at * bool(seed)])
    assert run_json("summary", path) == expected
    assert ops_of(open_rank(path)) == [(f"op{n}", 7, "x") for n in range(COUNT)]


@pytest.mark.parametrize("opening", [partial(read, remote=True), open_rank], ids=["worker", "api"])
@pytest.mark.parametrize(("indexes", "expected"), [(1000, [0, 60]), (5, [0, 2, 49, 60, 61])])
def test_a_large_cache_is_not_listed_for_every_file(
    path, own_cache, monkeypatch, opening, indexes, expected
):
    now, trims = [0.0], []

    def trim(keep):
        trims.append(now[0])
        now[0] += 1
        return indexes

    monkeypatch.setattr(cache, "trim", trim)
    monkeypatch.setattr(cache, "time", SimpleNamespace(monotonic=lambda: now[0]))
    for now[0] in (0, 2, 49, 60, 61):
        opening(path)
    assert trims == expected


def test_an_open_trace_outlives_its_index(path):
    trace = open_rank(path)
    run_json("cache", "--clear")
    assert len(ops_of(trace)) == len(hotspots(trace, Scope())) == COUNT


def test_processes_that_index_one_trace_at_once_agree(path, own_cache):
    command = [ET_TUI, "summary", path, "--json"]
    for process in [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]:
        check(json.loads(process.communicate()[0]))
    assert sorted(file.suffix for file in own_cache.iterdir()) == [".index", ".results"]
    check(run_json("summary", path))


@pytest.fixture(scope="module")
def slow_to_read():
    """Every event needs repair."""
    return saved(document("kineto", b",".join(entry("kineto", n, b'"') for n in range(100_000))))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGTERM, signal.SIGKILL])
def test_a_run_that_is_stopped_leaves_no_index(slow_to_read, own_cache, number):
    process = subprocess.Popen(
        [ET_TUI, "summary", slow_to_read],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: [
            signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGHUP)
        ],
    )
    while not list(own_cache.glob("*.tmp")):
        assert process.poll() is None
        time.sleep(0.01)
    process.send_signal(number)
    assert process.communicate(timeout=60)[1] == b""
    if number == signal.SIGKILL:  # Its scratch file is never read, and a later run sweeps it up.
        (scratch,) = own_cache.iterdir()
        os.utime(scratch, (0, 0))
        run_json("cache", "--clear")
    else:
        assert process.returncode == 128 + number
    assert not list(own_cache.iterdir())
