"""Compression, archives, pipes and folders, all told apart by content."""

import gzip
import os
import pickle
import subprocess
import zipfile

import pytest
import zstandard

from et_engine.formats.indexing import BAD_WRAPPING
from et_engine.job.opening import open_job
from tests.build import open_rank, run, saved
from tests.engine.formats.packing import tarred, zipped
from tests.engine.formats.texts import clean, counted, ops_of
from tests.shell import ET_TUI

TEXT = clean("kineto", 3)
OPS = [(f"op{number}", 7, "x") for number in range(3)]


def of_rank(rank):
    return TEXT.replace(b"{", b'{"distributedInfo": {"rank": %d},' % rank, 1)


FORMS = {
    "gzip": gzip.compress(TEXT),
    "gzip in two members, padded": gzip.compress(TEXT[:99]) + gzip.compress(TEXT[99:]) + bytes(99),
    "gzip twice": gzip.compress(gzip.compress(TEXT)),
    "zstd": zstandard.compress(TEXT),
    "zstd in two frames": zstandard.compress(TEXT[:99]) + zstandard.compress(TEXT[99:]),
    "zstd as pzstd writes it": b"\x50\x2a\x4d\x18\4\0\0\0abcd" + zstandard.compress(TEXT),
    "zip": zipped({"run/": b"", "run/t.json": TEXT, "__MACOSX/run/._t.json": b"\0\5"}),
    "zip of gzip": zipped({"t.json.gz": gzip.compress(TEXT)}, zipfile.ZIP_STORED),
    "zip in a zip": zipped({"artifact.zip": zipped({"t.json": TEXT})}),
    "tar": tarred({"._t.json": b"\0\5", "a" * 200 + "/t.json": TEXT}),
    "tar.gz": gzip.compress(tarred({"t.json.gz": gzip.compress(TEXT)})),
    "tar.zst": zstandard.compress(tarred({"t.json": TEXT})),
    "a byte order mark and CRLF": b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n"),
    "UTF-16": TEXT.decode().encode("utf-16"),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_read_whatever_its_name(form):
    trace = open_rank(saved(FORMS[form], "download.bin"))
    assert (ops_of(trace), trace.warnings) == (OPS, [])


@pytest.mark.parametrize("form", ["gzip", "zip"])
def test_a_pipe_is_read_and_leaves_nothing_in_the_cache(form, own_cache):
    command = [ET_TUI, "sql", "-", "SELECT name FROM nodes WHERE kind = 'op'", "--csv"]
    done = subprocess.run(command, input=FORMS[form], capture_output=True, check=True)
    assert done.stdout.split() == [b"name", b"op0", b"op1", b"op2"]
    assert not list(own_cache.glob("*"))


@pytest.mark.parametrize("pack", [zipped, tarred])
def test_an_archive_holds_ranks_and_other_files_and_nothing_is_unpacked(pack):
    path = saved(pack({"../a.json": of_rank(0), "log.txt": b"loss 0.3", "/b.json": of_rank(1)}))
    job = open_job([path])
    assert (job.ranks, job.warnings) == ([0, 1], ["Left out: log.txt is not a PyTorch trace."])
    assert [*path.parent.iterdir(), *path.parent.parent.glob("a.json")] == [path]


def test_a_files_name_need_not_be_utf8():
    name = os.fsdecode(b"caf\xe9.json")
    for path in (saved(TEXT, name), saved(tarred({name: TEXT, name + ".log": b"x"}))):
        assert [run(command, path).exit_code for command in ("tree", "report")] == [0, 0]


def test_a_folder_holds_other_files_too(tmp_path):
    files = {
        "trace.json": TEXT,
        "config.json": b'{"nodes": [{"gpus": 8}], "lr": 0.1}',
        "model.pt": zipped({"model/data.pkl": pickle.dumps([]), "model/data/0": b"\1"}),
        "snapshot.pickle": pickle.dumps({"segments": []}),
        "empty.log": b"",
        ".hidden": b"x",
    }
    for name, data in files.items():
        (tmp_path / name).write_bytes(data)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "dangling").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to(".")
    trace = open_rank(tmp_path, strict=True)
    assert ops_of(trace) == OPS
    left_out = [warning.split()[2] for warning in trace.warnings]
    assert "model.pt is a PyTorch checkpoint" in trace.warnings[2]
    assert left_out == ["config.json", "empty.log", "model.pt", "snapshot.pickle"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "does not exist"),
        (b"", "is empty"),
        (gzip.compress(b" \n"), "is empty"),
        (b"{}", "is not a PyTorch trace"),
        (b'{"traceEvents": []}', "holds no events"),
        (TEXT[:60], "ends before its first"),
        (FORMS["gzip"][:12], "cut off"),
        (FORMS["zip"][:-30], "zip has lost its end"),
        (zipped({"a.txt": b"a", "b.txt": b"b"}), "holds no trace"),
        (
            zipped({"report.nsys-rep": b"NVIDIA Tegra Profiler Report"}),
            "is an Nsight Systems report",
        ),
        (gzip.compress(pickle.dumps({"segments": []})), "is a PyTorch memory snapshot"),
        (b"\n\x0b\x32\x09\x0a\x07\x08\x06\x10\x01", "Perfetto protobuf"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named_in_one_line(tmp_path, content, said):
    if content is not None:
        (tmp_path / "input").write_bytes(content)
    result = run("summary", tmp_path / "input", "--json")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert str(tmp_path / "input") in result.stderr
    assert said in result.stderr


def test_an_empty_folder_or_pipe_is_named_in_one_line(tmp_path):
    assert "is a folder with no trace" in run("summary", tmp_path).stderr
    done = subprocess.run([ET_TUI, "summary", "-"], input=b"", capture_output=True)
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert b"Standard input is empty" in done.stderr


def _changed(packed):
    """With one digit changed in text that is stored as it is, so that only the checksum tells."""
    return packed.replace(b'"dur": 5', b'"dur": 9', 1)


@pytest.mark.parametrize("count", [3, 9000])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: _changed(gzip.compress(text, 0)),
        lambda text: _changed(zipped({"t.json": text}, zipfile.ZIP_STORED)),
        lambda text: gzip.compress(text, 1) + b"and then some",
        lambda text: gzip.compress(text, 1)[:-3],
    ],
    ids=["gzip checksum", "zip checksum", "text after gzip", "no gzip trailer"],
)
def test_a_damaged_wrapping_is_never_passed_over(spoil, count):
    path = saved(spoil(clean("kineto", count)))
    result = run("summary", path)
    assert "damaged" in result.stderr
    assert run("summary", path, "--strict").exit_code == 2
    assert result.exit_code == 0 or count == 3


def test_damage_is_charged_to_its_own_member():
    members = {"a.json.gz": gzip.compress(of_rank(0)) + b"and then some", "b.json": of_rank(1)}
    (warning,) = open_rank(saved(tarred(members))).warnings
    assert counted([warning]) == {f"a.json.gz: {BAD_WRAPPING.text}": 1}


@pytest.mark.parametrize("past", [500, 1100], ids=["in a file", "in a header"])
@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 0)], ids=["tar", "tgz"])
def test_a_cut_archive_says_that_more_may_be_missing(pack, past):
    packed = pack(tarred({f"{n}.json": of_rank(n) for n in range(3)}))
    job = open_job([saved(packed[: packed.index(b'"rank": 1') + past])])
    assert job.ranks == [0, 1]
    assert any(BAD_WRAPPING.text in warning for warning in job.warnings)
