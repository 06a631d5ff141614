"""Lines of styled text, and how they are cut and joined. Nothing here is read as markup."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import groupby

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.style import Style

from et_engine.base.text import inert, tag_when_cut
from et_tui.toolkit import theme

Span = tuple[str, Style]
Line = Sequence[str | Span]
"""One row of the screen, as in `["plain ", ("bold", theme.BOLD)]`."""

_LEAST_FOR_TAG = 14
_CUT_LABEL = re.compile(r"^…[a-z]*: ")
_BREAK = re.compile(r"(?<!\d) | (?!(?:[nµm]?s|[KMGT]iB|B)\b)")  # Not in `3 ms` or `2 GiB`.


def cells(text: str) -> int:
    """How many cells `text` takes."""
    return len(text) if text.isascii() else cell_len(text)


def plain(line: Line) -> str:
    """The text of a line, without its styles."""
    return "".join(part if isinstance(part, str) else part[0] for part in line)


def width_of(line: Line) -> int:
    return _measured(plain(line))[1]


@lru_cache(4096)
def _measured(text: str) -> tuple[str, int]:
    """`text` made inert, and its cells. Most of a frame's text was in the last one too."""
    text = inert(text)
    return text, cells(text)


def cut(text: str, width: int) -> str:
    """`text` in at most `width` cells, ending in an ellipsis if it lost any.

    A kernel's name ends in its tag instead, if there is room, so that two do not read alike.
    """
    if width >= _LEAST_FOR_TAG and cells(text) > width and (tag := tag_when_cut(text)):
        return _cut(text, width - len(tag)) + tag
    return _cut(text, width)


def _cut(text: str, width: int) -> str:
    if cells(text) <= width:
        return text
    return set_cell_size(text, width - 1) + "…" if width > 0 else ""


def cut_start(text: str, width: int) -> str:
    """As `cut`, for text whose end tells it apart. A label such as `autograd: ` goes whole."""
    return _CUT_LABEL.sub("…", _cut(text[::-1], width)[::-1])


def fit(line: Line, width: int) -> list[Span]:
    """`line` made inert, then cut or padded to exactly `width` cells.

    Everything on the screen passes through here, so no view can leak an escape code.
    """
    spans: list[Span] = []
    room = width
    for part in line:
        text, style = (part, theme.PLAIN) if isinstance(part, str) else part
        text, size = _measured(text)
        if size > room:
            spans.append((cut(text, room), style))
            return spans
        spans.append((text, style))
        room -= size
    if room > 0:
        spans.append((" " * room, theme.PLAIN))
    return spans


def block(lines: Sequence[Line], width: int, height: int) -> list[list[Span]]:
    """`lines` cut or padded to exactly `width` by `height`."""
    padded = [*lines[: max(0, height)], *[()] * (height - len(lines))]
    return [fit(line, width) for line in padded]


def spread(left: Line, right: Line, width: int) -> list[Span]:
    """Two lines at either end of one. The left one gives way."""
    room = min(width, width_of(right))
    return fit(left, width - room) + fit(right, room)


def rule(title: Line, width: int, right: Line = ()) -> list[Span]:
    """A horizontal rule that carries a title, and perhaps a note at its right end."""
    head: Line = [("─ ", theme.DIM), *title, " "] if title else []
    tail: Line = [" ", *right, (" ─", theme.DIM)] if right else []
    gap = max(0, width - width_of(head) - width_of(tail))
    return spread([*head, ("─" * gap, theme.DIM)], tail, width)


def wrap(text: str, width: int) -> list[str]:
    """`text` in lines of at most `width` cells, broken at a space where there is one."""
    return [*_wrapped(text, max(2, width))]


@lru_cache(64)
def _wrapped(text: str, width: int) -> tuple[str, ...]:
    lines: list[str] = []
    for paragraph in text.split("\n"):
        current = ""
        for word in _BREAK.split(inert(paragraph)):
            if current and cells(current) + 1 + cells(word) > width:
                lines.append(current)
                current = ""
            *whole, current = chop_cells(f"{current} {word}" if current else word, width) or [""]
            lines += whole
        lines.append(current)
    return tuple(lines)


def paragraph(text: str, width: int, style: Style = theme.PLAIN) -> list[Line]:
    """`text` wrapped within a margin of one cell. No text takes no line."""
    return [[" ", (line, style)] for line in wrap(text, width - 2)] if text else []


def flowed(entries: Iterable[Line], width: int) -> list[Line]:
    """`entries` side by side, on as many lines as it takes to keep each whole."""
    lines: list[Line] = []
    for entry in entries:
        if lines and width_of([*lines[-1], *entry]) <= width:
            lines[-1] = [*lines[-1], *entry]
        else:
            lines.append(entry)
    return lines


def notice(text: str, width: int, style: Style = theme.DIM) -> list[Line]:
    """What a view shows in place of content: why it has none, and what to do."""
    return [[], *([("  " + line, style)] for line in wrap(text, min(width - 4, 76)))]


def joined(pieces: Iterable[Span]) -> list[Span]:
    """`pieces`, often one to a cell, with neighbours of one style made one span."""
    return [
        ("".join(text for text, _ in run), style)
        for style, run in groupby(pieces, key=lambda piece: piece[1])
    ]
