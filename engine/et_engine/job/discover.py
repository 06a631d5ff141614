"""Find the traces among the files, archives and folders given, and say what was left out."""

import itertools
import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from et_engine.base import limits
from et_engine.base.errors import WHAT_WE_READ, TraceError
from et_engine.base.problems import Unreadable
from et_engine.base.words import some
from et_engine.formats.registry import all_formats
from et_engine.job.own_outputs import is_own_output, without_exports
from et_engine.job.reading import Reading
from et_engine.job.sources import Source, rank_in_name

_MARKED_HEAD = re.compile(rb'et_tui.{1,12}"export"', re.DOTALL)
_MOST_SEEN, _MOST_PEEKED = 5000, 100
_COMPRESSED = re.compile(r"\.(gz|zst)$")
FOLDER_DEPTH = 3
_MOST_NAMED = 10
CAPTURES = "capture_traces"

ReadFiles = Callable[[Sequence[Path]], dict[Path, Reading]]


class Discovered(NamedTuple):
    runs: list[Source]
    captures: list[Source]
    """The traces that show a run's CUDA graphs being captured."""
    without_tree: list[Source]
    unreadable: list[str]
    """Why each file that was meant as a trace, and is too damaged to open, was left out."""


class _LeftOut(NamedTuple):
    reason: str
    is_damaged_trace: bool


def discover(inputs: list[Path], read: ReadFiles, warnings: list[str]) -> Discovered:
    """Index what the inputs hold. A file that was named and holds no trace is an error."""
    sources, left_out = _sources(inputs, read, warnings)
    warnings += _say_left_out([each.reason for each in left_out])
    captures = _captures(inputs, sources, read, warnings)
    without_tree = [source for source in sources + captures if not source.has_tree]
    sources = [source for source in sources if source.has_tree]
    captures = [source for source in captures if source.has_tree]
    if runs := [source for source in sources if not _is_capture(source)]:
        sources, captures = runs, [*captures, *filter(_is_capture, sources)]
    unreadable = [each.reason for each in left_out if each.is_damaged_trace]
    return Discovered(sources, captures, without_tree, unreadable)


def _sources(
    inputs: list[Path], read: ReadFiles, warnings: list[str]
) -> tuple[list[Source], list[_LeftOut]]:
    """The traces in the inputs, and the files that were left out, the damaged ones first."""
    found: dict[Path, list[Source]] = {path: [] for path in inputs}
    refused: dict[Path, list[tuple[Path, TraceError]]] = {path: [] for path in inputs}
    folders = {path for path in inputs if path.is_dir()}
    for depth in range(FOLDER_DEPTH):  # The traces nearest the top; deeper ones are another run's.
        files = {
            path: files_in(path, depth) if path in folders else [path]
            for path, sources in found.items()
            if (path in folders or depth == 0) and not has_run(sources)
        }
        exported = {path for path in files if any(source.export for source in found[path])}
        readings = read([file for each in files.values() for file in each])
        for path, file in ((path, file) for path, each in files.items() for file in each):
            if isinstance(reading := readings[file], TraceError):
                refused[path].append((file, reading))
            elif not (path in exported and all(source.export for source in reading)):
                found[path] += reading
        for path in (path for path in files if path in folders):
            if not has_run(found[path]):
                continue
            warnings += _passed_over(path, depth, inputs)
    sources = without_exports(found, warnings)
    left_out = []
    for path, everything in refused.items():
        errors = [each for each in everything if not (sources and is_own_output(each[0]))]
        if everything and not errors:
            continue
        reasons = [_refusal(path, file, error) for file, error in errors]
        damage = [each.reason for each in reasons if each.is_damaged_trace]
        if path in folders and not found[path] and not (sources and damage):
            raise TraceError(
                f"{path} is a folder with no trace in it.", *damage[:1] or [WHAT_WE_READ]
            )
        # A file that was named must open, unless it is one damaged rank among others.
        is_a_rank = sources and damage and path.exists() and rank_in_name(path) is not None
        if errors and path not in folders and not is_a_rank:
            raise errors[0][1]
        left_out += reasons
    for indexed in {id(source.indexed): source.indexed for source in sources}.values():
        left_out += [
            _LeftOut(f"{member} {why.text}", why.is_damage or is_named_as_trace(Path(member)))
            for member, why in indexed.catalogue.skipped
        ]
    return sources, sorted(left_out, key=lambda each: not each.is_damaged_trace)


