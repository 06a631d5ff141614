"""Find the traces among the paths given, index them, and make a job of them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from et_engine.base.errors import WHAT_WE_READ, TraceError
from et_engine.base.notices import Notice
from et_engine.base.progress import Progress, silent
from et_engine.base.words import some
from et_engine.job.consistency import not_one_job, unlike_devices
from et_engine.job.job import Job
from et_engine.job.own_outputs import is_own_output, without_exports
from et_engine.job.reading import MakeDigest, Reading, read_all
from et_engine.job.sources import (
    TRACE_SUFFIX,
    Source,
    add_captures,
    by_rank,
    files_in,
    folders_of_traces,
    missing_ranks,
    pair_up,
    rank_in_name,
    say_missing,
)
from et_engine.store import cache

if TYPE_CHECKING:
    from concurrent.futures import Executor

_FOLDER_DEPTH = 3
_MOST_NAMED = 10
_CAPTURES = "capture_traces"
_DAMAGE = re.compile(r"is damaged or cut off|ends before its first|holds no events")

_Read = Callable[[Sequence[Path]], dict[Path, Reading]]


def open_job(
    paths: Sequence[str | os.PathLike[str]],
    *,
    strict: bool = False,
    progress: Progress = silent,
    cluster: Executor | None = None,
    digest: MakeDigest | None = None,
) -> Job:
    """Index the files, archives and folders given. With `strict`, any damage is an error.

    Files are read by `cluster` if one is given, and else by local processes where that pays.
    These also apply `digest` to each rank, while its pages are at hand.
    """
    if not paths:
        raise TraceError("No trace was given.", WHAT_WE_READ)
    warnings: list[str] = []
    read = partial(read_all, cluster=cluster, progress=progress, digest=digest)
    inputs = [Path(path) for path in paths]
    sources, left_out = _sources(inputs, read, warnings)
    unreadable = [reason for name, reason in left_out if _is_damaged_trace(name, reason)]
    if strict and unreadable:
        raise TraceError(f"Strict reading refuses the job: {unreadable[0]}")
    warnings += _left_out([reason for _, reason in left_out])
    captures = _captures(inputs, sources, read, warnings)
    cache.trim(frozenset(source.indexed.location for source in sources + captures))
    warnings += _notices(sources + captures, strict)
    if runs := [source for source in sources if not _is_capture(source)]:
        sources, captures = runs, [*captures, *filter(_is_capture, sources)]
    label = " + ".join(path.absolute().name for path in inputs[:2])
    label += f" + {len(inputs) - 2} more" if len(inputs) > 2 else ""
    recordings = by_rank(pair_up(sources, warnings), warnings)
    mains = {rank: [each.main for each in group] for rank, group in recordings.items()}
    doubts = (
        not_one_job([each for group in mains.values() for each in group]),
        unlike_devices(mains),
    )
    warnings[:0] = filter(None, doubts)
    add_captures(recordings, captures, warnings)
    # One file of a larger job is what was asked for. Among several, a gap is news.
    if len(recordings) > 1 and (gaps := missing_ranks(recordings))[0]:
        warnings.append(say_missing(*gaps))
    return Job(label, recordings, warnings, unreadable)


def _sources(
    inputs: list[Path], read: _Read, warnings: list[str]
) -> tuple[list[Source], list[tuple[str, str]]]:
    """The traces in the inputs, and the name of each file that was left out, with the reason."""
    found: dict[Path, list[Source]] = {path: [] for path in inputs}
    refused: dict[Path, list[tuple[Path, TraceError]]] = {path: [] for path in inputs}
    folders = {path for path in inputs if path.is_dir()}
    for depth in range(_FOLDER_DEPTH):  # The traces nearest the top; deeper ones are another run's.
        files = {
            path: files_in(path, depth) if path in folders else [path] * (depth == 0)
            for path, sources in found.items()
            if all(source.export for source in sources)
        }
        exported = {path for path in files if found[path]}
        readings = read([file for each in files.values() for file in each])
        for path, file in ((path, file) for path, each in files.items() for file in each):
            if isinstance(reading := readings[file], TraceError):
                refused[path].append((file, reading))
            elif not (path in exported and all(source.export for source in reading)):
                found[path] += reading
        for path in (path for path in files if path in folders):
            if all(source.export for source in found[path]):
                continue
            warnings += _passed_over(path, depth, inputs)
    sources = without_exports(found, warnings)
    left_out = []
    for path, everything in refused.items():
        errors = [each for each in everything if not (sources and is_own_output(each[0]))]
        if everything and not errors:
            continue
        reasons = [(str(file), _within(path, error.message)) for file, error in errors]
        damage = [reason for name, reason in reasons if _is_damaged_trace(name, reason)]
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
        left_out += [(member, f"{member} {why}") for member, why in indexed.catalogue.skipped]
    return sources, sorted(left_out, key=lambda item: not _is_damaged_trace(*item))


def _passed_over(folder: Path, depth: int, inputs: list[Path]) -> list[str]:
    """A warning, if there are traces below those that were opened at `depth`."""
    opened = {each.absolute() for path in inputs for each in (path, path.parent)}
    names = [
        f"{below.relative_to(folder)}{os.sep}"
        for below in folders_of_traces(folder, range(depth + 1, _FOLDER_DEPTH))
        if below.name != _CAPTURES and below.absolute() not in opened
    ]
    if not names:
        return []
    return [f"The traces deeper in {some(names)} were not opened. Name a folder to open it."]


def _is_capture(source: Source) -> bool:
    return source.indexed.path.absolute().parent.name == _CAPTURES


def _captures(
    inputs: list[Path], sources: list[Source], read: _Read, warnings: list[str]
) -> list[Source]:
    """The traces of graph capture that vLLM and SGLang write into a folder beside a run's."""
    have = {source.indexed.path.absolute() for source in sources}
    folders = [folder for path in inputs if (folder := path / _CAPTURES).is_dir()]
    files = [
        file for folder in folders for file in files_in(folder, 0) if file.absolute() not in have
    ]
    readings = read(files).values()
    warnings += _left_out([each.message for each in readings if isinstance(each, TraceError)])
    return [source for each in readings if isinstance(each, list) for source in each]


