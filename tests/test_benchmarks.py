"""The benchmarks are too slow to run here, but a change in the source must not strand them."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def test_every_benchmark_imports():
    pytest.importorskip("torch")
    modules = [f"benchmarks.{path.stem}" for path in (ROOT / "benchmarks").glob("*.py")]
    assert "benchmarks.replay" in modules
    command = [sys.executable, "-c", f"import {', '.join(modules)}"]  # They change the environment.
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
