"""One row of the timeline, drawn from the event in each of its cells."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

import numpy as np
from rich.style import Style

from et_engine.arrays.types import NONE, Ints
from et_engine.base.text import short_name
from et_engine.browse.window import Cells
from et_engine.model.schema import Kind
from et_engine.model.trace import RankTrace
from et_tui.explorer.extend import marks_on
from et_tui.explorer.state import State
from et_tui.toolkit import theme
from et_tui.toolkit.widgets import bars
from et_tui.toolkit.widgets.lines import Span, cells, cut, joined

_SOLID = 0.85  # A cell this busy is drawn full.
_STYLES = {
    Kind.OP: theme.HOST,
    Kind.OTHER: theme.HOST,
    Kind.LAUNCH: theme.HOST,
    Kind.PYTHON: Style(color="bright_black"),
    Kind.STEP: Style(color="bright_black"),
}
_TEXTURES = {
    Kind.COMM: theme.COMM_FILL,
    Kind.MEMCPY: theme.MEMORY_FILL,
    Kind.MEMSET: theme.MEMORY_FILL,
}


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
    return _drawn(state.trace, owners, shares, signs, tuple(lit))


@lru_cache(maxsize=128)  # Most rows are the same from one frame to the next.
def _drawn(
    trace: RankTrace,
    owner: tuple[int, ...],
    busy: tuple[float, ...],
    glyphs: tuple[str, ...],
    lit: tuple[int, ...],
) -> list[Span]:
    pieces: list[Span] = []
    at = 0
    for (node, solid), run in groupby(zip(owner, (b >= _SOLID for b in busy), strict=True)):
        size = len(list(run))
        if node == NONE:
            pieces.append((" " * size, theme.PLAIN))
        else:
            kind = Kind(trace.col.kind.item(node))
            style = theme.BOLD if node in lit else _STYLES.get(kind) or theme.of_kind(kind.label)
            if solid:
                pieces += _solid(trace.name(node), size, style, glyphs[at], _TEXTURES.get(kind))
            else:
                text = "".join(map(bars.level, busy[at : at + size]))
                pieces.append((text, style + theme.UNDERLINE if glyphs[at] else style))
        at += size
    return joined(pieces)


def _solid(name: str, size: int, style: Style, glyph: str, texture: str | None) -> list[Span]:
    label = short_name(name).removeprefix("aten::").removeprefix("nn.Module: ")
    label = cut(label.removeprefix("autograd: "), size - 1) if size >= 5 else ""
    if texture and not label:
        return [(texture * size, style + theme.UNDERLINE if glyph else style)]
    if size == 1 and not glyph:
        return [(theme.COMPUTE_FILL, style)]
    text = (glyph or "▏") + label if size > 1 else " "
    filled = style + theme.REVERSE + (theme.UNDERLINE if glyph else None)
    rest = size - cells(text)
    return [(text, filled), (texture * rest, style) if texture else (" " * rest, filled)]
