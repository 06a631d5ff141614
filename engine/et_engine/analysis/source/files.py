"""Find and read the Python file behind a frame.

A trace chooses the path, so only a small regular file named `.py` is opened, and never imported.
"""

import os
import stat
import sys
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from et_engine.analysis.source.lines import Function, first_line, functions, line_of_call
from et_engine.base.errors import TraceError
from et_engine.model.frames import FrameCall, Location
from et_engine.model.packages import package_folders

SEARCH_PATH = "ET_TUI_SOURCE_PATH"

_LARGEST = 1 << 20  # bytes
_LONGEST_PATH = 4096
_MOST_LINES = 40


class SourceListing(NamedTuple):
    """A part of a file on this machine."""

    path: Path
    line: int
    """Where to look: the likely call if `is_call`, or else the frame's own line."""
    is_call: bool
    first: int
    lines: list[str]
    """From line `first` on."""
    differs: bool
    """The function is not where the trace says, so this file is not the one that ran."""


class _SourceFile(NamedTuple):
    path: Path
    lines: list[str]
    functions: list[Function]


def listing(where: Location, call: FrameCall | None, folders: Sequence[Path] = ()) -> SourceListing:
    """The source of a frame's function, pointing at the line of `call` where that can be told.

    Of several files by that name it is the first that has the function on the recorded line.
    """
    fallback = None
    for source in _sources(where.file, folders):
        if not (found := _listing(source, where, call)).differs:
            return found
        fallback = fallback or found
    if fallback is None:
        raise TraceError(
            f"{where.file} was not found here as a Python file of at most {_LARGEST >> 20} MiB.",
            f"Start in its project's folder, or name that folder in {SEARCH_PATH}.",
        )
    return fallback


def _sources(file: str, folders: Sequence[Path]) -> Iterator[_SourceFile]:
    if not file.endswith(".py") or len(file) > _LONGEST_PATH:
        return
    for path in _places(Path(file), folders):
        try:
            facts, real = path.stat(), path.resolve()
            if stat.S_ISREG(facts.st_mode) and facts.st_size <= _LARGEST and real.suffix == ".py":
                yield _read(real, facts.st_mtime_ns)
        except (OSError, ValueError):
            continue


def _places(given: Path, folders: Sequence[Path]) -> list[Path]:
    """The profiler strips the entries of `sys.path` from a path, so try what those may be here."""
    named = [Path(folder) for folder in os.environ.get(SEARCH_PATH, "").split(os.pathsep) if folder]
    if given.parts[0] == "~":  # As our exports write a home folder.
        given = Path(os.environ.get("HOME", "/"), *given.parts[1:]).absolute()
    if given.is_absolute():  # From another machine, the end of it may lie in a folder named here.
        ends = [Path(*given.parts[at:]) for at in range(1, len(given.parts))]
        return [given, *(root / end for root in named for end in ends)]
    packages = package_folders()
    return [root / given for root in (*named, Path(), *folders, *packages, *map(Path, sys.path))]


@lru_cache(maxsize=16)
def _read(path: Path, _modified: int) -> _SourceFile:
    """Parsing holds up the screen's thread too, so it is done once for each version of a file."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(_LARGEST)
    return _SourceFile(path, text.removesuffix("\n").expandtabs(4).split("\n"), functions(text))


def _listing(source: _SourceFile, where: Location, call: FrameCall | None) -> SourceListing:
    alike = [each for each in source.functions if each.name == where.function]
    around = [each for each in alike if first_line(each) <= where.line <= (each.end_lineno or 0)]
    is_named = where.function.isidentifier()  # Not `<module>` or `<lambda>`.
    differs = not around if is_named else where.line > len(source.lines)
    line, called_at = min(max(1, where.line), len(source.lines)), None
    first, last = max(1, line - 3), line + 8
    if function := min(around or alike, key=lambda f: abs(where.line - f.lineno), default=None):
        first, last = first_line(function), function.end_lineno or line
        if call and not differs:
            called_at = line_of_call(function, call, {each.name for each in source.functions})
        line = called_at or (function.lineno if differs else line)
    first = max(first, min(line - _MOST_LINES // 2, last - _MOST_LINES + 1))
    shown = source.lines[first - 1 : min(last, first + _MOST_LINES - 1)]
    return SourceListing(source.path, line, called_at is not None, first, shown, differs)
