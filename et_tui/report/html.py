"""Write a report as a page, or a part of one, which runs no script and fetches nothing."""

import html
from collections.abc import Sequence
from importlib import resources

from et_engine.base.text import inert
from et_tui.report.blocks import Block, Facts, Heading, Paragraph, Picture, TableBlock

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="color-scheme" content="light dark">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
</head>
<body>
{body}
</body>
</html>
"""
# The last two classes keep a notebook from reading a name with $ in it as mathematics.
_FRAGMENT = """<div class="et-tui tex2jax_ignore mathjax_ignore">
<style>
{style}</style>
{blocks}
</div>"""


def write(blocks: Sequence[Block]) -> str:
    title = next(block.text for block in blocks if isinstance(block, Heading))
    return _PAGE.format(title=escape(title), body=fragment(blocks))


def fragment(blocks: Sequence[Block]) -> str:
    """One element, whose styles reach nothing outside it."""
    style = resources.files("et_tui.report").joinpath("page.css").read_text("utf-8")
    return _FRAGMENT.format(style=style, blocks="\n".join(map(_block, blocks)))


def escape(text: str) -> str:
    return html.escape(inert(text))


def _block(block: Block) -> str:
    match block:
        case Heading(text, level):
            return f"<h{level}>{escape(text)}</h{level}>"
        case Paragraph(text, lead):
            strong = f"<strong>{escape(lead)}</strong> " if lead else ""
            return f"<p>{strong}{escape(text)}</p>"
        case Facts(values):
            pairs = (
                f"<dt>{escape(key)}</dt><dd>{escape(text)}</dd>" for key, text in values.items()
            )
            return f"<dl>{''.join(pairs)}</dl>"
        case TableBlock(columns, rows):
            lines = [_row("th", [column.title for column in columns], block)]
            lines += [_row("td", row, block) for row in rows]
            return "\n".join(['<div class="wide"><table>', *lines, "</table></div>"])
        case Picture(svg, _):
            return svg


def _row(tag: str, cells: list[str], table: TableBlock) -> str:
    styles = ("name" if column.flex else column.align for column in table.columns)
    pairs = zip(cells, styles, strict=True)
    return f"<tr>{''.join(f'<{tag} class={style}>{escape(c)}</{tag}>' for c, style in pairs)}</tr>"
