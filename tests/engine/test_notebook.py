"""What a notebook asks of the API: a profiler as input, frames, and the report."""

import gc
import gzip
import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest

import et_engine
from et_engine import Scope, TraceError
from tests.build import annotation, kineto_text, op, run, saved, step

MS = 1_000_000


@pytest.fixture
def profiler():
    torch = pytest.importorskip("torch")
    with torch.profiler.profile(record_shapes=True, profile_memory=True) as finished:
        left = torch.ones(32, 16)
        for _ in range(3):
            product = left @ left.T
    assert product.shape == (32, 32)
    return finished


def test_a_finished_profiler_opens_with_the_times_that_torch_gives(profiler):
    rows = et_engine.load(profiler).hotspots().filter(name="aten::mm")
    (own,) = (each for each in profiler.key_averages() if each.key == "aten::mm")
    assert rows["calls"].item() == 3
    assert rows["total_ns"].item() == pytest.approx(own.cpu_time_total * 1000, abs=5)


def test_loading_and_exporting_work_in_any_order(profiler, tmp_path):
    before = et_engine.load(profiler)
    profiler.export_chrome_trace(str(tmp_path / "own.json"))
    after, own = et_engine.load(profiler), et_engine.load(tmp_path / "own.json")
    assert before.warnings == []
    assert before.hotspots(by="shape").equals(own.hotspots(by="shape"))
    assert after.hotspots().equals(own.hotspots())


def test_memory_lists_what_is_live_at_the_peak(profiler):
    live = et_engine.load(profiler).memory(by="op")
    assert live["bytes"].to_list() == [2 * 32 * 32 * 4, 32 * 16 * 4]
    assert set(live["device"]) == {"cpu"}


def test_a_profiler_that_has_not_finished_is_refused():
    torch = pytest.importorskip("torch")
    with pytest.raises(TraceError, match="has not finished"):
        et_engine.load(torch.profiler.profile())
    with torch.profiler.profile() as running, pytest.raises(TraceError, match="has not finished"):
        et_engine.load(running)


class OlderProfiler:
    """Before `use_python_export`, a trace could be exported only once."""

    def __init__(self):
        self.profiler, self.paths = SimpleNamespace(kineto_results=object()), []

    def export_chrome_trace(self, path):
        if self.paths:
            raise RuntimeError("Trace is already saved.")
        self.paths.append(Path(path))
        Path(path).write_text(kineto_text(op("aten::mm", 0, 5000)))


def test_an_older_profiler_can_still_export_and_be_loaded_again(tmp_path):
    older = OlderProfiler()
    for _ in range(2):
        assert et_engine.load(older).hotspots()["total_ns"].to_list() == [5000]
    gc.collect()
    older.export_chrome_trace(str(tmp_path / "own.json.gz"))
    assert "aten::mm" in str(json.loads(gzip.decompress((tmp_path / "own.json.gz").read_bytes())))


def test_an_older_profiler_that_has_exported_says_to_load_the_file(tmp_path):
    older = OlderProfiler()
    older.export_chrome_trace(tmp_path / "own.json")
    with pytest.raises(TraceError, match="already saved"):
        et_engine.load(older)


def test_the_file_of_a_profiler_goes_with_its_trace(profiler, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    trace = et_engine.load(profiler)
    assert len(list(tmp_path.glob("*/*.json"))) == 1
    del trace
    gc.collect()
    assert list(tmp_path.glob("*/*.json")) == []


def loop(product_ms):
    events = []
    for n in range(4):
        at = n * 20 * MS
        events += [step(n, at, 20 * MS), annotation("forward", at, 12 * MS)]
        events.append(op("aten::mm", at + MS, product_ms * MS))
    return et_engine.load(saved(kineto_text(*events)))


def test_steps_and_changes_are_frames():
    before, after = loop(4), loop(9)
    assert before.step_times()["period_ns"].to_list() == [20 * MS] * 4
    assert before.step_times(Scope(step=2))["step"].to_list() == [2]
    assert before.diff(after).filter(name="aten::mm")["change_ns"].item() == 5 * MS
    assert after.diff(before).filter(name="aten::mm")["change_ns"].item() == -5 * MS


def test_the_rank_that_sleeps_30_ms_is_that_much_late(samples):
    job = et_engine.load(samples / "ddp")
    assert job.rank_times(Scope(rank=1))["late_ns"].item() == pytest.approx(30 * MS, rel=0.2)
    assert job.rank_times()["rank"].to_list() == [0, 1]


def test_a_trace_shows_itself_as_the_report(samples):
    shown = et_engine.load(samples / "ddp")._repr_html_()
    assert shown.startswith("<div") and "<h2>Ranks</h2>" in shown
    assert shown in run("report", samples / "ddp", "--to", "html").stdout


def test_names_stay_text_and_the_styles_stay_inside():
    name = "<script>alert(1)</script>"
    shown = et_engine.load(saved(kineto_text(op(name, 0, MS))))._repr_html_()
    assert "<script" not in shown and "&lt;script&gt;" in shown
    style = re.search("<style>(.*)</style>", shown, re.DOTALL)[1]
    rules = [rule for rule in re.findall(r"([^{}]+)\{", style) if "@media" not in rule]
    assert all(each.strip().startswith(".et-tui") for rule in rules for each in rule.split(","))