def _notices(sources: list[Source], strict: bool) -> list[str]:
    """What reading repaired. Damage is named file by file; an oddity that many share, once."""
    alike: dict[str, list[tuple[Source, Notice]]] = {}
    for source in sources:
        for notice in source.part.notices:
            if strict and notice.damage:
                raise TraceError(
                    f"{source.label} is damaged, so strict reading refuses it. Otherwise: {notice}"
                )
            alike.setdefault(notice.text, []).append((source, notice))
    lines = []
    for text, found in alike.items():
        named = found[: _MOST_NAMED if found[0][1].damage else 2]
        lines += [
            f"{s.label}: {notice}" if len(sources) > 1 else str(notice) for s, notice in named
        ]
        if rest := [notice.count for _, notice in found[len(named) :]]:
            lines.append(f"In {len(rest):,} more of the files: {text} ({sum(rest):,} in all).")
    return lines


def _is_damaged_trace(name: str, reason: str) -> bool:
    """Whether an unreadable file was meant as a trace, unlike the logs and settings beside them."""
    is_named_so = rank_in_name(name) is not None or ".trace." in Path(name).name
    return bool(_DAMAGE.search(reason) or (is_named_so and TRACE_SUFFIX.search(name)))


def _within(folder: Path, message: str) -> str:
    return message.removeprefix(f"{folder.absolute()}{os.sep}").removeprefix(f"{folder}{os.sep}")


def _left_out(reasons: list[str]) -> list[str]:
    named, rest = reasons[:_MOST_NAMED], len(reasons[_MOST_NAMED:])
    more = [f"{rest:,} more files were left out."] if rest else []
    return [f"Left out: {reason}" for reason in named] + more
