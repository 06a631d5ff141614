"""The manual's examples run, its output is current, and its links lead somewhere."""

import re
import shutil

import pytest

from docs.make_output import PAGES, ROOT, refreshed
from et_tui.cli.main import cli


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def beside_the_samples(tmp_path, samples, monkeypatch):
    shutil.copytree(samples, tmp_path / "samples")
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "(?:console|pycon)")],
    ids=lambda page: page.name,
)
@pytest.mark.usefixtures("warm_commands")
def test_the_commands_of_a_page_run_and_print_what_it_shows(page):
    assert refreshed(page) == page.read_text(), "Run `python -m docs.make_output`."


def test_output_that_is_out_of_date_is_rewritten(tmp_path):
    command = '$ et-tui sql samples/ddp "SELECT count(DISTINCT rank) AS n FROM nodes" --csv'
    page = tmp_path / "page.md"
    page.write_text(f"```console\n{command}\n{command} | tail -1\n3\n```\n")
    assert refreshed(page) == f"```console\n{command}\n{command} | tail -1\n2\n```\n"


def test_python_output_that_is_out_of_date_is_rewritten(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("```pycon\n>>> n = 2\n1\n>>> n + 1\n```\n")
    assert refreshed(page) == "```pycon\n>>> n = 2\n>>> n + 1\n3\n```\n"


@pytest.mark.usefixtures("warm_commands")
def test_the_examples_of_the_python_api_run(beside_the_samples):
    examples = blocks(ROOT / "docs" / "api.md", "python")
    assert examples
    exec("\n".join(examples), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_pictures_exist(page):
    for target in re.findall(r"\]\((?!https?:)([^)#\s]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_readme_lists_every_page_and_the_overview_every_command():
    readme, overview = PAGES[0].read_text(), (ROOT / "docs" / "commands.md").read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []
    assert [name for name in cli.list_commands(None) if f"`{name}" not in overview] == []
