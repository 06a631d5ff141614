"""The pool on this machine, with real processes and signals."""

import json
import os
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest

from et_engine.analysis.ranks.digest import unpacked
from et_engine.analysis.ranks.early_digest import early_digest
from et_engine.base.errors import Cancelled, Exhausted
from et_engine.job.reading import read
from et_engine.workers import tasks
from et_engine.workers.pool import Pool
from et_engine.workers.tasks import map_in_order
from tests.build import run_json, saved
from tests.conftest import ROOT
from tests.engine.analysis.ranks.jobs import MS, data_parallel, slow
from tests.engine.formats.texts import document, entry
from tests.engine.workers import calls
from tests.shell import imported

ENV = {"PYTHONPATH": str(ROOT), "ET_TUI_WORKERS": "2"}


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_results_come_in_order_with_progress_and_few_in_flight(tmp_path):
    seen = []
    with Pool(2) as pool:
        square = partial(calls.leave_a_mark, tmp_path)
        results = map_in_order(square, range(20), pool, "squaring", lambda *at: seen.append(at))
        assert next(results) == 0
        assert {int(mark.name) for mark in tmp_path.iterdir()} <= {0, 1, 2, 3}
        assert list(results) == [number**2 for number in range(1, 20)]
    assert list(dict.fromkeys(seen)) == [("squaring", done, 20) for done in range(20)]


def test_bytes_arrive_whole_whether_or_not_they_fit_a_slot():
    with Pool(1, slot_bytes=4) as pool:
        for parts in ([b"ab", b"c"], [b"defg"], [b"hij", memoryview(b"klm")], [b"n"]):
            assert pool.submit_bytes(bytes, parts).result() == b"".join(parts)


def test_a_worker_starts_no_pool_and_reads_a_rank_without_polars(monkeypatch, tmp_path):
    monkeypatch.setenv("ET_TUI_CACHE_DIR", str(tmp_path))
    with Pool(1) as pool:
        assert list(map_in_order(calls.pool_size, [None], pool)) == [0]
        (source,) = pool.submit(
            read, ROOT / "samples/ddp/rank-0.kineto.json.gz", early_digest
        ).result()
        assert len(unpacked([source.digest]).calls) > 0
        assert list(map_in_order(imported, ["numpy", "polars"], pool)) == [True, False]


def test_the_pool_gives_what_one_process_gives(monkeypatch):
    job = data_parallel(6, extra=slow(4), clock={2: 10**9})
    monkeypatch.setenv("ET_TUI_WORKERS", "1")
    alone = run_json("ranks", job.folder())
    submitted, submit = [], Pool.submit
    monkeypatch.setattr(Pool, "submit", lambda *a: submitted.append(a) or submit(*a))
    monkeypatch.setattr(tasks, "START_SECONDS", 0)
    monkeypatch.setenv("ET_TUI_WORKERS", "2")
    assert run_json("ranks", folder := job.folder()) == alone
    assert (alone["straggler"], alone["late_ns"]) == (4, 5 * MS)
    assert [function.func for _, _, function, _ in submitted].count(read) == 6
    submitted.clear()
    assert run_json("ranks", folder) == alone
    assert not submitted  # The prediction is cached too.


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (calls.die, "A worker process was killed"),
        (calls.die_within_an_answer, "A worker process was killed"),
        (calls.panic, "a thread could not start"),
    ],
)
def test_a_worker_that_fails_is_one_clear_error(call, said):
    with Pool(2) as pool, pytest.raises(Exhausted, match=said):
        list(map_in_order(call, ["could not spawn threads"], pool))


def test_cancelling_ends_the_calls_under_way_and_they_clean_up(tmp_path):
    workers = []

    def cancel_once_both_work(*_):
        workers[:] = [psutil.Process(int(mark.name)) for mark in tmp_path.iterdir()]
        if len(workers) == 2:
            raise Cancelled

    with pytest.raises(Cancelled), Pool(2) as pool:
        list(map_in_order(calls.work_for_ever, [tmp_path] * 9, pool, "", cancel_once_both_work))
    until(lambda: all(map(has_ended, workers)))
    assert not list(tmp_path.iterdir())


