"""The screen in ASCII, for terminals that have nothing else."""

import unicodedata
from functools import lru_cache

from et_tui.toolkit.widgets.lines import cells

_LOOKALIKES = {
    "-": "─–—╌┄╸",
    "=": "━═▒≡▆▅≈",
    "|": "│┃▏▕▎┊╎",
    "+": "┬┴┼├┤┌┐└┘╭╮╰╯±▓",
    "#": "█▉▊▋▌▐▍■▇▀",
    ".": "░·∙",
    "_": "▁▂▃▄▖",
    ">": "▸▶›→»≥►",
    "<": "◂◀‹←«≤",
    "v": "▾▼↓",
    "^": "▴▲↑",
    "*": "●•◆★✓",
    "o": "○◇□",
    "x": "×✗",
    "u": "µ",
    "~": "…",
    "!": "⚠",
    "/": "╱",
}
_ASCII = {glyph: plain for plain, glyphs in _LOOKALIKES.items() for glyph in glyphs}


def to_ascii(text: str) -> str:
    """`text` in ASCII and in the same number of cells."""
    return text if text.isascii() else "".join(map(_ascii_for, text))


@lru_cache(maxsize=4096)
def _ascii_for(char: str) -> str:
    if "\u2800" <= char <= "\u28ff":  # Braille, which plots are drawn in
        return " " if char == "\u2800" else "."
    bare = _ASCII.get(char) or unicodedata.normalize("NFD", char)[0]
    return bare if bare.isascii() else "?" * cells(char)
