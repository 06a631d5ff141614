"""How bookmarks are listed, in print and on the screen."""

from dataclasses import replace

from et_tui.toolkit import columns
from et_tui.toolkit.columns import Column

_NOTE = replace(columns.text("note", "note", 12, flex=2), keep=True)
_ID = replace(columns.ID, key="node")


def columns_for(has_ranks: bool) -> tuple[Column, ...]:
    return (columns.NAME, _NOTE, columns.RANK, _ID) if has_ranks else (columns.NAME, _NOTE, _ID)