_UNGUARDED = """
import multiprocessing, os, sys, threading
import polars as pl
from et_engine.workers.tasks import executor_for, map_in_order
from tests.engine.workers.calls import polars_sum

class NoFile:  # As Textual's standard error.
    fileno = staticmethod(lambda: -1)
    flush = staticmethod(lambda: None)

def work():
    with executor_for([9, 9]) as pool:
        print(list(map_in_order(polars_sum, [4, 5], pool)))

with open("runs", "a") as runs:
    runs.write("ran")
pl.DataFrame({"a": range(9999)}).group_by("a").len()
before, sys.stderr = dict(os.environ), NoFile()
thread = threading.Thread(target=work)
thread.start()
thread.join()
sys.stderr = sys.__stderr__
multiprocessing.set_start_method("fork")
print(before == os.environ, __spec__)
"""


def test_a_script_with_threads_and_no_guard_runs_once_and_is_left_as_it_was(tmp_path):
    (tmp_path / "script.py").write_text(_UNGUARDED)
    (folder := tmp_path / "work").mkdir()
    (folder / "socket.py").write_text("raise SystemExit('not the standard library')")
    command = [sys.executable, tmp_path / "script.py"]
    done = subprocess.run(
        command, env=os.environ | ENV, cwd=folder, capture_output=True, text=True, timeout=120
    )
    assert (done.stdout, done.stderr) == ("[(6, 1), (10, 1)]\nTrue None\n", "")
    assert (folder / "runs").read_text() == "ran"


_BUSY_COMMAND = """
import sys
from et_engine.job import reading
from et_engine.workers import tasks
from et_tui.cli.main import main
from tests.engine.workers.calls import work_for_ever
marks = sys.argv.pop()
tasks.START_SECONDS = 0
reading.map_in_order = lambda _, files, *rest, **more: tasks.map_in_order(
    work_for_ever, [marks] * len(files), *rest, **more
)
main()
"""
_KILLED = "et-tui: A worker process was killed. "


@pytest.mark.parametrize(
    ("whom", "number", "code", "said"),
    [
        ("group", signal.SIGINT, 130, ""),
        ("command", signal.SIGTERM, 143, ""),
        ("command", signal.SIGKILL, -9, ""),
        ("worker", signal.SIGKILL, 2, _KILLED),
    ],
)
@pytest.mark.parametrize("cap", ["unlimited", "4000000"])
def test_a_signal_ends_the_command_and_all_its_workers(tmp_path, cap, whom, number, code, said):
    command = [sys.executable, "-c", _BUSY_COMMAND, "ranks", data_parallel(4).folder(), tmp_path]
    with subprocess.Popen(
        ["sh", "-c", f'ulimit -v {cap}; exec "$@"', "sh", *command],
        env=os.environ | ENV,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as process:
        until(lambda: len(list(tmp_path.iterdir())) == 2 or process.poll())
        family = psutil.Process(process.pid).children(recursive=True)
        worker = int(next(tmp_path.iterdir()).name)
        os.kill({"group": -process.pid, "command": process.pid, "worker": worker}[whom], number)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == code
    assert errors.startswith(said) and errors.count("\n") == len(said.splitlines()), errors
    until(lambda: all(map(has_ended, family)))
    assert [int(mark.name) for mark in tmp_path.iterdir()] == ([worker] if said else [])


_SMALL_BLOCKS = """
import atexit
from et_engine.formats.json import batches
from et_engine.workers.pool import Pool
from et_tui.cli.main import main
batches.BLOCK, batches.BLOCKS_WHILE_STARTING = 5000, 0
submit, blocks = Pool.submit_bytes, []
Pool.submit_bytes = lambda *args: blocks.append(1) or submit(*args)
atexit.register(lambda: print(len(blocks)))
main()
"""


def test_workers_decode_a_file_and_hand_back_what_is_damaged():
    entries = [entry("kineto", n, value=b"nan" if n == 700 else b"7") for n in range(2000)]
    path = saved(document("kineto", b",".join(entries)))
    command = [sys.executable, "-c", _SMALL_BLOCKS, "summary", path, "--json"]
    answer, blocks = subprocess.check_output(command, env=os.environ | ENV).splitlines()
    assert int(blocks) > 10
    assert json.loads(answer)["counts"]["ops"] == 2000
    assert len(json.loads(answer)["warnings"]) == 1
