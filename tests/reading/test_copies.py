"""Reading through copies of a process. That needs a single thread, so these start a new Python."""

import json
import os
import subprocess
import sys

import pytest

from tests.build import saved
from tests.conftest import ROOT
from tests.ranks.jobs import MS, data_parallel, slow
from tests.reading.texts import document, entry

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts the threads")

_WORKER_KNOWS = """
import colorsys, os, sys, threading
from et_engine.parallel.local import Processes, WorkerDied
from tests.reading.shell import imported
if sys.argv[1] == "two threads":
    threading.Thread(target=threading.Event().wait, daemon=True).start()
print("said once", end=" ")
with Processes(1) as workers:
    print(workers.submit(imported, "colorsys").result(), end=" ")
    print(isinstance(workers.submit(os._exit, 9).exception(), WorkerDied), end=" ")
    print(workers.submit(abs, -3).result())
"""
_COMMAND = """
import atexit, sys
from et_engine import processes
from et_engine.parallel import tasks
from et_engine.readers import batches, crew
from et_tui.cli.main import main
batches.BLOCK, tasks.START_SECONDS, crew.cores = 5000, 0, lambda: 2
start, copies = processes.start, []
processes.start = lambda *args: copies.append(processes.can_copy()) or start(*args)
atexit.register(lambda: print(copies))
main()
"""


def python(code, *args):
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(
        [sys.executable, "-c", code, *args], env=env, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


@pytest.mark.parametrize(("threads", "is_copy"), [("one thread", True), ("two threads", False)])
def test_a_worker_is_a_copy_only_while_there_is_one_thread(threads, is_copy):
    assert python(_WORKER_KNOWS, threads) == [f"said once {is_copy} True 3"]


def test_copies_read_the_ranks_of_a_job():
    answer, copies = python(_COMMAND, "ranks", data_parallel(6, extra=slow(4)).folder(), "--json")
    assert copies == "[True, True]"
    assert [json.loads(answer)[key] for key in ("straggler", "late_ns")] == [4, 5 * MS]


def test_copies_decode_a_file_and_hand_back_what_is_damaged():
    entries = [entry("kineto", n, value=b"nan" if n == 700 else b"7") for n in range(2000)]
    path = saved(document("kineto", b",".join(entries)))
    answer, copies = python(_COMMAND, "summary", path, "--json")
    assert copies == "[True, True]"
    assert json.loads(answer)["counts"]["ops"] == 2000
    assert len(json.loads(answer)["warnings"]) == 1
