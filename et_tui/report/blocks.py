"""What a report is made of. All text is plain: each writer escapes it in its own way."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import polars as pl

from et_tui.toolkit.columns import Column


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


@dataclass(frozen=True)
class Paragraph:
    text: str
    lead: str = ""
    """Goes first, in bold."""


@dataclass(frozen=True)
class Facts:
    """Values by their labels."""

    values: dict[str, str]


@dataclass(frozen=True)
class TableBlock:
    columns: list[Column]
    rows: list[list[str]]


@dataclass(frozen=True)
class Picture:
    svg: str
    """Markup, already escaped."""
    lines: list[str]
    """The same drawn in characters."""


Block = Heading | Paragraph | Facts | TableBlock | Picture


def reworded(block: Block, change: Callable[[str], str]) -> Block:
    """The block with `change` made to each of its texts. A picture stays as it was drawn."""
    match block:
        case Heading(text, level):
            return Heading(change(text), level)
        case Paragraph(text, lead):
            return Paragraph(change(text), change(lead))
        case Facts(values):
            return Facts({key: change(text) for key, text in values.items()})
        case TableBlock(columns, rows):
            return TableBlock(columns, [[change(cell) for cell in row] for row in rows])
    return block


def table(frame: pl.DataFrame, columns: Iterable[Column]) -> TableBlock:
    """The first of `columns`, and those of the rest that are not all blank or 0."""
    first, *rest = columns
    shown = [first, *(c for c in rest if c.key in frame and any(frame[c.key].to_list()))]
    return TableBlock(shown, [[c.format(row[c.key]) for c in shown] for row in frame.to_dicts()])
