"""Rewrite what the manual's commands print: `python -m docs.make_output [PAGE]...`.

The commands of a page's `console` blocks run in order, beside a copy of `samples`. A command with
any line under it gets its real output there, and one with none is only run. A command may end in
`| head -N` or `| tail -N`, and in one of two comments: `# exits N`, or `# varies` for output that
changes from run to run, which the tests do not compare. A page that names the folder `simulated/`
also gets the files of `simulated.py` there. The lines of a `pycon` block run as at Python's prompt.
"""

import io
import os
import re
import shlex
import shutil
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest import mock

from click.testing import CliRunner

from docs import simulated
from et_tui.cli.main import cli

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^(```(?:console|pycon)\n)(.*?)(?=^```)", re.DOTALL | re.MULTILINE)
_COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_STATEMENT = re.compile(r"^>>> (.*)\n(?:(?!>>> ).*\n)*", re.MULTILINE)
_EXIT = re.compile(r"# exits (\d)")
_PIPE = re.compile(r" \| (head|tail) -(\d+)")
_COLUMNS = "96"


def refreshed(page: Path, *, with_varying: bool = False) -> str:
    """The page's text, with what its commands print today."""

    def command(found: re.Match[str]) -> str:
        line, shown = found.groups()
        printed = _run(line)
        is_kept = not shown or ("# varies" in line and not with_varying)
        return f"$ {line}\n{shown if is_kept else printed}"

    def statement(found: re.Match[str]) -> str:
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(found[1], page.name, "single"), names)
        return f">>> {found[1]}\n{printed.getvalue()}"

    def block(found: re.Match[str]) -> str:
        fence, lines = found.groups()
        if "pycon" in fence:
            return fence + _STATEMENT.sub(statement, lines)
        return fence + _COMMAND.sub(command, lines)

    text, names = page.read_text(), {}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        shutil.copytree(ROOT / "samples", "samples")
        if "simulated/" in text:
            simulated.write(Path("simulated"))
        with mock.patch.dict(os.environ, ET_TUI_DATA_DIR=f"{folder}/data", COLUMNS=_COLUMNS):
            return _BLOCK.sub(block, text)


def _run(line: str) -> str:
    program, *args = shlex.split(_PIPE.sub("", line.replace("\\\n", " ")), comments=True)
    if program != "et-tui":
        raise ValueError(f"Only et-tui belongs in a console block: {line}")
    result = CliRunner().invoke(cli, args, catch_exceptions=False)
    expected = _EXIT.search(line)
    if result.exit_code != (int(expected[1]) if expected else 0):
        raise ValueError(f"`{line}` exits with {result.exit_code}: {result.stderr}")
    lines = result.output.replace(f"{Path.cwd()}/", "").splitlines(keepends=True)
    if pipe := _PIPE.search(line):
        lines = lines[: int(pipe[2])] if pipe[1] == "head" else lines[-int(pipe[2]) :]
    return "".join(lines)


if __name__ == "__main__":
    for each in [Path(name).absolute() for name in sys.argv[1:]] or PAGES:
        each.write_text(refreshed(each, with_varying=True))
