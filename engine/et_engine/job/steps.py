"""The steps of a rank's files, once it is known what else the rank holds."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from et_engine.arrays.types import NONE
from et_engine.base.problems import CUT_OFF
from et_engine.job.sources import Recording, Source
from et_engine.model.table import RankTables
from et_engine.model.tracks import Step, StepsBy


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
    found, following = [], 0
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
