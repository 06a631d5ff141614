"""Write a report as GitHub's Markdown."""

import re
from collections.abc import Iterable

from et_engine.base.text import inert
from et_tui.report.blocks import Block, Facts, Heading, Paragraph, Picture, TableBlock

# An underscore within a word is never emphasis. The rest would open a link, a mention or a list.
_MARKUP = re.compile(
    r"[\\`*\[\]<>|~&$@#]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=](?=.)|(?<=\d)[.)](?= )"
)


def write(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_block, blocks)) + "\n"


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"{'#' * level} {_text(text)}"
        case Paragraph(text, lead):
            return f"**{_text(lead)}** {_text(text)}".rstrip() if lead else _text(text)
        case Facts(values):
            return "\n".join(f"- **{_text(key)}**: {_text(text)}" for key, text in values.items())
        case TableBlock(columns, rows):
            titles = [_text(column.title) for column in columns]
            rule = ["---" if column.align == "left" else "--:" for column in columns]
            lines = (titles, rule, *(map(_text, row) for row in rows))
            return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
        case Picture(_, lines):
            return "\n".join(["```text", *lines, "```"])


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", inert(text).strip())
