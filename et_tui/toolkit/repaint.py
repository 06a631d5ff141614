"""The least that must be sent to a terminal to turn one frame into the next."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import groupby

from rich.cells import cell_len
from rich.color import ColorSystem
from rich.style import Style

from et_tui.toolkit.widgets.lines import Span

Frame = Sequence[Sequence[Span]]
_Piece = tuple[str, str | None]
"""Text and its SGR codes. None is for blanks, which look alike in many styles."""

_BRIDGE = 4  # Unchanged cells that cost less to send again than to step over.
_MANY_BLANKS = re.compile(" {10,}")  # Erasing these and stepping over them is shorter.


def changes(before: Frame, after: Frame) -> str:
    """Escape codes and text that redraw only the cells that differ. The frames are of one size."""
    output, pen = [], ""
    for y, (old, new) in enumerate(zip(before, after, strict=True)):
        if old == new:
            continue
        end = None
        for x, pieces in _changed_runs(old, new):
            output.append(f"\x1b[{y + 1};{x + 1}H" if end is None else f"\x1b[{x - end}C")
            end = x + sum(len(text) for text, _ in pieces)
            for text, codes in pieces:
                if codes is None:
                    codes = "" if _shows_on_blanks(pen) else pen
                    text = _MANY_BLANKS.sub(_erased, text)
                if codes != pen:
                    output.append(f"\x1b[0;{codes}m" if pen and codes else f"\x1b[{codes}m")
                    pen = codes
                output.append(text)
    return "".join(output) + ("\x1b[m" if pen else "")


def _erased(blanks: re.Match[str]) -> str:
    return f"\x1b[{len(blanks[0])}X\x1b[{len(blanks[0])}C"


def _changed_runs(old: Sequence[Span], new: Sequence[Span]) -> Iterator[tuple[int, list[_Piece]]]:
    was, now = _cells(old), _cells(new)
    if was is None or now is None or len(was) != len(now):
        yield 0, [(text, _codes(style)) for text, style in new]
        return
    differing = [x for x, (a, b) in enumerate(zip(was, now, strict=True)) if a != b]
    first = 0
    for at, x in enumerate(differing):
        if at + 1 == len(differing) or differing[at + 1] - x > _BRIDGE + 1:
            runs = groupby(now[differing[first] : x + 1], key=lambda cell: cell[1])
            yield differing[first], [("".join(c for c, _ in run), codes) for codes, run in runs]
            first = at + 1


def _cells(line: Sequence[Span]) -> list[_Piece] | None:
    """A piece for each cell; None if some character is not one cell wide."""
    cells: list[_Piece] = []
    for text, style in line:
        if (own := _cells_of_span(text, _codes(style))) is None:
            return None
        cells += own
    return cells


@lru_cache(maxsize=1024)  # Most spans of a changed line were in the last frame too.
def _cells_of_span(text: str, codes: str) -> list[_Piece] | None:
    if not text.isascii() and cell_len(text) != len(text):
        return None
    blank = codes if _shows_on_blanks(codes) else None
    return [(char, blank if char == " " else codes) for char in text]


@cache
def _codes(style: Style) -> str:
    return style.render(" ", color_system=ColorSystem.STANDARD).partition("m")[0][2:]


@cache
def _shows_on_blanks(codes: str) -> bool:
    """All do but bold, dim and a foreground colour."""
    return not all(re.fullmatch(r"[12]?|[39]\d", code) for code in codes.split(";"))
