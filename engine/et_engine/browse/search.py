"""Match a query against names: as they were recorded, or else as any pane shows them."""

import re
from collections.abc import Callable, Iterator
from fnmatch import translate

import numpy as np

from et_engine.arrays.types import Mask
from et_engine.base.text import inert, short_name, tag_when_cut
from et_engine.model.frames import MODULE_PREFIX, location, module_class, short_line, written_name

_AROUND = re.compile(r"^[\s▸▾›◆◇●★]+|( [×x][\d,]+)?\s*$")  # A row's signs, and a fold's count.
_CUT = re.compile(r"…|\.\.\.|^~|~(?= #|$)")  # The tilde is an ellipsis under --ascii.
_LINE = re.compile(r"([^/:]+\.py):(\d{1,9})")
_MODULE_PATH = re.compile(r"(?:[^/\s]+/)+(\w+_\d+)")

Test = Callable[[str], object]


def names_containing(names: list[str], query: str) -> Mask:
    """Which names hold `query`, in any case. In it `*` stands for any text; all else is literal."""
    return _first_fit(names, query, _holding(query), _holding(_as_pattern(query)))


def names_matching(names: list[str], glob: str) -> Mask:
    """Which names fit a glob. A name also fits itself, whatever brackets it holds."""
    fits = re.compile(translate(glob)).match
    whole = re.compile(translate(_with_only_stars(_as_pattern(glob)))).match
    return _first_fit(
        names, glob, lambda name: name == glob or fits(name), lambda name: whole(name) or fits(name)
    )


def without_signs(query: str) -> str:
    """A name that was copied off the screen, less what its row drew around it."""
    return _AROUND.sub("", query) or query


def _first_fit(names: list[str], query: str, as_recorded: Test, as_shown: Test) -> Mask:
    def tested(test: Test) -> Mask:
        return np.fromiter((bool(test(name)) for name in names), np.bool_, len(names))

    if (found := tested(as_recorded)).any():
        return found
    if (found := tested(lambda name: any(map(as_shown, _spellings(name))))).any():
        return found
    return _around_line(names, without_signs(query))


def _spellings(name: str) -> Iterator[str]:
    short = short_name(name)
    tag = tag_when_cut(short)
    yield from {inert(name), short, short.removesuffix(tag), short.removesuffix(tag) + tag}
    if name.startswith(MODULE_PREFIX):
        for each in (name, module_class(name)):
            yield from (each, each.removeprefix(MODULE_PREFIX))
    elif where := location(name):
        yield from (short_line(name), f"{written_name(where.function)} ({short_line(name)})")
    elif name.startswith("autograd::engine::"):
        yield name.partition(": ")[2]
    elif name.startswith("ProfilerStep#"):
        yield "ProfilerStep"


def _around_line(names: list[str], query: str) -> Mask:
    """For `model.py:51`, which is the line of a call, the last function to begin before it."""
    lines = np.zeros(len(names), np.int64)
    if wanted := _LINE.fullmatch(query):
        for at, where in enumerate(map(location, names)):
            if where and where.file.rpartition("/")[2] == wanted[1]:
                lines[at] = where.line if where.line <= int(wanted[2]) else 0
    found: Mask = (lines > 0) & (lines == lines.max(initial=0))
    return found


def _as_pattern(query: str) -> str:
    """With a star where a column cut the name short."""
    query = without_signs(query)
    path = _MODULE_PATH.fullmatch(query)
    return _CUT.sub("*", path[1] if path else query)


def _holding(query: str) -> Test:
    return re.compile(translate(f"*{_with_only_stars(query)}*"), re.IGNORECASE).match


def _with_only_stars(query: str) -> str:
    return re.sub(r"([\[?])", r"[\1]", query)
