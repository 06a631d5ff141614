"""One row of the timeline, drawn from the event in each of its cells.

Each kind of event has a shape as well as a colour, and each event an edge of its own:

    ├Forward────┤   a phase: a step, an annotation or a module
    ╎forward·····   a Python frame
    ▎addmm▄▄▄▄▄▄▄   an op or a call
    ▎gemm████████   a kernel; a collective has ▒ and a copy ▓
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

import numpy as np
from rich.cells import set_cell_size
from rich.style import Style

from et_engine.arrays.types import NONE, Ints
from et_engine.base.text import short_name
from et_engine.browse.window import Cells
from et_engine.model.schema import ANNOTATIONS, HOST, Kind
from et_engine.model.trace import RankTrace
from et_tui.explorer.extend import marks_on
from et_tui.explorer.state import State
from et_tui.toolkit import theme
from et_tui.toolkit.widgets import bars
from et_tui.toolkit.widgets.lines import Span, cells, cut, joined

_SOLID = 0.85  # A cell this busy is drawn full.
_LEAST_GAP = 7  # Empty cells after an event that can hold its name.
_PHASES = ANNOTATIONS | {Kind.MODULE}
_STYLES = {Kind.OP: theme.HOST, Kind.OTHER: theme.HOST, Kind.LAUNCH: theme.HOST}
_BRIGHTER = {
    theme.HOST: Style(color="bright_blue"),
    theme.COMPUTE: Style(color="bright_green"),
    theme.COMM: Style(color="bright_magenta"),
    theme.MEMORY: Style(color="bright_yellow"),
}
_TEXTURES = {
    Kind.COMM: theme.COMM_FILL,
    Kind.MEMCPY: theme.MEMORY_FILL,
    Kind.MEMSET: theme.MEMORY_FILL,
} | dict.fromkeys(HOST, theme.HOST_FILL)
_COMMON_START = re.compile(r"aten::|nn\.Module: |autograd: (torch::autograd::)?")
_NUMBER = re.compile(r"[ _](\d{1,3})$")  # Of a microbatch or a layer.
_QUALIFIER = re.compile(r".*?\(\d+\): |<built-in (\w+\.)?|(\w+::)+|(cuda|cu|hip)(?=[A-Z])")


def cells_of(start: int, end: int, edges: Ints) -> range:
    """The cells that an interval touches: at least one, if it is in the window at all."""
    if end < edges[0] or start > edges[-1]:
        return range(0)
    count = len(edges) - 1
    left = min(count - 1, max(0, int(np.searchsorted(edges, start, side="right")) - 1))
    return range(left, max(left + 1, min(count, int(np.searchsorted(edges, end)))))


def draw_row(state: State, row: Cells, edges: Ints, lit: Sequence[int] = ()) -> list[Span]:
    """Wide events are labelled, and a cell that is partly busy is partly filled.

    The events in `lit` stand out, and take a cell however short they are.
    """
    col = state.trace.col
    owner, busy = row.owner.copy(), row.busy.copy()
    for node in lit:
        start = col.start.item(node)
        span = cells_of(start, start + col.dur.item(node), edges)
        owner[span.start : span.stop], busy[span.start : span.stop] = node, 1
    glyphs = np.full(len(owner), "")
    for mark in reversed(marks_on(state, owner.clip(min=0))):
        if mark.on_spans:
            glyphs[mark.where] = mark.glyph
    owners, shares, signs = (tuple(values.tolist()) for values in (owner, busy, glyphs))
    return _drawn(state.trace, owners, shares, signs, tuple(lit), tuple(edges.tolist()))


def label_of(name: str, width: int) -> str:
    """What tells an event apart, in at most `width` cells. A file or namespace goes first."""
    label = short_name(name)
    if common := _COMMON_START.match(label):
        label = label[common.end() :]
    if cells(label) > width and (qualifier := _QUALIFIER.match(label)):
        label = label[qualifier.end() :].removesuffix(">")
    if cells(label) > width > 1 and (number := _NUMBER.search(label)) and len(number[1]) < width:
        return _first_of(label, width - len(number[1])) + number[1]
    if width >= 6:
        return cut(label, width)
    return _first_of(label.lstrip("_"), width) if width > 1 else ""


def _first_of(text: str, width: int) -> str:
    """With no ellipsis, which would cost too much of so few cells."""
    return set_cell_size(text, width).rstrip()


def block_of(
    name: str, size: int, kind: Kind, is_second: bool = False, glyph: str = ""
) -> list[Span]:
    """An event that fills `size` cells. Every second one is brighter; `glyph` is its mark."""
    style = _style_of(kind)
    if kind in _PHASES:
        return _outline(label_of(name, size - 2), size, style, style + theme.BOLD, "├─┤┼")
    if kind == Kind.PYTHON:
        return _outline(label_of(name, size - 1), size, style, theme.PLAIN, "╎··╎")
    texture, marked = _TEXTURES.get(kind), theme.UNDERLINE if glyph else None
    if size == 1:
        narrow = "▖" if kind in HOST else texture or "▊"
        return [(narrow, style + marked)]
    style = _BRIGHTER.get(style, style) if is_second else style
    text = (glyph or "▎") + label_of(name, size - 1)
    if text == "▎" and texture and kind not in HOST:  # Its texture says more than an edge.
        return [(texture * size, style)]
    filled, rest = style + theme.REVERSE + marked, size - cells(text)
    return [(text, filled), (texture * rest, style) if texture else (" " * rest, filled)]


def _outline(label: str, size: int, style: Style, label_style: Style, signs: str) -> list[Span]:
    """What holds other events. It has no mark, as it would have that of any event inside it."""
    start, fill, end, alone = list(signs)
    if size == 1:
        return [(alone, style)]
    room = size - 1 - cells(label)
    return [(start, style), (label, label_style), (end.rjust(room, fill) if room else "", style)]


def _style_of(kind: Kind) -> Style:
    return _STYLES.get(kind) or theme.of_kind(kind.label)


def _selected(name: str, size: int, glyph: str) -> Span:
    """In brackets, so that it shows with no colour."""
    if size == 1:
        return "┃", theme.BOLD + theme.REVERSE
    text = glyph + label_of(name, size - 3) if glyph and size > 4 else label_of(name, size - 2)
    return f"[{text}{' ' * (size - 2 - cells(text))}]", theme.BOLD + theme.REVERSE


@lru_cache(maxsize=128)  # Most rows are the same from one frame to the next.
def _drawn(
    trace: RankTrace,
    owner: tuple[int, ...],
    busy: tuple[float, ...],
    glyphs: tuple[str, ...],
    lit: tuple[int, ...],
    edges: tuple[int, ...],
) -> list[Span]:
    pieces: list[Span] = []
    at, is_second, unnamed = 0, False, NONE
    for (node, solid), run in groupby(zip(owner, (b >= _SOLID for b in busy), strict=True)):
        size = len(list(run))
        if node == NONE:
            pieces.append(_gap(trace, unnamed, size, unnamed in lit))
        else:
            kind = Kind(trace.col.kind.item(node))
            if node in lit:
                pieces.append(_selected(trace.name(node), size, glyphs[at]))
            elif solid:
                name = trace.name(node) if size > 2 else ""
                block = block_of(name, size, kind, is_second, glyphs[at])
                start = trace.col.start.item(node)
                end = start + trace.col.dur.item(node)
                pieces += open_ended(block, start, end, edges[at : at + size + 1])
                is_second = is_second != (size > 1)
            else:
                text, style = "".join(map(bars.level, busy[at : at + size])), _style_of(kind)
                pieces.append((text, style + theme.UNDERLINE if glyphs[at] else style))
            first = at + size - 6
            unnamed = node if first < 0 or owner[first] != node else NONE
        at += size
    return joined(piece for piece in pieces if piece[0])


def open_ended(block: list[Span], start: int, end: int, edges: Sequence[int]) -> list[Span]:
    """A phase has no bracket at a side where it goes on, out of sight or under its children."""
    cell = edges[1] - edges[0]
    if block[0][0] == "├" and start < edges[0] - cell:
        block[0] = "─", block[0][1]
    if block[-1][0].endswith("┤") and end > edges[-1] + cell:
        block[-1] = block[-1][0][:-1] + "─", block[-1][1]
    return block


def _gap(trace: RankTrace, before: int, size: int, is_lit: bool) -> Span:
    """Empty cells. They name the event before them, if that was too short to name itself."""
    if before == NONE or size < _LEAST_GAP:
        return " " * size, theme.PLAIN
    text = "‹" + label_of(trace.name(before), min(size - 2, 28))
    return text + " " * (size - cells(text)), theme.BOLD if is_lit else theme.DIM
