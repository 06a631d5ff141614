"""Odd and damaged databases, reports, and what must never leave an export."""

import gzip
import os
import shutil
import subprocess
import sys
import tempfile

import pytest
import zstandard

from et_engine.job.opening import open_job
from tests.build import open_rank, run, run_json, saved
from tests.engine.formats.nsys.exports import CUPTI, export, kernel, launched, nvtx, on_device

KERNELS = f"{CUPTI}KERNEL"
REPORT = b"NVIDIA Tegra Profiler Report 1@\0\0"
FOREVER = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n"


def refusal(path):
    result = run("summary", path)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1), result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (f"ALTER TABLE {KERNELS} DROP COLUMN streamId", f"{KERNELS} has no column streamId"),
        (f"ALTER TABLE {KERNELS} DROP COLUMN demangledName", "no column demangledName"),
        ("DROP TABLE StringIds", "no table StringIds"),
        (f"UPDATE {KERNELS} SET start = 'soon'", "no whole number"),
        (f"UPDATE {KERNELS} SET start = 1.5", "no whole number"),
        (f"UPDATE {KERNELS} SET deviceId = '1,2'", "no whole number"),
        (f"DELETE FROM {KERNELS}; DROP TABLE {CUPTI}RUNTIME", "holds no events"),
        (f"CREATE VIEW NVTX_EVENTS AS {FOREVER}", "runs nothing from a file"),
        (f"ALTER TABLE {KERNELS} ADD COLUMN gridX AS (start + 1)", "runs nothing from a file"),
        ("CREATE VIRTUAL TABLE OSRT_API USING fts5(start)", "runs nothing from a file"),
        (
            "CREATE TABLE OSRT_API (start PRIMARY KEY, end, globalTid, nameId) WITHOUT ROWID",
            "no such column: rowid",
        ),
        (
            f"DROP TABLE StringIds; DROP TABLE {KERNELS}; ALTER TABLE {CUPTI}RUNTIME RENAME TO x",
            "no export of Nsight Systems",
        ),
    ],
)
def test_an_unfit_database_gets_one_line(script, words):
    assert words in refusal(export(*launched("gemm", 0, 1), script=script))


def test_a_cut_or_scrambled_file_gets_one_line():
    whole = export(*launched("gemm", 0, 1)).read_bytes()
    assert f"cut off, after 5,000 of {len(whole):,} bytes" in refusal(saved(whole[:5000]))
    assert "cut off" in refusal(saved(gzip.compress(whole)[:200]))
    assert "malformed" in refusal(saved(whole[:4096] + b"\xff" * (len(whole) - 4096)))


def test_another_version_has_other_columns():
    trace = open_rank(export(on_device("KERNEL", 0, 10, 1, shortName="gemm")))
    assert trace.nodes.filter(kind="kernel").select("name", "dur_ns").rows() == [("gemm", 10)]


def test_damaged_rows_are_counted():
    path = export(kernel(404, 0, 10, 1), kernel("gemm", 30, 20, 2), kernel("gemm", None, 20, 3))
    job = open_job([path])
    assert job.trace(0).nodes.filter(kind="kernel")["name"].to_list() == ["(unknown)"]
    assert "was dropped (2 times" in job.warnings[0]
    assert "missing from StringIds" in job.warnings[1]


def private_export():
    return export(
        nvtx("aten::mm\0private-value", 0, 100),
        *launched("gemm\0private-value", 10, 1),
        ("META_DATA_CAPTURE", {"name": "ENV", "value": "private-value"}),
        ("META_DATA_EXPORT", {"name": "EXPORT_HOST", "value": "private-host"}),
        ("TARGET_INFO_SYSTEM_ENV", {"name": "Hostname", "value": "private-host"}),
        ("ProcessStreams", {"nameId": "private-output"}),
        ("ThreadNames", {"globalTid": 1, "nameId": "private-neighbour"}),
    )


def mock_nsys(folder, monkeypatch, body):
    (program := folder / "nsys").write_text(f"#!/bin/sh\n{body}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


@pytest.mark.parametrize("form", ["plain", "gzip", "report"])
def test_nothing_private_is_written_or_left_behind(form, tmp_path, monkeypatch):
    path = private_export()
    if form == "report":
        mock_nsys(tmp_path, monkeypatch, f'cp {path} "$7"; echo >> {tmp_path}/calls')
        path = saved(REPORT, "run.nsys-rep")
    elif form == "gzip":
        path = saved(gzip.compress(path.read_bytes()))
    before, out = path.read_bytes(), tmp_path / "out"
    out.mkdir()
    monkeypatch.setenv("ET_TUI_CACHE_DIR", str(out))
    monkeypatch.setattr(tempfile, "tempdir", str(out))
    assert run("convert", path, "--to", "chrome", "-o", out / "chrome.json").exit_code == 0
    assert run("report", path, "-o", out / "report.html").exit_code == 0
    written = [file.read_bytes() for file in out.rglob("*") if file.is_file()]
    (index,) = out.rglob("*.index")
    written.append(zstandard.ZstdDecompressor().decompressobj().decompress(index.read_bytes()))
    assert b"aten::mm" in written[-1]
    assert [text for text in written if b"private-" in text] == []
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])
    assert form != "report" or (tmp_path / "calls").read_text() == "\n"


def test_a_report_without_nsys_gets_the_command(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "`nsys export --type sqlite -o" in refusal(saved(REPORT))


def test_what_nsys_says_of_a_bad_report_is_passed_on(tmp_path, monkeypatch):
    mock_nsys(tmp_path, monkeypatch, "echo 'Exportation error:\n too new.' >&2; exit 1")
    assert "could not convert: Exportation error: too new." in refusal(saved(REPORT))


@pytest.mark.skipif(not shutil.which("nsys"), reason="nsys is not on the PATH")
def test_a_real_report_opens(tmp_path):
    options = "-t", "nvtx,osrt", "-s", "none", "--cpuctxsw=none", "-o", tmp_path / "run"
    program = sys.executable, "-c", "import time; time.sleep(0.05)"
    environment = {"HOME": str(tmp_path), "PATH": os.defpath}
    subprocess.run(
        [shutil.which("nsys"), "profile", *options, *program], env=environment, check=True
    )
    nodes = open_rank(tmp_path / "run.nsys-rep").nodes
    assert nodes.filter(nodes["name"].str.contains("sleep"))["dur_ns"].max() >= 50_000_000
    assert run_json("validate", tmp_path / "run.nsys-rep")["ok"]
