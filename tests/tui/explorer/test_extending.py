"""The subject that docs/extending.md builds, added to a copy of the package."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import et_tui
from tests.build import kineto_text, op
from tests.engine.analysis.ranks.jobs import folder_of

ROOT = Path(et_tui.__file__).parents[1]
PRESS = """
import sys
from tests.drive import App
print(App.open(sys.argv[1], rank=1).press("Z").cursor_row)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Run Python with an `et_tui` that has one more package, and is otherwise the same."""
    copy = tmp_path_factory.mktemp("extended")
    shutil.copytree(ROOT / "et_tui", copy / "et_tui")
    package = copy / "et_tui/subjects/longest"
    package.mkdir()
    (package / "__init__.py").touch()
    page = (ROOT / "docs/extending.md").read_text()
    for name, source in re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL):
        assert (copy / name).parent == package
        (copy / name).write_text(source)

    def python(*arguments):
        env = os.environ | {"PYTHONPATH": os.pathsep.join([str(copy), str(ROOT)])}
        command = [sys.executable, "-c", *map(str, arguments)]
        return subprocess.check_output(command, cwd=copy, env=env, text=True)

    return python


@pytest.fixture(scope="module")
def job():
    """Each rank is a process, a thread and an op, so the ops have the ids 2 and 5."""
    return folder_of(
        {
            f"rank{rank}.json": kineto_text(op(name, 1000, length), distributedInfo={"rank": rank})
            for rank, (name, length) in enumerate([("aten::add", 10), ("aten::mm", 30)])
        }
    )


def test_its_command_is_found_and_covers_all_ranks(run, job):
    printed = run("from et_tui.cli.main import main; main()", "longest", job, "--json")
    rows = json.loads(printed)["rows"]
    assert [(row["name"], row["id"]) for row in rows] == [("aten::mm", 5), ("aten::add", 2)]


def test_its_pane_is_found_and_shows_the_same_id(run, job):
    name, *_, shown_id = run(PRESS, job).split()
    assert (name, shown_id) == ("aten::mm", "5")
