"""The files of one rank, and how they open as one trace."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from et_engine.base.lazy import pl
from et_engine.job.join import join_tables
from et_engine.job.sources import Recording, Source
from et_engine.job.steps import FileSteps, steps_of_files, with_marked_steps
from et_engine.model.keys import RankKeys
from et_engine.model.place import RankPlace
from et_engine.model.table import RankTables, step_frame, track_frame
from et_engine.model.trace import RankTrace
from et_engine.store.index import IndexFile
from et_engine.store.results import cached_frame


@dataclass(frozen=True, eq=False)
class RankFiles:
    """All that it takes to open a rank, and small enough to send to a worker."""

    place: RankPlace
    recordings: list[Recording]
    base_ns: int
    """The moment from which the job counts its times: that of its earliest file."""
    label: str
    warnings: list[str]
    """The job's, from reading its files."""
    keys: RankKeys

    @cached_property
    def ids(self) -> range:
        """The job's ids of its nodes."""
        size = sum(each.main.part.size for each in self.recordings)
        return range(self.place.first_id, self.place.first_id + size)

    @cached_property
    def steps(self) -> set[int]:
        return {step.step for file in self._file_steps for step in file.steps}

    @cached_property
    def _file_steps(self) -> list[FileSteps]:
        return steps_of_files(self.recordings)

    def shift_of(self, source: Source) -> int:
        """What puts a file's times on the job's clock."""
        return source.part.metadata.base_ns - self.base_ns

    def runs(self) -> list[tuple[Source, int]]:
        """Each file that is no capture, with what the rank adds to the numbers of its steps."""
        pairs = zip(self.recordings, self._file_steps, strict=True)
        return [(each.main, file.shift) for each, file in pairs if not each.is_capture]

    def periods(self) -> list[tuple[int, int, int]]:
        """Each step's number and the start and end of its period, without opening the rank."""
        found = []
        for recording, file in zip(self.recordings, self._file_steps, strict=True):
            for step in file.steps:
                start = (step.period_start_ns or 0) + self.shift_of(recording.main)
                found.append((step.step, start, start + (step.period_ns or 0)))
        return found

    def step_frame(self) -> pl.DataFrame:
        """`RankTrace.steps` with the job's ids, without opening the rank."""
        frames = [
            place.in_job(step_frame(file.steps, place.rank)).with_columns(
                pl.col("start_ns", "period_start_ns") + self.shift_of(source)
            )
            for (source, place), file in zip(self._placed(), self._file_steps, strict=True)
        ]
        return pl.concat(frames)

    def track_frame(self) -> pl.DataFrame:
        """`RankTrace.tracks` with the job's ids, without opening the rank."""
        return pl.concat(
            place.in_job(track_frame(source.part.tracks, place.rank))
            for source, place in self._placed()
        )

    def open(self) -> RankTrace:
        """Map its indexes, link its Execution Traces, and join its files in time order."""
        tables, doubts = self.tables()
        table = join_tables(tables, self.base_ns)
        return RankTrace(
            table, self.label, self.warnings + doubts, cached_frame, self.place, self.keys
        )

    def tables(self) -> tuple[list[RankTables], list[str]]:
        """One for each recording, and the warnings that linking gave."""
        indexes: dict[int, IndexFile] = {}

        def table(source: Source) -> RankTables:
            if id(source.indexed) not in indexes:
                indexes[id(source.indexed)] = source.store()
            return source.table(self.place.rank, indexes[id(source.indexed)])

        runs = [each for each in self.recordings if not each.is_capture]
        captures = [each for each in self.recordings if each.is_capture]
        indexed = [table(each.main) for each in runs + captures]
        tables, doubts = indexed[: len(runs)], list[str]()
        if ets := {
            id(et): with_marked_steps(table(et)) for each in runs for et in each.sources[1:]
        }:
            from et_engine.job.link.linking import link  # Most traces have no ET.

            tables, doubts = link([*map(with_marked_steps, tables)], list(ets.values()))
        for capture in indexed[len(runs) :]:
            tables.append(replace(capture, files=[replace(capture.files[0], is_capture=True)]))
        if (glob := runs[0].main.indexed.options.steps_by) is not None and not self.steps:
            doubts.append(f"No name fits --steps-by {glob!r}, so there are no steps.")
        steps = dict(zip(map(id, self.recordings), self._file_steps, strict=True))
        pairs = zip(runs + captures, tables, indexed, strict=True)
        return [steps[id(each)].put_into(own, bare) for each, own, bare in pairs], doubts

    def _placed(self) -> list[tuple[Source, RankPlace]]:
        """Each file, with the place at which its own ids begin."""
        placed, place = [], self.place
        for recording in self.recordings:
            placed.append((recording.main, place))
            place = place.after(recording.main.part.size, len(recording.main.part.tracks))
        return placed
