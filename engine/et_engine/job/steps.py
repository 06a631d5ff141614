"""The steps of a rank's files, once it is known what else the rank holds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.base.problems import CUT_OFF
from et_engine.job.sources import Recording, Source
from et_engine.model.table import RankTables
from et_engine.model.tracks import Step, StepsBy

_FEWEST_IN_RHYTHM = 3


class FileSteps(NamedTuple):
    steps: list[Step]
    shift: int = 0
    """What was added to the numbers that the file's index has."""

    def put_into(self, table: RankTables, as_indexed: RankTables) -> RankTables:
        """`table` with these steps, and a `step` column that agrees with them."""
        column = as_indexed.col.step
        if as_indexed.steps and not self.steps:
            column = np.broadcast_to(np.int32(NONE), len(column))
        elif self.shift:
            column = np.where(column == NONE, column, column + self.shift)
        return replace(table, steps=self.steps, col=replace(table.col, step=column))


def steps_of_files(recordings: Sequence[Recording]) -> list[FileSteps]:
    """The profiler's numbers stand. Ours run on from file to file, and skip graph captures."""
    found, following = [], recordings[0].first_step
    has_marks = any(_are_marked(each.main.part.steps) for each in recordings)
    for recording in recordings:
        steps, shift = _with_last_judged(recording.main), 0
        if steps and not _are_marked(steps):
            if recording.is_capture or has_marks:
                steps = []
            else:
                shift = max(0, following - steps[0].step)
                steps = [msgspec.structs.replace(s, step=s.step + shift) for s in steps]
                following = steps[-1].step + 1
        found.append(FileSteps(steps, shift))
    return found


def with_steps_aligned(recordings: dict[int, list[Recording]]) -> dict[int, list[Recording]]:
    """Let a rank that began to record some iterations late count on from the first rank's."""
    found: dict[tuple[int, StepsBy], dict[int, Ints]] = defaultdict(dict)
    for rank, group in recordings.items():
        first = next(each for each in group if not each.is_capture)
        part = first.main.part
        if part.has_times and part.steps and not _are_marked(part.steps):
            ends = [(step.period_start_ns or 0) + (step.period_ns or 0) for step in part.steps]
            on_clock = np.array(ends) + part.metadata.base_ns
            found[first.first_rank, part.steps[0].found_by][rank] = on_clock
    aligned = dict(recordings)
    for (_, found_by), ranks in found.items():
        earliest = min(ranks.values(), key=lambda ends: ends[0])
        for rank, own in ranks.items():
            if missed := _missed_steps(earliest, own, found_by):
                aligned[rank] = [replace(each, first_step=missed) for each in recordings[rank]]
    return aligned


def _missed_steps(earliest: Ints, own: Ints, found_by: StepsBy) -> int:
    """How many of one rank's steps came before another's first, given the ends of both.

    A clock that is ahead looks the same, so time alone is no proof. The two must also stop in the
    same step, or have their long and short steps together only when so laid over each other.
    """
    missed = int(np.abs(earliest - own[0]).argmin())
    if not missed:
        return 0

    def apart(by: int) -> Ints:
        count = min(len(own), len(earliest) - by)
        distances: Ints = own[:count] - earliest[by : by + count]
        return distances

    if 4 * np.median(np.abs(apart(missed))) > np.median(np.diff(earliest)):
        return 0
    if missed + len(own) == len(earliest):
        return missed
    # The stages of a server's pipeline do keep time with each other's earlier iterations.
    can_tell = found_by is not StepsBy.SERVER and len(apart(missed)) >= _FEWEST_IN_RHYTHM
    return missed if can_tell and 4 * apart(missed).std() < apart(0).std() else 0


def with_marked_steps(table: RankTables) -> RankTables:
    """Less any steps that we numbered. Linking takes equal numbers to be the same step."""
    return table if _are_marked(table.steps) else FileSteps([]).put_into(table, table)


def problem_codes(source: Source) -> set[str]:
    """Of the file, which may hold several ranks."""
    parts = (part for part in source.indexed.catalogue.parts if part.member == source.part.member)
    return {problem.kind.code for part in parts for problem in part.problems}


def _are_marked(steps: list[Step]) -> bool:
    return bool(steps) and steps[0].found_by is StepsBy.PROFILER


def _with_last_judged(source: Source) -> list[Step]:
    """A file's steps. The last is unfinished if the file ends before it did."""
    part = source.part
    if not part.steps:
        return []
    codes, last = problem_codes(source), part.steps[-1]
    ends_with_file = part.span and (last.start_ns or 0) + (last.dur_ns or 0) >= part.span[1]
    if CUT_OFF.code in codes or ("left-open" in codes and ends_with_file):
        return [*part.steps[:-1], msgspec.structs.replace(last, is_finished=False)]
    return part.steps
