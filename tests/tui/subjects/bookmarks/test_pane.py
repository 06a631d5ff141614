import shutil
from pathlib import Path

import pytest

from et_engine.browse import bookmarks
from tests.build import open_rank, saved
from tests.drive import App
from tests.engine.browse import companies


@pytest.fixture
def file(training):
    path = bookmarks.path_for(open_rank(training).keys.files[0].key)
    path.parent.mkdir(parents=True)
    return path


def test_a_bookmark_is_there_next_time_even_if_the_trace_has_moved(training):
    App.open(training).press("]", "/").type("item").press("m").type("look here")
    app = App.open(saved(training.read_bytes(), "moved.json")).press("B")
    assert app.cursor_row.startswith("aten::item look here")
    assert app.press("enter").state.scope.step == 4
    assert "aten::item" in app.line_with("★  ")
    assert "note look here" in app.text


def test_a_bookmark_can_be_removed(training):
    App.open(training).press("m").type("").press("B", "delete")
    assert bookmarks.read(open_rank(training)) == []


def test_two_apps_on_one_trace_keep_each_others_bookmarks(training):
    first, second = App.open(training), App.open(training)
    first.press("m").type("one")
    second.press("down", "m").type("two")
    assert [mark.note for mark in bookmarks.read(first.state.trace)] == ["one", "two"]


def test_version_1_opens_even_though_its_node_has_another_id_now(training, file):
    shutil.copy(Path(__file__).with_name("bookmarks-v1.json"), file.with_stem(file.stem[:24]))
    app = App.open(training).press("B", "enter")
    assert (app.selected, app.state.scope.step) == ("aten::item", 3)
    assert "why does this sync?" in app.text


@pytest.mark.parametrize(("text", "why"), [('{"version": 3}', "newer"), ('{"vers', "Cannot read")])
def test_a_file_that_cannot_be_read_is_named_and_never_overwritten(training, file, text, why):
    file.write_text(text)
    app = App.open(training).press("m").type("note")
    assert why in app.text
    assert file.read_text() == text


def test_the_tab_lists_every_ranks_bookmarks_and_goes_to_them(tmp_path):
    job = companies.shifted(tmp_path)
    App.open(job, rank=1).press("/").type("tanh").press("m").type("slow peer")
    app = App.open(job, rank=0).press("B")
    assert app.cursor_row == "aten::tanh slow peer 1 10"
    assert (app.press("enter").state.rank, app.selected) == (1, "aten::tanh")
    App.open(job, rank=0).press("B", "delete")
    assert bookmarks.read(open_rank(job, rank=1)) == []
