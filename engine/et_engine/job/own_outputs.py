"""Tell what et-tui itself wrote from the traces beside it, so that no export spoils a folder."""

import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from et_engine.base.words import some
from et_engine.job.sources import Source

_SUFFIXES = (
    *(".md", ".html", ".htm", ".csv", ".parquet", ".dot", ".gv", ".graphml"),
    *(".folded", ".collapsed", ".py", ".dat"),
)
_LEFT_BY_A_HANG = (".stacks.txt", ".flight.json")
_OPENING = re.compile(
    rb"digraph |<\?xml [^>]*>\s*<graphml |# |(?i:<!doctype html)|PAR1|[^\n]*;[^\n]* \d+\n"
)
"""A graph, a report, a table or collapsed stacks, under any other name."""
_HEAD_BYTES = 1 << 16


def is_own_output(path: Path) -> bool:
    """Whether a file that holds no trace is of a kind that one of our commands writes."""
    with suppress(OSError, zipfile.BadZipFile):
        if not path.is_file():
            return False
        if path.suffix.lower() in _SUFFIXES or path.name.endswith(_LEFT_BY_A_HANG):
            return True
        with path.open("rb") as file:
            if _OPENING.match(file.read(_HEAD_BYTES)):
                return True
        with zipfile.ZipFile(path) as archive:  # A saved critical path.
            return {"manifest.json", "segments.parquet"} <= set(archive.namelist())
    return False


def without_exports(found: Mapping[Path, Sequence[Source]], warnings: list[str]) -> list[Source]:
    """The traces found in each input, less our exports of them and those that lie among them."""
    placed = [
        (source, path.absolute() if path.is_dir() else path.absolute().parent)
        for path, sources in found.items()
        for source in sources
    ]
    # With an ET alone, an export is all that has times, so it is worth opening.
    timed = [(s, folder) for s, folder in placed if not s.export and s.part.has_times]
    pids = {pid for source, _ in timed for pid in source.pids}
    ranks = {(source.rank or 0, folder) for source, folder in timed}
    folders = {folder for _, folder in timed}
    replayed = {folder for source, folder in placed if source.has_tree and not source.export}
    kept, strays = [], []
    for source, folder in placed:
        if source.export == "replay_profile" and folder in replayed:
            continue
        if source.export and (source.pids & pids or (source.rank or 0, folder) in ranks):
            continue
        if source.export and folder in folders:
            strays.append(source.label)
        else:
            kept.append(source)
    if strays:
        warnings.append(f"Left out, as exports of other traces than these: {some(strays)}.")
    return kept
