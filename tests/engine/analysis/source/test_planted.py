"""Record a model with known faults, and find each of them."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

from tests.build import run_json
from tests.drive import App
from tests.engine.analysis.source.cases import words

SCRIPT = Path(__file__).with_name("planted.py")

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("planted") / "trace.json"
    subprocess.run([sys.executable, SCRIPT, path], check=True, capture_output=True)
    return path


@pytest.fixture(autouse=True)
def _in_the_projects_folder(monkeypatch):
    monkeypatch.chdir(SCRIPT.parent)


def line_of(text):
    return next(n for n, line in enumerate(SCRIPT.read_text().splitlines(), 1) if text in line)


def forward_of(module):
    return f"planted.py({line_of(f'class {module}') + 1}): forward"


def test_the_slow_line_is_first_by_source(recorded):
    first = run_json("hotspots", recorded, "--by", "source")["rows"][0]
    assert first["name"].endswith(forward_of("Slow"))
    assert first["calls"] == 3
    assert first["self_ns"] >= 3 * 300_000_000


def test_its_module_is_first_by_module(recorded):
    first = run_json("hotspots", recorded, "--by", "module")["rows"][0]
    assert (first["name"], first["path"]) == ("Slow_0", "Net_0/Sequential_0/Slow_0")


def test_the_app_names_the_very_line_that_sleeps(recorded):
    app = App.open(recorded).press("/").type("sleep")
    assert f"likely line {line_of('the slow line')} time.sleep(0.3)" in words(app)


def test_a_backward_op_is_charged_to_the_line_of_its_forward_op(recorded):
    app = App.open(recorded).press("/").type("SigmoidBackward0")
    assert "module Slow_0" in words(app)
    assert f"likely line {line_of('sigmoid')} return x.sigmoid()" in words(app)


def test_the_peak_is_charged_to_the_large_allocation(recorded):
    first = run_json("memory", recorded)["rows"][0]
    assert (first["op"], first["module"]) == ("aten::ones", "Hungry_0")
    assert (first["bytes"], first["blocks"]) == ((8 << 20) + 16 * 4, 2)  # With the small one.
    assert first["source"].endswith(forward_of("Hungry"))
    app = App.open(recorded).press("M", "enter")
    assert f"likely line {line_of('the large allocation')} large =" in words(app)


def test_the_leak_is_the_growth_and_is_all_that_is_left_at_the_end(recorded):
    found = run_json("memory", recorded, "--at", "end", "--by", "source")
    assert found["growth_bytes"] == 4096
    assert [(row["name"].split()[-1], row["bytes"]) for row in found["rows"]] == [
        ("remember", 3 * 4096)
    ]
