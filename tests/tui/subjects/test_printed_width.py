"""What the commands print fits a terminal of 80 columns."""

from pathlib import Path

import pytest
from click.testing import CliRunner

from et_tui.cli.main import cli

SAMPLES = Path(__file__).parents[3] / "samples"


def printed(command, *args):
    paths = [str(SAMPLES / arg) if (SAMPLES / arg).exists() else arg for arg in args]
    result = CliRunner().invoke(cli, [command, *paths], env={"COLUMNS": "80"})
    assert result.exit_code == 0
    return result.stdout.splitlines()


@pytest.mark.parametrize(
    "args",
    [
        ("ranks", "job"),
        ("critical-path", "job", "--step", "7", "--like-median", "2"),
        ("diff", "cpu.kineto.json.gz", "recompile"),
    ],
)
def test_no_line_is_wider_than_the_terminal(args):
    assert 60 < max(map(len, printed(*args))) <= 80


def test_steps_says_that_it_leaves_steps_out_before_it_lists_the_rest():
    lines = printed("steps", "server")
    note = lines.index("The 10 longest steps of 69, in order; --top 0 lists all.")
    assert lines[note + 2].startswith("step")
    assert len(lines[note + 3 :]) == 10
