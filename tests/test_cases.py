"""Inputs that once got wrong answers, by the runner that comes with them."""

import json
import runpy

import pytest

from tests.build import run
from tests.conftest import ROOT

CASES = ROOT.parent / "shared" / "cases"


def cases():
    if not CASES.is_dir():
        return [pytest.param(None, id="all")]  # The `shared` fixture then skips it, and says why.
    listed = json.loads((CASES / "cases.json").read_text())
    return [pytest.param(case, id=case["name"]) for case in listed]


@pytest.mark.parametrize("case", cases())
def test_a_case_is_right(shared, case, monkeypatch):
    runner = runpy.run_path(str(shared / "tools" / "run_cases.py"))
    monkeypatch.chdir(CASES)
    result = run(*case["argv"], "--json")
    assert result.exit_code in (0, 1), result.stderr
    for path, wanted in case["expect"].items():
        found = runner["pick"](json.loads(result.stdout), path.split("."))
        assert runner["fits"](found, wanted), (path, found)
