"""Machines that say no: a cap on memory, none left, or a full disk."""

import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.conftest import ROOT
from tests.engine.analysis.ranks.jobs import data_parallel
from tests.pty_terminal import Terminal
from tests.shell import ET_TUI

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit -v and /dev/full")

SAMPLE = ROOT / "samples/cpu.kineto.json.gz"
LOGIN_NODE = {"POLARS_MAX_THREADS": "64", "MALLOC_ARENA_MAX": "512", "OPENBLAS_NUM_THREADS": "64"}


def capped(kilobytes, *command):
    return subprocess.run(
        ["sh", "-c", f'ulimit -v {kilobytes}; exec "$@"', "sh", *command],
        env=os.environ | LOGIN_NODE,
        capture_output=True,
        text=True,
        timeout=120,
    )


def patched(code):
    """The command, after `code` has run."""
    return sys.executable, "-c", f"{code}\nfrom et_tui.cli.main import main\nmain()"


def assert_one_line(done, said):
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert done.stderr.startswith("et-tui: ") and said in done.stderr


@pytest.mark.parametrize("kilobytes", [2_000_000, 4_000_000])
def test_a_cap_on_a_large_machine_changes_no_answer(kilobytes, tmp_path, monkeypatch):
    monkeypatch.setenv("ET_TUI_CACHE_DIR", str(tmp_path))
    done = capped(kilobytes, ET_TUI, "summary", SAMPLE, "--json")
    assert done.returncode == 0, done.stderr
    assert done.stdout == subprocess.check_output([ET_TUI, "summary", SAMPLE, "--json"], text=True)


_AFTER_TUNING = """
import os, subprocess, threading
from et_engine.workers import tuning
from et_engine.workers.pool import Pool
tuning.tune_command()
import polars as pl
from tests.engine.workers.calls import polars_sum
with Pool(1) as pool:
    print(pl.thread_pool_size(), pool.submit(polars_sum, 3).result()[1], flush=True)
subprocess.run(["printenv", "POLARS_MAX_THREADS", "MALLOC_ARENA_MAX", "OPENBLAS_NUM_THREADS"])
subprocess.run(["printenv", "_RJEM_MALLOC_CONF"])
"""


def test_under_a_cap_our_limits_win_and_no_other_program_inherits_them(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("_RJEM_MALLOC_CONF", raising=False)
    done = capped(2 << 20, sys.executable, "-c", _AFTER_TUNING)
    assert done.stdout.split() == ["2", "1", "64", "512", "64"], done.stderr


def test_a_recorded_program_keeps_its_settings_and_its_standard_error(tmp_path):
    program = "echo $POLARS_MAX_THREADS $OPENBLAS_NUM_THREADS out of memory >&2"
    done = capped(4_000_000, ET_TUI, "record", "-o", tmp_path, "--", "sh", "-c", program)
    assert "64 64 out of memory\n" in done.stderr


@pytest.mark.parametrize("kilobytes", [100_000, 200_000])
def test_a_cap_too_low_to_start_is_one_line(kilobytes):
    assert_one_line(capped(kilobytes, ET_TUI, "summary", SAMPLE), "Out of memory")


_FAILS_TO_OPEN = """
import threading
from et_engine.base import files
def fail(*args, **more):
    import polars as pl
    {failure}
files.cache_dir = fail
"""
_NO_THREAD = "threading.stack_size(1 << 60); threading.Thread().start()"


@pytest.mark.parametrize(
    ("cap", "failure"),
    [
        ("unlimited", "bytearray(1 << 60)"),
        ("unlimited", _NO_THREAD),
        ("unlimited", "raise pl.exceptions.PanicException('could not spawn threads')"),
        (2_000_000, "pl.int_range(1 << 32, eager=True)"),  # Polars aborts.
    ],
)
def test_no_memory_left_is_one_line(cap, failure):
    code = _FAILS_TO_OPEN.format(failure=failure)
    assert_one_line(capped(cap, *patched(code), "summary", SAMPLE), "Out of memory")


def app(cap, *command):
    return Terminal("sh", "-c", f'ulimit -v {cap}; exec "$@"', "sh", *command, env=LOGIN_NODE)


def test_the_app_opens_under_a_cap_and_can_be_suspended():
    with app(2_000_000, ET_TUI, SAMPLE) as terminal:
        terminal.wait_for("ProfilerStep")
        terminal.send("ctrl+z")
        deadline = time.monotonic() + 30
        while psutil.Process(terminal.process.pid).status() != psutil.STATUS_STOPPED:
            assert time.monotonic() < deadline
            terminal.read(0.05)
        terminal.drain()
        terminal.process.send_signal(signal.SIGCONT)
        terminal.wait_for("ProfilerStep")
        terminal.send("q")
        assert terminal.exit_code() == 0


def test_an_app_that_aborts_gives_the_terminal_back():
    with app(2_000_000, ET_TUI, SAMPLE) as terminal:
        terminal.wait_for("ProfilerStep")
        psutil.Process(terminal.process.pid).children()[0].send_signal(signal.SIGABRT)
        assert terminal.exit_code() == 2
        assert terminal.text.strip().startswith("et-tui: Out of memory.")
        assert terminal.modes() == terminal.modes_before


@pytest.mark.parametrize(
    "code",
    [
        _FAILS_TO_OPEN.format(failure="raise pl.exceptions.PanicException('out of memory')"),
        "from et_tui.toolkit.tasks import Tasks; Tasks._start = lambda *_: bytearray(1 << 60)",
    ],
    ids=["in a task", "on the screen's thread"],
)
def test_an_app_with_no_memory_left_says_so(code):
    with app("unlimited", *patched(code), SAMPLE) as terminal:
        assert terminal.exit_code(60) == 2
        assert terminal.text.strip().startswith("et-tui: Out of memory.")


_NO_ROOM_FOR_RANK_1 = """
import errno
from et_engine.store import cache
build = cache._build
def fail(path, *rest):
    if "1" in path.name:
        raise OSError(errno.ENOMEM, "Cannot allocate memory")
    return build(path, *rest)
cache._build = fail
"""


def test_a_rank_that_finds_no_memory_is_not_left_out_as_if_damaged():
    done = capped("unlimited", *patched(_NO_ROOM_FOR_RANK_1), "ranks", data_parallel(3).folder())
    assert_one_line(done, "Out of memory")


@pytest.mark.parametrize(
    "words",
    [
        "--help",
        "--version",
        "summary --help",
        "summary TRACE",
        "hotspots TRACE --json",
        "hotspots TRACE --csv",
        "validate TRACE",
        "report TRACE",
    ],
)
def test_a_full_disk_under_standard_output_is_one_line(words, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    command = [ET_TUI, *(SAMPLE if word == "TRACE" else word for word in words.split())]
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert_one_line(done, "No space left on device")


def test_with_no_room_for_the_error_either_the_code_still_tells():
    with open("/dev/full", "w") as full:  # noqa: PTH123
        assert subprocess.run([ET_TUI, "--help"], stdout=full, stderr=full).returncode == 2


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_disk_that_fills_within_one_write_is_noticed(unbuffered, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    script = f'ulimit -f 1; exec "$@" > {tmp_path / "out"}'
    done = capped("unlimited", "sh", "-c", script, "sh", ET_TUI, "tree", SAMPLE, "--json")
    assert_one_line(done, "Cannot write the output")
