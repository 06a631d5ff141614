"""Everything that was opened together: one trace, a linked pair, or the ranks of a job."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar
from weakref import WeakValueDictionary

from et_engine.base.privacy import hosts_of
from et_engine.base.progress import Progress, silent
from et_engine.job.keys import rank_keys
from et_engine.job.rank import RankFiles
from et_engine.job.sources import Recording, Source
from et_engine.model.place import RankPlace
from et_engine.model.scope import no_such_rank
from et_engine.model.trace import RankTrace
from et_engine.store import results
from et_engine.store.index import Role

if TYPE_CHECKING:
    from concurrent.futures import Executor

T = TypeVar("T")

_MOST_OPEN = 2  # Ranks. One is looked at, and another may be what it waits for.
_MOST_LINK_WARNINGS = 4


class Job:
    """A light description of each rank, whose tables open only when they are asked for.

    Ids and track numbers run on from one rank to the next, and all times are on one clock.
    """

    def __init__(
        self,
        label: str,
        recordings: dict[int, list[Recording]],
        warnings: list[str],
        unreadable: list[str],
    ) -> None:
        self.label, self.recordings, self.ranks = label, recordings, list(recordings)
        self.unreadable = unreadable
        """Why each file that was meant as a trace, and is too damaged to open, was left out."""
        self.without_tree: list[Source] = []
        """What else was found among the traces, such as flight recorder dumps."""
        parts = [each.main.part for group in recordings.values() for each in group]
        self.options = recordings[self.ranks[0]][0].main.indexed.options
        self.size = sum(part.size for part in parts)
        self.has_times = all(part.has_times for part in parts)
        self.has_streams = any(track.is_stream for part in parts for track in part.tracks)
        is_linked = any(each.et for group in recordings.values() for each in group)
        self.kind = "linked" if is_linked else parts[0].kind
        self.has_et = is_linked or any(part.role is Role.GRAPH for part in parts)
        self.files: dict[int, RankFiles] = {}
        place = RankPlace(job_size=len(recordings))
        base_ns = min(part.metadata.base_ns for part in parts)
        keys = rank_keys(recordings, base_ns)
        for rank, group in recordings.items():
            files = RankFiles(
                replace(place, rank=rank), group, base_ns, label, warnings, keys[rank]
            )
            self.files[rank] = files
            place = place.after(len(files.ids), sum(len(each.main.part.tracks) for each in group))
        self.cluster: Executor | None = None
        self.progress: Progress = silent
        self._read_warnings = warnings
        self._link_warnings: dict[int, list[str]] = {}
        self._later_warnings: list[str] = []
        self._recent: list[RankTrace] = []
        self._in_use: WeakValueDictionary[int, RankTrace] = WeakValueDictionary()
        self._opening = threading.Lock()
        self._cache: dict[object, Any] = {}

    @property
    def sources(self) -> list[Source]:
        """Every trace that was opened, Execution Traces included."""
        groups = self.recordings.values()
        return [source for group in groups for each in group for source in each.sources]

    @property
    def hosts(self) -> set[str]:
        """The hosts that its files' names and headers give away."""
        return hosts_of((source.label, source.part.metadata.host) for source in self.sources)

    @property
    def warnings(self) -> list[str]:
        """From reading the files, from linking the ranks opened so far, and from `warn`."""
        said = [text for _, texts in sorted(self._link_warnings.items()) for text in texts]
        if rest := said[_MOST_LINK_WARNINGS:]:
            said[_MOST_LINK_WARNINGS:] = [f"Linking gave {len(rest):,} more warnings. Try --rank."]
        return self._read_warnings + said + self._later_warnings

    def warn(self, text: str) -> None:
        if text not in self._later_warnings:
            self._later_warnings.append(text)

    def note_opened(self, rank: int, warnings: list[str]) -> None:
        """Take in the `warnings` of a rank's trace, wherever that was opened."""
        self._link_warnings[rank] = warnings[len(self._read_warnings) :]

    def trace(self, rank: int | None = None) -> RankTrace:
        """One rank, by default the lowest. The last few stay open."""
        files = self.files_of(self.ranks[0] if rank is None else rank)
        with self._opening:
            trace = self._in_use.get(files.place.rank)
            if trace is None:
                trace = self._in_use[files.place.rank] = files.open()
            self._recent = [*(each for each in self._recent if each is not trace), trace]
            while len(self._recent) > _MOST_OPEN:
                self._recent.pop(0).clear_cache()
        self.note_opened(files.place.rank, trace.warnings)
        return trace

    def files_of(self, rank: int) -> RankFiles:
        if rank not in self.files:
            raise no_such_rank(self.label, rank, self.ranks)
        return self.files[rank]

    def source_folders(self, rank: int) -> tuple[Path, ...]:
        """A script often lies beside its trace, or one folder up."""
        folder = self.recordings[rank][0].main.indexed.path.absolute().parent
        return folder, folder.parent

    def alone(self, rank: int) -> Job:
        """A job of this one rank, whose ids count from 0."""
        recordings = {rank: self.files_of(rank).recordings}
        return Job(self.label, recordings, self._read_warnings, self.unreadable)

    @contextmanager
    def working(self, cluster: Executor | None, progress: Progress) -> Iterator[None]:
        """For the block, work across ranks runs on `cluster`, if any, and reports to `progress`."""
        self.cluster, self.progress = cluster, progress
        try:
            yield
        finally:
            self.cluster, self.progress = None, silent

    def cached(self, key: object, compute: Callable[[], T]) -> T:
        """The result of `compute`, held in memory for as long as this job is open."""
        if key not in self._cache:
            self._cache[key] = compute()
        result: T = self._cache[key]
        return result

    def cached_on_disk(self, key: str, compute: Callable[[], Any]) -> Any:
        """The result of `compute` as JSON gives it back, stored beside the lowest rank's index.

        The warnings of the ranks that it opened are stored too, so a later run says the same.
        """
        files = [
            (rank, each.first_rank, each.first_step, source.label, source.part.identity)
            for rank, group in self.recordings.items()
            for each in group
            for source in each.sources
        ]
        location, key = self.sources[0].indexed.location, f"{files} {key}"
        if (data := results.read(location, key)) is None:
            data = json.dumps([compute(), [*self._link_warnings.items()]]).encode()
            results.write(location, key, data)
        result, link_warnings = json.loads(data)
        self._link_warnings |= dict(link_warnings)
        return result
