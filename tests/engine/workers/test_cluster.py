"""Work on a Dask cluster, which the tests start on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest

from et_engine.workers import cluster
from tests.build import run, run_json
from tests.conftest import PYTHONPATH
from tests.engine.analysis.ranks.jobs import data_parallel, slow


def new_job():
    """The same job each time, in files that no cache has seen."""
    return data_parallel(6, extra=slow(4), clock={2: 10**9}).folder()


class LoopbackCluster:
    """A scheduler and its workers, started as the docs say to."""

    def __init__(self, folder, stack):
        import distributed

        self._folder, self._stack = folder, stack
        file = folder / "scheduler.json"
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", file)
        self.client = stack.enter_context(
            distributed.Client(scheduler_file=str(file), timeout=60, set_as_default=False)
        )
        self.address = self.client.scheduler.address

    def add_worker(self, *more):
        """Each has a cache of its own, as on another machine."""
        count = len(self.client.nthreads())
        worker = self._start("worker", self.address, "--nthreads", "1", "--no-nanny", *more)
        self.client.wait_for_workers(count + 1, timeout=60)
        return worker

    def _start(self, *args):
        env = {
            "PYTHONPATH": PYTHONPATH,
            "ET_TUI_CACHE_DIR": str(self._folder / f"cache-{time.monotonic_ns()}"),
            "DASK_TEMPORARY_DIRECTORY": str(self._folder),
        }
        loopback = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        process = subprocess.Popen(
            [sys.executable, "-m", "dask", *map(str, args), *loopback],
            env=os.environ | env,
            stderr=subprocess.DEVNULL,
        )
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process


@pytest.fixture
def dask(tmp_path):
    pytest.importorskip("distributed")
    with ExitStack() as stack:
        yield LoopbackCluster(tmp_path, stack)


_DIES_AT_ITS_THIRD_FILE = """
import itertools, os, signal
from et_engine.store import cache

index, calls = cache.index, itertools.count(1)

def index_or_die(*args):
    if next(calls) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    return index(*args)

cache.index = index_or_die
"""


def test_a_cluster_gives_the_local_results_even_if_a_worker_is_killed(dask, tmp_path, monkeypatch):
    expected = {command: run_json(command, new_job()) for command in ("ranks", "collectives")}
    own_cache = tmp_path / "own"
    monkeypatch.setenv("ET_TUI_CACHE_DIR", str(own_cache))
    preload = tmp_path / "dies.py"
    preload.write_text(_DIES_AT_ITS_THIRD_FILE)
    doomed = dask.add_worker("--preload", preload)
    dask.add_worker()
    for command, answer in expected.items():
        assert run_json(command, new_job(), "--scheduler", dask.address) == answer
    assert doomed.wait(30) == -signal.SIGKILL
    assert not list(own_cache.glob("*.index"))  # Every file was read by a worker.


def test_a_cluster_gives_the_same_path_slack_and_prediction(dask):
    asked = ["--step", 2, "--slack", "--like-median", 4, "--what-if", "gemm=0.5@4"]
    expected = run_json("critical-path", new_job(), *asked)
    assert expected["predicted_ns"] == pytest.approx(12_000_000, rel=0.001)
    dask.add_worker()
    assert run_json("critical-path", new_job(), *asked, "--scheduler", dask.address) == expected


_STAYS_AT_ITS_FIRST_FILE = """
import pathlib, time
from et_engine.store import cache

cache.index = lambda *args: pathlib.Path({mark!r}).touch() or time.sleep(600)
"""
_IMPATIENT = """
from et_engine.workers import cluster
from et_tui.cli.main import main
cluster.WORKER_SECONDS = 2
main()
"""


@pytest.mark.parametrize(
    ("whom", "number", "said"),
    [
        ("worker", signal.SIGKILL, "lost its last worker"),
        ("scheduler", signal.SIGKILL, "went away"),
        ("scheduler", signal.SIGSTOP, "went away"),
    ],
)
def test_losing_the_cluster_in_mid_job_is_one_line(dask, tmp_path, whom, number, said):
    mark, preload = tmp_path / "began", tmp_path / "stays.py"
    preload.write_text(_STAYS_AT_ITS_FIRST_FILE.format(mark=str(mark)))
    worker = dask.add_worker("--preload", preload)
    dask.client.close()
    command = [sys.executable, "-c", _IMPATIENT, "ranks", new_job(), "--scheduler", dask.address]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not mark.exists() and process.poll() is None:
            time.sleep(0.05)
        (worker if whom == "worker" else dask.scheduler).send_signal(number)
        try:
            errors = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert (process.returncode, errors.count("\n")) == (2, 1), errors
    assert said in errors


def test_a_cluster_without_workers_is_refused(dask, monkeypatch):
    monkeypatch.setattr(cluster, "WORKER_SECONDS", 0.2)
    result = run("ranks", new_job(), "--scheduler", dask.address)
    assert result.exit_code == 2 and "has no workers" in result.stderr


def test_an_unreachable_scheduler_is_one_clear_error(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as closed:
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
    result = run("ranks", new_job(), "--scheduler", address)
    assert result.exit_code == 2
    assert result.stderr.startswith(f"et-tui: No Dask scheduler answers at {address}.")


def test_without_dask_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    result = run("ranks", new_job(), "--scheduler", "unused")
    assert result.exit_code == 2 and "et-tui[cluster]" in result.stderr
