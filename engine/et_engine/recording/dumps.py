"""The dumps and stacks of one job, in a folder that other jobs may use too."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import files

BUFFER_SIZES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_SHARED_BY_RANKS = ("MASTER_PORT", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID")


def name_of_job(has_ranks: bool) -> str:
    """The same in all its ranks, on any machine."""
    if not has_ranks:
        return f"pid={os.getpid()}"
    names = (name for name in _SHARED_BY_RANKS if name in os.environ)
    return " ".join(f"{name}={os.environ[name]}" for name in names) or "unnamed"


class DumpFolder:
    """The first line of a stacks file names the job. Another job's goes only with `replace`."""

    def __init__(self, path: Path, job: str, replace: bool) -> None:
        self.path, self.job, self._replace = path, job, replace
        self._title = os.fsencode(f"Job {job}\n")

    @property
    def advice(self) -> str:
        return f"Left its dump and stacks for: et-tui hang {shlex.quote(str(self.path))}"

    def stacks_of(self, rank: int) -> Path:
        return files.path_of(self.path, rank, files.STACKS)

    def mark(self, rank: int) -> None:
        """An empty stacks file stands for a rank, and is all that stays of one that is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        self.stacks_of(rank).open("ab").close()

    def unmark(self, rank: int) -> None:
        if not files.has_text(self.stacks_of(rank)):
            self.stacks_of(rank).unlink(missing_ok=True)

    def is_ours(self, dump: Path) -> bool:
        stacks = dump.with_name(dump.name.replace(files.FLIGHT, files.STACKS))
        with suppress(OSError), stacks.open("rb") as file:
            return file.read(len(self._title)) == self._title
        return False

    def write(self, rank: int, stacks: bytes, take_dump: Callable[[], bytes]) -> None:
        """The stacks come first, since a device that is stuck may hold up the dump."""
        dump, target = files.path_of(self.path, rank, files.FLIGHT), self.stacks_of(rank)
        replace = self._replace or self.is_ours(dump)
        self.path.mkdir(parents=True, exist_ok=True)
        files.publish(self._title + stacks, target, replace or not files.has_text(target))
        if _is_recorder_on() and (text := take_dump()):
            files.publish(text, dump, replace)


def _is_recorder_on() -> bool:
    """With no buffer, a dump would look like that of a rank which made no call."""
    return next((os.environ[name] for name in BUFFER_SIZES if name in os.environ), "") != "0"
