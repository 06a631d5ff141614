"""The installed command, as a shell runs it."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ET_TUI = Path(sys.executable).with_name("et-tui")


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("et-tui hot", "plain,hotspots"),
        ("et-tui hotspots --rank-b", "plain,--rank-by"),
        ("et-tui hotspots --by ker", "plain,kernel"),
        ("et-tui summary my", "file,my"),
        ("et-tui tr", "plain,tree plain,trace.json"),
        ("et-tui my", "file,my"),
        ("et-tui a.json my", "file,my"),
        ("et-tui record -- my", "file,my"),
    ],
)
def test_the_shell_completes(line, offered, tmp_path):
    (tmp_path / "trace.json").touch()
    words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
    env = os.environ | words | {"_ET_TUI_COMPLETE": "bash_complete"}
    done = subprocess.run([ET_TUI], env=env, capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.split() == offered.split()


def imported_by(*args):
    done = subprocess.run(
        [ET_TUI, *args],
        env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_a_command_imports_neither_torch_nor_the_screen():
    imported = imported_by("demo")
    assert "click" in imported
    assert not imported & {"torch", "textual", "distributed"}


def test_a_reader_that_leaves_early_ends_it_quietly(samples):
    command = [ET_TUI, "tree", samples / "cpu.kineto.json.gz"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 128 + signal.SIGPIPE)
