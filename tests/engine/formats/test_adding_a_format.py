"""Each package in toys/ is a whole format: nothing else in the engine knows of it."""

import gzip
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from et_engine import formats
from et_engine.formats import registry
from et_engine.job.opening import open_job
from et_engine.job.reading import read
from tests.build import kineto_text, op, open_rank, run, run_json, saved
from tests.drive import App
from tests.engine.analysis.ranks.jobs import folder_of
from tests.engine.formats.packing import tarred, zipped

TOYS = Path(__file__).parent / "toys"


@pytest.fixture(autouse=True)
def toys(monkeypatch):
    """As if they lay in `formats`."""
    registry.all_formats()
    monkeypatch.setattr(registry, "_FORMATS", dict(registry._FORMATS))
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(TOYS)])
    monkeypatch.setenv("ET_TUI_WORKERS", "1")
    registry._import_packages.cache_clear()
    yield
    for toy in TOYS.iterdir():
        sys.modules.pop(f"{formats.__name__}.{toy.name}.format", None)


def lines(rank=0, kernel_ns=60_000):
    """A step of 100 us, in which `matmul` launches `gemm` and the host then waits for it."""
    return f"""#lines {rank}
        ANNOTATION ProfilerStep#3 7 7 0 100000 -1
        OP matmul 7 7 1000 20000 -1
        LAUNCH cudaLaunchKernel 7 7 5000 4000 11
        KERNEL gemm 0 2 10000 {kernel_ns} 11
        SYNC cudaDeviceSynchronize 7 7 25000 {kernel_ns - 14_000} 12
        OP relu 7 7 90000 5000 -1"""


def self_times(path):
    return {row["name"]: row["self_ns"] for row in run_json("hotspots", path)["rows"]}


def test_the_tree_is_nested_and_finished():
    trace = open_rank(saved(lines()))
    nodes = {row["name"]: row for row in trace.nodes.iter_rows(named=True)}
    chain = ["gemm", "cudaLaunchKernel", "matmul", "ProfilerStep#3", "thread 7", "process 7"]
    assert [nodes[name]["parent"] for name in chain[:-1]] == [nodes[n]["id"] for n in chain[1:]]
    assert (nodes["ProfilerStep#3"]["kind"], nodes["gemm"]["step"]) == ("step", 3)
    assert (nodes["matmul"]["self_ns"], nodes["matmul"]["device_ns"]) == (16_000, 60_000)


def test_the_commands_work_on_it():
    path = saved(lines())
    summary = run_json("summary", path)
    assert (summary["kind"], summary["device"]["busy_ns"]) == ("lines", 60_000)
    assert [(step["step"], step["dur_ns"]) for step in summary["steps"]] == [(3, 100_000)]
    assert self_times(path) == {"matmul": 16_000, "relu": 5_000}
    critical = run_json("critical-path", path)
    assert (critical["length_ns"], critical["by_kind"]["gpu_compute"]) == (100_000, 60_000)


@pytest.mark.parametrize("command", ["tree", "threads", "gpu", "validate", "report"])
def test_the_other_commands_run(command):
    assert run(command, saved(lines())).exit_code == 0


def test_a_folder_is_a_job():
    folder = folder_of({"b.lines": lines(0), "a.lines": lines(1, 70_000)})
    job = open_job([folder], strict=True)
    assert (job.kind, job.ranks, job.warnings) == ("lines", [0, 1], [])
    assert job.trace(1).nodes.filter(name="gemm")["dur_ns"].to_list() == [70_000]
    for command in ("summary", "critical-path", "ranks"):
        assert run(command, folder).exit_code == 0
    assert self_times(folder) == {"matmul": 32_000, "relu": 10_000}


@pytest.mark.parametrize("ranks", [1, 2])
def test_the_app_shows_it(ranks):
    app = App.open(folder_of({f"{rank}.lines": lines(rank) for rank in range(ranks)}))
    assert "matmul" in app.press("H").text


def test_its_own_problems_reach_strict_and_validate():
    path = saved(lines() + "\nOP half")
    said = "A line could not be read, and was dropped (once, at line 8)."
    assert run_json("summary", path)["warnings"] == [said]
    assert run("summary", path, "--strict").exit_code == 2
    result = run("validate", path)
    assert (result.exit_code, "A line could not be read" in result.stdout) == (1, True)


def database(table="ops"):
    path = saved(b"", "export.sqlite")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f"CREATE TABLE {table} (name, start, length)")
        connection.execute(f"INSERT INTO {table} VALUES ('inner', 20, 30), ('outer', 10, 100)")
    return path.read_bytes()


@pytest.mark.parametrize(
    "pack",
    [bytes, gzip.compress, lambda data: zipped({"x": data}), lambda data: tarred({"x": data})],
    ids=["plain", "gzip", "zip", "tar"],
)
def test_a_format_gets_a_seekable_file_however_that_is_packed(pack, tmp_path, monkeypatch):
    path = saved(pack(database()))
    # A plain file is not copied, so it needs no such folder.
    monkeypatch.setattr(
        tempfile, "tempdir", str(tmp_path / "absent" if pack is bytes else tmp_path)
    )
    ops = open_rank(path).nodes.filter(kind="op")
    assert ops.select("name", "self_ns").rows() == [("outer", 70), ("inner", 30)]
    assert (list(tmp_path.glob("et-tui-*")), list(path.parent.iterdir())) == ([], [path])


def test_a_file_that_it_looked_into_and_declined_is_still_described():
    result = run("summary", saved(gzip.compress(database("others"))))
    assert (result.exit_code, "is an SQLite database" in result.stderr) == (2, True)


def test_a_format_with_no_tree_is_indexed():
    ((source,), (other,)) = (read(saved(text)) for text in ("#blocks 512 1024", "#blocks 512 8"))
    assert source.store().array(source.part.sections["bytes"]).tolist() == [512, 1024]
    assert source.part.identity != other.part.identity


@pytest.mark.parametrize("command", ["summary", "hotspots", "critical-path", "tree"])
def test_a_command_says_in_one_line_that_there_is_no_tree(command):
    result = run(command, saved("#blocks 512", "heap"))
    (line,) = result.stderr.splitlines()
    assert "heap is a list of blocks, which has no call tree." in line
    assert result.exit_code == 2


def test_a_file_with_no_tree_hides_no_trace_below_it():
    job = open_job([folder_of({"heap": "#blocks 512", "run/a.lines": lines()})], strict=True)
    assert (job.kind, job.warnings) == ("lines", ["Left out, for having no call tree: heap."])


def test_only_the_reader_that_is_needed_is_imported(own_cache):
    code = (
        "import sys; from et_engine.job.opening import open_job; open_job(sys.argv[1:]).trace();"
        "print(*(m for m in sys.modules if m.endswith('.reader') or 'protobuf' in m))"
    )
    command = [sys.executable, "-c", code, saved(kineto_text(op("a", 0, 1))).parent]
    cold, warm = (subprocess.check_output(command, text=True).split() for _ in range(2))
    assert (cold, warm) == (["et_engine.formats.kineto.reader"], [])
