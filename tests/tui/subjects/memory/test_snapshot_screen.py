"""The snapshot screen, by keys."""

import pytest

from tests.drive import App
from tests.fixtures.allocator import FORWARD, Allocator, training


@pytest.mark.parametrize("size", [(100, 30), (80, 24)])
def test_every_tab_follows_the_moment(tmp_path, size):
    app = App.open(training().save(tmp_path / "snapshot.pickle"), size=size)
    assert "At the peak: 57.0 MiB allocated" in app.text
    assert "30.0 MiB" in app.line_with("model.py:5 forward")
    assert "train.py(9): main" in app.press("enter").text
    assert "50.0 MiB allocated" in app.press("escape", "a").text
    assert "30.0 MiB, 60%" in app.press("tab", "down").line_with("model.py(5): forward")
    assert "autograd engine" not in app.press("enter").text
    assert "160 MiB" in app.press(".", "tab").line_with("default")
    assert "170 MiB" in app.press("tab").line_with("default")


def test_it_opens_on_the_failure_and_goes_to_other_ranks(tmp_path):
    training().save(tmp_path / "rank0.pickle")
    Allocator().reserve(0, 20).alloc(0, 19).fail(8, 1, *FORWARD).save(tmp_path / "rank1.pickle")
    app = App.open(tmp_path)
    assert "Out of memory, asking for 8.00 MiB at model.py:5" in app.text
    assert "At the failure: 19.0 MiB" in app.text
    assert "At the peak: 57.0 MiB" in app.press("shift+tab", "up", "enter").text


def test_a_tiny_screen_and_an_empty_moment(tmp_path):
    app = App.open(training().save(tmp_path / "snapshot.pickle"), size=(40, 10))
    app.press(*"aaaaaaaawwws")
    assert "Nothing is live" in app.text
    assert "no segment" in app.press("tab", "tab").text
