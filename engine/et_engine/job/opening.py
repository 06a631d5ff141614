"""Make a job of the paths given, and say what was wrong with its files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from et_engine.base.errors import WHAT_WE_READ, TraceError
from et_engine.base.problems import Problem, ProblemKind
from et_engine.base.progress import Progress, silent
from et_engine.base.reading_options import AS_RECORDED, ReadingOptions
from et_engine.base.words import some
from et_engine.formats.registry import format_named
from et_engine.job.assign import add_captures, by_rank, missing_ranks, pair_up, say_missing
from et_engine.job.consistency import apart_in_time, not_one_job, unlike_devices
from et_engine.job.discover import ReadFiles, discover
from et_engine.job.job import Job
from et_engine.job.numbering import number_across_files
from et_engine.job.reading import MakeDigest, read_all
from et_engine.job.runs import of_latest_run
from et_engine.job.serving import number_replicas, without_front_ends
from et_engine.job.sources import Source
from et_engine.job.steps import with_steps_aligned
from et_engine.job.treeless import NoTree, Treeless
from et_engine.store import cache

if TYPE_CHECKING:
    from concurrent.futures import Executor

_MOST_NAMED = 10


def open_job(
    paths: Sequence[str | os.PathLike[str]],
    *,
    strict: bool = False,
    options: ReadingOptions = AS_RECORDED,
    progress: Progress = silent,
    cluster: Executor | None = None,
    digest: MakeDigest | None = None,
    read: ReadFiles | None = None,
) -> Job:
    """Index the files, archives and folders given. With `strict`, any damage is an error.

    Files are read by `cluster` if one is given, and else by local processes where that pays.
    These also apply `digest` to each rank, while its pages are at hand. A caller that has read the
    files already gives `read`, which hands them over.
    """
    if not paths:
        raise TraceError("No trace was given.", WHAT_WE_READ)
    warnings: list[str] = []
    read = read or partial(
        read_all, cluster=cluster, progress=progress, digest=digest, options=options
    )
    inputs = [Path(path) for path in paths]
    found = discover(inputs, read, warnings)
    sources, captures = found.runs, found.captures
    if not sources:
        first = found.without_tree[0]
        its = format_named(first.part.format)
        text = f"{first.label} is {its.description}, which has no call tree."
        error = NoTree(text, its.instead or WHAT_WE_READ)
        error.found = Treeless(inputs, found.without_tree, warnings, found.unreadable)
        raise error
    strays = [s for s in found.without_tree if not format_named(s.part.format).lies_beside_traces]
    if strays:
        warnings.append(f"Left out, for having no call tree: {some([s.label for s in strays])}.")
    if strict and found.unreadable:
        raise TraceError(f"Strict reading refuses the job: {found.unreadable[0]}")
    cache.trim_if_due(frozenset(source.indexed.location for source in sources + captures))
    if strict:
        _refuse_damage(sources + captures)
    warnings += problem_warnings(sources + captures)
    warnings += _unused_globs(options, sources)
    label = " + ".join(path.absolute().name for path in inputs[:2])
    label += f" + {len(inputs) - 2} more" if len(inputs) > 2 else ""
    sources = of_latest_run(without_front_ends(sources, warnings), warnings)
    sources = number_across_files(sources, warnings)
    paired = pair_up(sources, warnings)
    recordings = by_rank(number_replicas(paired, warnings), warnings)
    mains = {rank: [each.main for each in group] for rank, group in recordings.items()}
    doubts = (
        not_one_job([each for group in mains.values() for each in group]),
        unlike_devices(mains),
        apart_in_time(mains),
    )
    warnings[:0] = filter(None, doubts)
    add_captures(recordings, captures, warnings)
    # One file of a larger job is what was asked for. Among several, a gap is news.
    if len(recordings) > 1 and (gaps := missing_ranks(recordings))[0]:
        warnings.append(say_missing(*gaps))
    job = Job(label, with_steps_aligned(recordings), warnings, found.unreadable)
    job.without_tree = found.without_tree
    return job


def _unused_globs(options: ReadingOptions, sources: list[Source]) -> list[str]:
    used = {glob for source in sources for glob in source.part.comm_globs}
    return [f"--comm {glob!r} fits no kernel." for glob in options.comm if glob not in used]


def _refuse_damage(sources: list[Source]) -> None:
    for source in sources:
        for problem in source.part.problems:
            if problem.kind.is_damage:
                raise TraceError(
                    f"{source.label} is damaged, so strict reading refuses it. Otherwise: {problem}"
                )


def problem_warnings(sources: list[Source]) -> list[str]:
    """What reading repaired. Damage is named file by file; an oddity that many share, once."""
    alike: dict[ProblemKind, list[tuple[Source, Problem]]] = {}
    for source in sources:
        for problem in source.part.problems:
            alike.setdefault(problem.kind, []).append((source, problem))
    lines = []
    for kind, found in alike.items():
        named = found[: _MOST_NAMED if kind.is_damage else 2]
        lines += [
            f"{s.label}: {problem}" if len(sources) > 1 else str(problem) for s, problem in named
        ]
        if rest := [problem.count for _, problem in found[len(named) :]]:
            lines.append(f"In {len(rest):,} more of the files: {kind.text} ({sum(rest):,} in all).")
    return lines
