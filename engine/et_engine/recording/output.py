"""What one rank leaves behind: its files, and a line that says what they hold."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path

import torch.distributed as dist

from . import files
from .endings import cause_of, say
from .sessions import KinetoSession, ObserverSession, uses_gpu
from .snapshots import take_snapshot

_own_snapshots: set[Path] = set()
"""Those that this process has written, and so may replace."""


class RankOutput:
    def __init__(self, folder: Path, replace: bool, together: bool, is_whole: bool) -> None:
        self.paths: list[Path] = []
        self.notes: list[str] = []
        self.postscript = ""
        self.is_cut_short = False
        """By something other than the program's end."""
        self.scratch: Path | None = None
        """Where torch writes. None until a step has begun."""
        self._folder, self._replace = folder, replace
        self._together, self._is_whole = together, is_whole
        self._rank = 0
        self._timed = self._described = range(0)  # The whole steps in the files.

    def open(self) -> None:
        """Fails at once if the folder cannot be written."""
        self.note_rank()
        self._folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=self._folder).close()
        self.scratch = Path(tempfile.mkdtemp(prefix="et-tui-recording-"))

    def allow_replacing(self) -> None:
        self._replace = True

    def find_paths(self) -> None:
        """Learn what a fork of this process has written."""
        self.paths[:] = filter(Path.exists, map(self._path, (files.KINETO, files.ET)))

    def note_rank(self) -> None:
        """Asked often, since the process group may come late and be gone before the end."""
        if dist.is_available() and dist.is_initialized():
            self._rank = dist.get_rank()
        elif not self._rank and os.environ.get("RANK", "").isdecimal():
            self._rank = int(os.environ["RANK"])

    def remove_scratch(self) -> None:
        if self.scratch:
            shutil.rmtree(self.scratch, ignore_errors=True)

    def write_kineto(self, first: KinetoSession | None, last: KinetoSession | None) -> bool:
        """`first` is wanted only if `last` has no whole step.

        False if the trace is not worth the file that it would replace.
        """
        sessions = [last] if last and last.steps else [*filter(None, (first, last))]
        texts = [session.export(self.raw("kineto")) for session in sessions]
        text = files.join_kineto(*texts) if len(texts) > 1 else texts[0]
        timed = sessions[0].steps
        for session in sessions if timed else ():
            text = files.unmark_step(text, session.steps.stop)
        target = self._path(files.KINETO)
        if self._is_whole and target.exists() and b'"cpu_op"' not in text:
            return False  # A launcher such as torchrun passes for rank 0, and ends last.
        if uses_gpu() and b'"kernel"' not in text:
            self.notes.append("Kineto saw no kernel; KINETO_LOG_LEVEL=2 may show why.")
        files.publish(text, target, self._replace)
        self.paths.append(target)
        self._timed = timed
        for kind in (files.ET, files.RESOURCES) if self._replace else ():
            files.remove(self._path(kind))  # An earlier recording's would not link.
        return True

    def write_et(self, et: ObserverSession, is_mid_step: bool) -> None:
        text = et.export()
        if is_mid_step and not self._together:
            text = files.drop_last_step(text)  # It would match no step that was timed.
        elif is_mid_step and self._timed:
            text = files.unmark_step(text, et.steps.stop)
        if et.resources:
            files.publish_folder(et.resources, self._path(files.RESOURCES), self._replace)
        files.publish(text, self._path(files.ET), self._replace)
        self.paths.append(self._path(files.ET))
        self._described = et.steps

    def write_snapshot(self) -> str:
        """Returns a sentence on what became of it. The traces do not depend on it."""
        target = self._path(files.SNAPSHOT)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            files.publish(take_snapshot(), target, self._replace or target in _own_snapshots)
            _own_snapshots.add(target)
        except Exception as error:
            return f"The memory snapshot could not be saved ({cause_of(error)})."
        return f"The memory snapshot is {target}."

    def report(self, why: str) -> str:
        line = " ".join(f"rank {self._rank}: {' '.join([*self.notes, why])}".split())
        line = f"{line} {self._outcome()} {self.postscript}".rstrip()
        say(line)
        return line

    def say(self, text: str) -> None:
        say(f"rank {self._rank}: {text}")

    def _outcome(self) -> str:
        if not self.paths:
            return "Nothing was recorded."
        wrote = f"Wrote {' and '.join(map(str, self.paths))}."
        timed = _spell(self._timed) if self._timed else f"the start of step {self._timed.start}"
        if self._is_whole:
            timed = "the run until then" if self.is_cut_short else "the whole run"
        if len(self.paths) == 1:
            return f"{wrote} It times {timed}. There is no Execution Trace."
        if self._together:
            return f"{wrote} Both cover {timed}, so the ET's observer has inflated the times."
        return (
            f"{wrote} The times are from {timed}, without the ET's observer; "
            f"the ET describes {_spell(self._described)}."
        )

    def raw(self, kind: str) -> Path:
        assert self.scratch is not None
        return self.scratch / f"{kind}.json"

    def _path(self, kind: str) -> Path:
        return files.path_of(self._folder, self._rank, kind)


def _spell(steps: range) -> str:
    return f"step {steps[0]}" if len(steps) == 1 else f"steps {steps[0]} to {steps[-1]}"
