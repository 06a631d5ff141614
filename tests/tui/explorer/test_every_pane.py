"""What must hold of all features together."""

import random
import re
from collections import Counter

import pytest

from docs import make_keys
from et_tui.explorer.extend import features, in_bar_order
from et_tui.explorer.panes.tab_bar import TabBar
from et_tui.explorer.screen import TREE
from et_tui.toolkit.widgets.glyphs import to_ascii
from et_tui.toolkit.widgets.lines import plain, width_of
from tests.drive import App

SAMPLES = {
    "kineto": ["cpu.kineto.json.gz"],
    "et": ["cpu.et.json.gz"],
    "linked": ["cpu.kineto.json.gz", "cpu.et.json.gz"],
    "ranks": ["ddp"],
}
# These start torch or an editor, or close the app.
LEAVING = {"r", "ctrl+r", "e", "q", "ctrl+c"}


@pytest.fixture(params=["gpu", *SAMPLES])
def paths(request, samples, training):
    return [samples / name for name in SAMPLES.get(request.param, [])] or [training]


def assert_fills_the_terminal(app):
    width, height = app.size
    assert [width_of(line) for line in app.frame] == [width] * height


def test_no_two_global_commands_share_a_key():
    sections = make_keys.sections()
    bindings = [b for name, each in sections.items() if not name.startswith("In ") for b in each]
    counts = Counter(key for binding in bindings for key in binding.keys.split())
    assert [key for key, count in counts.items() if count > 1] == ["escape"]  # Back, then close.


def test_no_pane_takes_a_key_that_leads_out_of_it():
    sections = make_keys.sections()
    ways_out = {binding.keys for binding in sections["Tabs"]} | {"tab", "q", "?", ":"}
    for name, bindings in sections.items():
        if name.startswith("In ") and name not in ("In a diff", "In a memory snapshot"):
            assert ways_out.isdisjoint(key for b in bindings for key in b.keys.split()), name


def test_the_manual_lists_the_keys_as_they_are():
    assert make_keys.PAGE.read_text() == make_keys.page(), "Run `python -m docs.make_keys`."


def test_each_group_fits_80_columns_and_keeps_the_letters_that_open_its_tabs():
    tabs = in_bar_order([TREE, *(tab for feature in features() for tab in feature.tabs)])
    for active in tabs:
        line = TabBar(lambda tab: True).draw(tabs, active, "", 80)
        assert "…" not in plain(line)
        assert active.title in plain(line)
        letters = "".join(text.upper() for text, style in line if style.underline)
        assert "".join(tab.key for tab in tabs if tab.group is active.group) in letters


def test_every_tab_draws_at_any_size(paths):
    with App.open(*paths) as app:
        for key in [tab.key for tab in app.shell.screens[0].tabs()] + ["t", "i", "z", "?"]:
            app.press(key)
            for app.size in [(1, 1), (20, 5), (220, 60), (80, 24), (100, 30)]:
                assert_fills_the_terminal(app.settle())
                assert to_ascii(app.text).count("?") == app.text.count("?"), "A sign has no ASCII."
            if not app.state.trace.has_times:
                assert not re.search(r"\b0 (ns|µs|ms)", app.text)


def test_any_keys_in_any_order_leave_a_whole_screen(paths, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Some commands save a file.
    chance = random.Random(0)
    with App.open(*paths, size=(80, 24)) as app:
        for _ in range(150):
            offered = [key for command in app.shell.commands() for key in command.keys]
            keys = [key for key in offered if key not in LEAVING and key != ":"]
            app.press(chance.choice(keys + ["enter", "down", "escape"] * 4))
            assert_fills_the_terminal(app)


def test_the_mouse_is_safe_in_every_tab_even_one_with_nothing_to_show(paths):
    with App.open(*paths, size=(80, 24)) as app:
        for tab in app.shell.screens[0].tabs():
            for y in (10, 14, 18):
                app.press(tab.key).shell.click(40, y, True)
                app.settle().shell.wheel(40, y, 3)
                assert_fills_the_terminal(app.settle())
