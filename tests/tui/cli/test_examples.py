"""The examples in each command's help work, with samples under the names that they use."""

import gzip
import shlex
import shutil

import msgspec
import pytest

from et_engine.replay import store
from et_tui.cli.main import cli
from tests.build import kernel, kineto_text, launch, op, run, step
from tests.conftest import ROOT
from tests.engine.analysis.ranks.jobs import data_parallel, slow
from tests.fixtures.allocator import training

STAND_INS = {
    "cpu.kineto.json.gz": ("trace", "kineto", "run.kineto", "huge", "before", "after"),
    "cpu.et.json.gz": ("et", "run.et"),
}
GLOBS = {"/tmp/nccl_trace_rank_*": [f"dumps/rank-{rank}.flight.json" for rank in range(4)]}
ON_A_GPU = [step(3, 0, 100), op("aten::copy_", 10, 30), launch(20, 10, 1)]
ON_A_GPU += [kernel("flash_fwd", 50, 25, 1)]


def examples(command):
    """The arguments of each, less any redirection."""
    text = run(*command.split(), "--help").stdout.partition("Example")[2].partition("\n\n")[0]
    lines = [shlex.split(line.partition(" > ")[0]) for line in text.splitlines()[1:]]
    assert lines
    assert {words[0] for words in lines} == {"et-tui"}
    return [words[1:] for words in lines]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, samples):
    folder = tmp_path_factory.mktemp("examples")
    for name in ("snapshot", "before", "after"):
        training().save(folder / f"{name}.pickle")
    (folder / "dumps").symlink_to(samples / "hang")
    for sample, names in STAND_INS.items():
        for name in names:
            shutil.copy(samples / sample, folder / f"{name}.json.gz")
    for name in ("traces", "run", "ranks"):
        (folder / name).symlink_to(samples / "ddp")
    return folder


@pytest.mark.parametrize("command", ["", *cli.list_commands(None)])
def test_the_examples_in_the_help_work(command, folder, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    if command in ("gpu", "callers"):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "trace.json.gz").write_bytes(gzip.compress(kineto_text(*ON_A_GPU).encode()))
    elif command in ("steps", "critical-path"):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "trace.json.gz").symlink_to(folder / "trace.json.gz")
        job = data_parallel(6, extra=slow(5)).folder()
        (tmp_path / "traces").symlink_to(samples / "server" if command == "steps" else job)
    elif command == "cache":
        monkeypatch.setenv("ET_TUI_CACHE_DIR", str(tmp_path))
    elif command == "runs":
        stored = store.read(str(ROOT / "tests/tui/subjects/replay/run-v1.json"))
        for name in "ab":
            store.save(msgspec.structs.replace(stored, id=name))
    for args in examples(command):
        assert command in ("", "open", args[0])
        if command in ("record", "attach", "replay") or {"--scheduler", "--follow"} & {*args}:
            # These need other programs or a terminal, as in their own tests. The flags must parse.
            flags = args[1:] if args[0] == command else args
            cli.get_command(None, command or "open").make_context(command, flags)
        else:
            result = run(*(each for arg in args for each in GLOBS.get(arg, [arg])))
            assert result.exit_code == 0, (args, result.stderr)