def has_run(sources: list[Source]) -> bool:
    return any(source.has_tree and not source.export for source in sources)


def _passed_over(folder: Path, depth: int, inputs: list[Path]) -> list[str]:
    """A warning, if there are traces below those that were opened at `depth`."""
    opened = {each.absolute() for path in inputs for each in (path, path.parent)}
    names = [
        f"{below.relative_to(folder)}{os.sep}"
        for below in _folders_of_traces(folder, range(depth + 1, FOLDER_DEPTH))
        if below.name != CAPTURES and below.absolute() not in opened
    ]
    if not names:
        return []
    return [f"The traces deeper in {some(names)} were not opened. Name a folder to open it."]


def _is_capture(source: Source) -> bool:
    return source.indexed.path.absolute().parent.name == CAPTURES


def _captures(
    inputs: list[Path], sources: list[Source], read: ReadFiles, warnings: list[str]
) -> list[Source]:
    """The traces of graph capture that vLLM and SGLang write into a folder beside a run's."""
    have = {source.indexed.path.absolute() for source in sources}
    folders = [folder for path in inputs if (folder := path / CAPTURES).is_dir()]
    files = [
        file for folder in folders for file in files_in(folder, 0) if file.absolute() not in have
    ]
    readings = read(files).values()
    warnings += _say_left_out([each.message for each in readings if isinstance(each, TraceError)])
    return [source for each in readings if isinstance(each, list) for source in each]


def files_in(folder: Path, depth: int) -> list[Path]:
    """The files that lie `depth` folders below `folder`, hidden ones aside, in natural order."""
    found = folder.glob("/".join(["[!.]*"] * (depth + 1)))
    files = list(itertools.islice((p for p in found if p.is_file()), limits.MEMBERS + 1))
    if len(files) > limits.MEMBERS:
        raise TraceError(f"{folder} holds more than {limits.MEMBERS:,} files.")
    # `record` saves these beside a rank's trace, whose commands need neither read nor trust them.
    traced = {
        path.with_name(path.name.replace(".kineto.", ".snapshot."))
        for path in files
        if ".kineto." in path.name
    }
    files = [path for path in files if path not in traced]
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


def _folders_of_traces(folder: Path, depths: range) -> list[Path]:
    """The folders at these depths below `folder` that seem to hold a trace, our exports aside."""
    below = (path for depth in depths for path in folder.glob("/".join(["[!.]*"] * (depth + 1))))
    named = (p for p in itertools.islice(below, _MOST_SEEN) if _has_trace_suffix(p))
    named = (p for p in named if not p.parent.samefile(folder))  # Through a link back to it.
    found: set[Path] = set()
    for path in itertools.islice((p for p in named if p.parent not in found), _MOST_PEEKED):
        if _begins_as_a_trace(path):
            found.add(path.parent)
    return sorted(found)


def _begins_as_a_trace(path: Path) -> bool:
    from et_engine.formats.archives import Unwrapper  # Most warm starts unpack nothing.

    with suppress(OSError, TraceError):
        if path.is_file():
            with path.open("rb") as file:
                head = next((stream.head for stream in Unwrapper(file, lambda _: None)), b"")
            is_trace = any(each.resembles(head) for each in all_formats())
            return is_trace and not _MARKED_HEAD.search(head)
    return False


def _refusal(given: Path, file: Path, error: TraceError) -> _LeftOut:
    """Why `file`, which is or lies in `given`, gave no trace."""
    reason = error.message.removeprefix(f"{given.absolute()}{os.sep}")
    is_damage = isinstance(error, Unreadable) and error.kind.is_damage
    return _LeftOut(reason.removeprefix(f"{given}{os.sep}"), is_damage or is_named_as_trace(file))


def is_named_as_trace(path: Path) -> bool:
    """Unlike the logs and settings that lie beside traces."""
    is_named_so = rank_in_name(path) is not None or ".trace." in path.name
    return is_named_so and _has_trace_suffix(path)


def _has_trace_suffix(path: Path) -> bool:
    name = _COMPRESSED.sub("", path.name)
    return any(name.endswith(each.suffixes) for each in all_formats())


def _say_left_out(reasons: list[str]) -> list[str]:
    named, rest = reasons[:_MOST_NAMED], len(reasons[_MOST_NAMED:])
    more = [f"{rest:,} more files were left out."] if rest else []
    return [f"Left out: {reason}" for reason in named] + more
