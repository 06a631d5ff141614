"""The line of the user's code behind a node, as the details pane finds it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from et_engine.analysis.source.files import listing
from et_engine.analysis.source.provenance import origin_of
from et_engine.base.errors import TraceError
from et_engine.model.frames import location
from et_engine.model.trace import RankTrace


def likely_line(trace: RankTrace, node: int, folders: Sequence[Path] = ()) -> str | None:
    """Such as `model.py:41`. A trace has only a function's first line, so this needs the file."""
    origin = origin_of(trace, node)
    if where := location(origin.frame or ""):
        with suppress(TraceError):
            if (found := listing(where, origin.call, folders)).is_call:
                return f"{found.path.name}:{found.line}"
    return None
