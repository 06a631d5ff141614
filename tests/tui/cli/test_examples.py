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

STAND_INS = {
    "cpu.kineto.json.gz": ("trace", "kineto", "run.kineto", "huge", "before", "after"),
    "cpu.et.json.gz": ("et", "run.et"),
}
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
    for sample, names in STAND_INS.items():
        for name in names:
            shutil.copy(samples / sample, folder / f"{name}.json.gz")
    for name in ("traces", "run"):
        (folder / name).symlink_to(samples / "ddp")
    return folder


@pytest.mark.parametrize("command", ["", *cli.list_commands(None)])
def test_the_examples_in_the_help_work(command, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(folder)
    if command in ("gpu", "callers"):
        monkeypatch.chdir(tmp_path)
        (tmp_path / "trace.json.gz").write_bytes(gzip.compress(kineto_text(*ON_A_GPU).encode()))
    elif command == "cache":
        monkeypatch.setenv("ET_TUI_CACHE_DIR", str(tmp_path))
    elif command == "runs":
        stored = store.read(str(ROOT / "tests/tui/subjects/replay/run-v1.json"))
        for name in "ab":
            store.save(msgspec.structs.replace(stored, id=name))
    for args in examples(command):
        assert command in ("", "open", args[0])
        if command in ("record", "attach", "replay") or "--scheduler" in args:
            # These start other programs, as their own tests do. Here the flags must parse.
            cli.get_command(None, command).make_context(command, args[1:])
        else:
            result = run(*args)
            assert result.exit_code == 0, (args, result.stderr)
