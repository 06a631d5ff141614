from collections.abc import Sequence
from dataclasses import replace

import polars as pl
import pyte
from hypothesis import given, settings
from hypothesis import strategies as st

from et_tui.toolkit import columns, repaint, theme
from et_tui.toolkit.widgets.grid import GridRow
from et_tui.toolkit.widgets.lines import block, cut, cut_start, plain, wrap
from et_tui.toolkit.widgets.prompt import Prompt
from et_tui.toolkit.widgets.table import Table
from et_tui.toolkit.widgets.tree import Tree


def press(view, *keys):
    for key in keys:
        next(command for command in view.commands() if key in command.keys).run()


def shown(view, width=60, height=6):
    return [" ".join(plain(line).split()) for line in view.draw(width, height)]


class Million(Sequence):
    """Children that count how many of them were looked at."""

    looked_at = 0

    def __init__(self, parent):
        self.parent = parent

    def __len__(self):
        return 1_000_000

    def __getitem__(self, at):
        Million.looked_at += 1
        return f"{self.parent}.{at}"


def tree_of(children, is_leaf=lambda item: False):
    return Tree(
        columns.NAME, children=children, is_leaf=is_leaf, look=lambda n: GridRow({"name": n})
    )


def test_a_tree_looks_only_at_the_rows_on_screen():
    tree = tree_of(Million)
    tree.show(["a"])
    press(tree, "enter", "end", "enter", "end", "up")
    assert tree.count == 2_000_001
    assert shown(tree)[-1] == "▸ a.999999.999999"
    assert tree.item == "a.999999.999998"
    assert Million.looked_at < 50


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(["down", "up", "right", "left", "end", "home"]), max_size=40))
def test_a_tree_moves_as_a_plain_list_of_its_open_rows_would(keys):
    tree = tree_of(lambda n: [n + "0", n + "1"], is_leaf=lambda n: len(n) == 4)
    tree.show(["a", "b"])
    rows, at = ["a", "b"], 0
    for key in keys:
        press(tree, key)
        here = rows[at]
        if key == "right" and len(here) < 4:
            rows, at = sorted({*rows, here + "0", here + "1"}), at + 1
        elif key == "left" and here + "0" in rows:
            rows = [row for row in rows if row == here or not row.startswith(here)]
        elif key == "left" and len(here) > 1:
            at = rows.index(here[:-1])
        else:
            at = {"down": at + 1, "up": at - 1, "end": len(rows), "home": 0}.get(key, at)
            at = max(0, min(at, len(rows) - 1))
        assert (tree.count, tree.item) == (len(rows), rows[at])


def test_a_narrow_table_drops_columns_but_never_the_sorted_one_or_a_digit():
    table = Table(columns.NAME, columns.CALLS, columns.SELF, columns.TOTAL)
    frame = pl.DataFrame({"name": ["mm"], "calls": [12_345_678], "self_ns": [5], "total_ns": [7]})
    table.show(frame, sorted_by="total_ns")
    assert shown(table, 40) == ["name calls ▾total", "mm 12,345,678 7 ns"]


def test_sorting_goes_through_each_numeric_column_and_back():
    table = Table(columns.NAME, replace(columns.CALLS, bar=True))
    table.show(pl.DataFrame({"name": ["a", "b", "c"], "calls": [1, 9, None]}))
    press(table, "o")
    assert table.row["name"] == "b"
    press(table, "o")
    assert table.row["name"] == "a"


def test_a_prompt_edits_and_recalls_as_a_shell_does():
    prompt = Prompt(">", print, history=["select one", "two"])
    for key in ["x", "up", "up", "ctrl+w", "*", "home", "delete", "S"]:
        prompt.press(key)
    assert prompt.text == "Select *"
    prompt.press("down")
    prompt.press("down")
    assert prompt.text == "x"


styles = st.sampled_from([theme.PLAIN, theme.CURSOR, theme.TITLE, theme.GOOD, theme.UNDERLINE])
spans = st.tuples(st.text("ab 注─", max_size=14) | st.just(" " * 12), styles)
frames = st.lists(st.lists(spans, max_size=4), max_size=3).map(lambda lines: block(lines, 30, 3))


def seen(output):
    """What an eye can tell of each cell: a blank has no colour or weight unless it is filled."""
    screen = pyte.Screen(31, 3)
    pyte.Stream(screen).feed(output)
    cells = [screen.buffer[y][x] for y in range(3) for x in range(30)]
    assert screen.cursor.attrs == screen.default_char
    return [c if c.data != " " or c.reverse or c.underscore else None for c in cells]


def drawn_afresh(frame):
    return "".join(
        f"\x1b[{y + 1}H" + "".join(style.render(text) for text, style in line)
        for y, line in enumerate(frame)
    )


@settings(derandomize=True, max_examples=200, deadline=None)
@given(frames, frames)
def test_sending_only_the_changes_leaves_the_same_screen_as_drawing_afresh(first, second):
    assert seen(drawn_afresh(first) + repaint.changes(first, second)) == seen(drawn_afresh(second))
    assert repaint.changes(first, first) == ""


def test_a_click_below_the_rows_on_screen_picks_none():
    table = Table(columns.NAME)
    table.show(pl.DataFrame({"name": list("abcdef")}))
    assert shown(table, height=3) == ["name", "a", "b"]
    table.click(0, 2, False)
    table.click(0, 3, False)
    assert table.row["name"] == "b"


def test_a_line_does_not_break_between_a_number_and_its_unit():
    assert wrap("it takes 4.84 ms and 3 steps", 14) == ["it takes", "4.84 ms and 3", "steps"]


def test_a_cut_name_has_a_tag_only_if_it_may_be_a_kernel():
    assert cut("DistributedDataParallel_0", 16) == "DistributedData…"
    assert cut("NativeLayerNormBackward0", 16) == "NativeLayerNorm…"
    assert cut("ampere_sgemm_128x64_nn", 16).startswith("ampere_sg… #")


def test_a_label_is_not_left_in_part():
    assert cut_start("autograd: MmBackward0", 18) == "…MmBackward0"
    assert cut_start("train.py(13): load", 16) == "…in.py(13): load"


def test_words_stand_apart_from_a_number_unless_that_would_cost_a_column():
    table = Table(columns.RANK, columns.text("kind", "kind", 4))
    table.show(pl.DataFrame({"rank": [2], "kind": ["cpu"]}))
    assert plain(table.draw(12, 2)[0]) == " rank  kind"
    assert plain(table.draw(11, 2)[0]) == " rank kind"
