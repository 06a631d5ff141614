"""Watch the folder of a running job, and open it anew as whole files arrive."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import NamedTuple

from et_engine.base.errors import TraceError
from et_engine.base.problems import CUT_OFF, Unreadable
from et_engine.base.progress import Progress, silent
from et_engine.base.reading_options import AS_RECORDED, ReadingOptions
from et_engine.formats.indexing import BAD_WRAPPING
from et_engine.job.discover import CAPTURES, FOLDER_DEPTH, files_in, has_run, is_named_as_trace
from et_engine.job.job import Job
from et_engine.job.opening import open_job
from et_engine.job.reading import MakeDigest, Reading, read_all
from et_engine.job.sources import Source

_REST = 5
"""A file that was not whole is left alone this many times as long as it took to read."""


class _FileStamp(NamedTuple):
    size: int
    modified_ns: int


class Watcher:
    """Holds the last whole reading of each file, so that a job never has half of one.

    A file is read once it has stayed the same between two looks. Its own ending says whether it is
    whole: a writer may pause for any length of time.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        *,
        strict: bool = False,
        options: ReadingOptions = AS_RECORDED,
        digest: MakeDigest | None = None,
    ) -> None:
        self.unfinished: set[Path] = set()
        """The traces that were not whole when they were last read."""
        self._paths, self._strict, self._options, self._digest = paths, strict, options, digest
        self._whole: dict[Path, list[Source]] = {}
        self._seen: dict[Path, _FileStamp] | None = None
        self._read: dict[Path, _FileStamp] = {}
        self._not_before: dict[Path, float] = {}

    def look(self, progress: Progress = silent) -> bool:
        """Read what is new. Returns whether the whole files are other than before."""
        before, seen = dict(self._whole), dict[Path, _FileStamp]()
        for path in self._paths:
            for files in self._levels(path):
                stamps = _stamps(files)
                seen |= stamps
                self._take({f: s for f, s in stamps.items() if self._is_due(f, s)}, progress)
        self._seen = seen
        self._whole = {file: self._whole[file] for file in self._whole if file in seen}
        self._read = {file: self._read[file] for file in self._read if file in seen}
        self.unfinished &= seen.keys()
        return before.keys() != self._whole.keys() or any(
            self._whole[file] is not sources for file, sources in before.items()
        )

    def job(self) -> Job | None:
        """The job of the whole files; None if there are none."""
        paths = [p for p in self._paths if any(file.is_relative_to(p) for file in self._whole)]
        if not paths:
            return None
        return open_job(paths, strict=self._strict, read=self._held)

    def _held(self, files: Sequence[Path]) -> dict[Path, Reading]:
        return {file: self._whole.get(file, []) for file in files}

    def _levels(self, path: Path) -> Iterator[list[Path]]:
        """The files that opening would look at: level by level, down to the first with a run."""
        if not path.is_dir():
            yield [path] if path.is_file() else []
            return
        for depth in range(FOLDER_DEPTH):
            # Kineto writes under this suffix, and renames the file when it is done.
            files = [file for file in files_in(path, depth) if file.suffix != ".tmp"]
            yield files
            if any(has_run(self._whole.get(file, [])) for file in files):
                break
        yield files_in(path / CAPTURES, 0)

    def _is_due(self, file: Path, stamp: _FileStamp) -> bool:
        is_still = self._seen is None or self._seen.get(file) == stamp
        is_new = self._read.get(file) != stamp
        return is_still and is_new and monotonic() >= self._not_before.get(file, 0)

    def _take(self, due: dict[Path, _FileStamp], progress: Progress) -> None:
        if not due:
            return
        began = monotonic()
        try:
            readings = read_all(list(due), None, progress, self._digest, self._options)
        except FileNotFoundError:  # Renamed meanwhile. The next look has its new name.
            return
        rested = monotonic() + _REST * (monotonic() - began) / len(due)
        self._read |= due
        for file, reading in readings.items():
            self.unfinished.discard(file)
            if isinstance(reading, TraceError):
                is_damage = isinstance(reading, Unreadable) and reading.kind.is_damage
                if is_damage or is_named_as_trace(file):
                    self.unfinished.add(file)
            elif _is_cut(reading):
                self.unfinished.add(file)
                self._not_before[file] = rested
                if location := reading[0].indexed.location:  # Or each try would leave an index.
                    location.unlink(missing_ok=True)
            else:
                self._whole[file] = reading


def _stamps(files: list[Path]) -> dict[Path, _FileStamp]:
    found = {}
    for file in files:
        with suppress(OSError):
            stat = file.stat()
            found[file] = _FileStamp(stat.st_size, stat.st_mtime_ns)
    return found


def _is_cut(sources: list[Source]) -> bool:
    codes = {problem.kind.code for source in sources for problem in source.part.problems}
    return not codes.isdisjoint((CUT_OFF.code, BAD_WRAPPING.code))
