import gzip
import io
import json
import zipfile
from pathlib import Path

import polars as pl
import pytest

from et_engine import Scope, TraceError
from et_engine.analysis.critical_path import critical_path
from et_engine.analysis.critical_path.saved import restore, restore_in
from et_engine.job.opening import open_job
from tests.build import job_of, kineto_text, open_rank, run, saved
from tests.engine.analysis.critical_path.events import (
    TWO_STREAMS,
    assert_sound,
    op,
    path_of,
    predicted,
)

VERSION_1 = Path(__file__).with_name("path-v1.zip")
"""From `et-tui critical-path samples/ddp --rank 1 --step 2 --save`. Never write it again."""


@pytest.fixture
def file(tmp_path):
    path_of(*TWO_STREAMS).save(tmp_path / "path.zip")
    return tmp_path / "path.zip"


def members(file):
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(file, name, change):
    """Pass a member through `change`, as a frame or a dictionary. None removes it."""
    contents = members(file)
    old = contents.pop(name)
    if change and name.endswith(".json"):
        contents[name] = json.dumps(change(json.loads(old)))
    elif change:
        change(pl.read_parquet(old)).write_parquet(buffer := io.BytesIO())
        contents[name] = buffer.getvalue()
    with zipfile.ZipFile(file, "w") as archive:
        for key, content in contents.items():
            archive.writestr(key, content)


def test_a_restored_path_gives_identical_answers(samples, tmp_path):
    sample = critical_path(open_rank(samples / "cpu.kineto.json.gz"), Scope(step=2))
    inferring = path_of(*TWO_STREAMS[:-1], TWO_STREAMS[-1] | {"name": "cudaStreamSynchronize"})
    assert inferring.warnings
    for path in (sample, inferring):
        path.save(tmp_path / "path.zip")
        back = restore(tmp_path / "path.zip")
        assert (back.origin, back.by_kind) == (path.origin, path.by_kind)
        assert back.warnings == path.warnings
        for frame in ("segments", "by_node"):
            assert getattr(back, frame).equals(getattr(path, frame))
        assert back.slack().equals(path.slack())
        assert all(back.breakdown(by).equals(path.breakdown(by)) for by in ("op", "name"))
        factors = {"nccl*": 0.3, "aten::*mm": 1.7}
        assert back.what_if(factors, launched=True) == path.what_if(factors, launched=True)


def test_the_zip_holds_only_json_and_parquet(file):
    contents = members(file)
    assert json.loads(contents.pop("manifest.json"))["version"] == 2
    assert {Path(name).stem for name, data in contents.items() if len(pl.read_parquet(data))} == {
        *("segments", "points", "edges", "events", "shares")
    }


def test_a_path_saved_in_version_1_still_restores():
    path = restore(VERSION_1)
    assert_sound(path)
    assert (path.origin.scope, path.length_ns) == (Scope(rank=1, step=2), 45_597_912)
    # One thread, so an op that is removed takes exactly its own time with it.
    products = path.segments.filter(name="aten::mm")
    saving = (products["end_ns"] - products["start_ns"]).sum()
    assert 0 < saving <= path.length_ns - path.what_if({"aten::mm": 0}).predicted_ns < 2 * saving


def test_the_same_trace_is_accepted_under_another_name_and_packing(file):
    moved = saved(gzip.compress(kineto_text(*TWO_STREAMS).encode()), "other.json.gz")
    assert predicted(restore_in(open_job([moved]), file)[1], {"nccl*": 0.5}) == 140


def test_another_trace_is_refused_even_if_only_a_time_differs(file):
    other = job_of(*TWO_STREAMS[:-2], op("aten::item", 51, 190), TWO_STREAMS[-1])
    with pytest.raises(TraceError, match="saved from another trace"):
        restore_in(other, file)


def test_a_newer_version_is_refused_whatever_else_it_holds(file):
    rewrite(file, "manifest.json", lambda old: {"format": old["format"], "version": 3})
    with pytest.raises(TraceError, match=r"newer et-tui, in version 3.*upgrade"):
        restore(file)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("manifest.json", None),
        ("manifest.json", lambda old: old | {"format": "something else"}),
        ("manifest.json", lambda old: old | {"end_ns": "late"}),
        ("manifest.json", lambda old: old | {"end_ns": 10**30}),
        ("edges.parquet", None),
        ("edges.parquet", lambda old: old.drop("source")),
        ("edges.parquet", lambda old: old.reverse()),
        ("edges.parquet", lambda old: old.with_columns(pl.col("target") + 1000)),
        ("edges.parquet", lambda old: old.with_columns(pl.col("weight_ns") // 2)),
        ("points.parquet", lambda old: old.clear()),
        ("segments.parquet", lambda old: old[1:]),
        ("segments.parquet", lambda old: old.with_columns(kind=pl.lit("unheard of"))),
        ("segments.parquet", lambda old: old.with_columns(pl.col("node") + 1000)),
        ("events.parquet", lambda old: old.with_columns(parent=0)),
        ("events.parquet", lambda old: old.with_columns(name=None)),
        ("shares.parquet", lambda old: old.with_columns(event=-1)),
    ],
)
def test_members_that_are_missing_or_disagree_are_refused(file, name, change):
    rewrite(file, name, change)
    with pytest.raises(TraceError, match="damaged or is not a saved critical path"):
        restore(file)


def test_a_cut_or_a_changed_byte_is_refused_or_harmless(file):
    whole, segments = file.read_bytes(), restore(file).segments
    for at in range(0, len(whole), 97):
        file.write_bytes(whole[:at])
        with pytest.raises(TraceError):
            restore(file)
        file.write_bytes(whole[:at] + bytes([whole[at] ^ 0xFF]) + whole[at + 1 :])
        try:
            assert restore(file).segments.equals(segments)
        except TraceError as error:
            assert str(file) in error.message


def test_the_command_refuses_in_a_line_or_two(file, samples, tmp_path):
    trace = samples / "cpu.kineto.json.gz"
    for args, words in [
        ([trace, "--restore", file], "another trace"),
        (["--restore", trace], "not a saved critical path"),
        (["--restore", tmp_path / "none.zip"], "Cannot read"),
        (["--restore", tmp_path], "Cannot read"),
    ]:
        result = run("critical-path", *args)
        assert (result.exit_code, result.stdout) == (2, "")
        assert words in result.stderr
        assert len(result.stderr.splitlines()) <= 2
