"""The context manager, which `et-tui record` uses too."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import torch

from . import ranges
from .compiled import never_compile_recorder
from .endings import cause_of
from .other_profilers import OtherProfilers
from .output import RankOutput
from .sessions import KinetoSession, ObserverSession, uses_gpu
from .signals import Termination, in_a_fork
from .snapshots import CudaHistory

_FIRST_STEPS = 2
"""How many of the skipped steps are profiled, in case the program gets no further."""
_OWN_PROFILER = "The program ran a profiler of its own."


class Recorder:
    """Writes `rank-N.kineto.json.gz` and `rank-N.et.json.gz` into `folder`.

    Call `step` at the end of each iteration. After `skip` steps, Kineto times `steps` steps, and
    then the Execution Trace describes as many more: its observer would inflate the times. With
    `together` both cover the same steps. With `steps=None` both cover the whole block.

    `stacks` adds Python frames, `memory` allocations, and `indices` the contents of index tensors.
    On CUDA, `memory` also writes `rank-N.snapshot.json.gz`.
    With `replace=False` an earlier recording of this rank is left alone.

    Whatever goes wrong in recording raises nothing: one line on standard error says what it was.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] = "trace",
        *,
        steps: int | None = 5,
        skip: int = 2,
        together: bool = False,
        stacks: bool = False,
        memory: bool = False,
        indices: bool = False,
        replace: bool = True,
    ) -> None:
        if steps is not None and (steps < 1 or skip < 0):
            raise ValueError("steps must be at least 1, and skip at least 0.")
        self.done = False
        self._is_whole = steps is None
        self._steps, self._skip = steps or 1, 0 if self._is_whole else skip
        self._together = together or self._is_whole
        self._stacks, self._memory, self._indices = stacks, memory, indices
        self._output = RankOutput(Path(folder).absolute(), replace, self._together, self._is_whole)
        self.paths = self._output.paths
        """The traces written so far."""
        self._step = 0
        self._first: KinetoSession | None = None  # The first steps, stopped and not yet written.
        self._kineto: KinetoSession | None = None
        self._et: ObserverSession | None = None
        self._mark: object = None  # The open annotation of this step.
        self._is_displaced = False  # Another thread's profiler has taken Kineto from ours.
        self._is_forking = False
        self._lock = threading.RLock()
        self._hooks = ExitStack()
        self._on_report: Callable[[str, list[Path]], None] = lambda *_: None

    def __enter__(self) -> Recorder:
        never_compile_recorder()
        self._install(Termination())
        with self._guard():
            self._keep_history()
            self._others.find_running()
            self._begin()
        return self

    def __exit__(self, *error: object) -> None:
        with self._guard():
            if self.done:
                self._release()
            elif self._is_elsewhere():
                self._finish_in_a_fork(self._how_it_ended())
            else:
                self._finish(self._how_it_ended())

    def step(self) -> None:
        """An iteration has ended."""
        with self._guard():
            if self.done:
                self._release()
            elif not self._is_whole:
                self._end_step()
                if not self.done:
                    self._begin_step()

    # The schedule.

    def _install(self, termination: Termination) -> None:
        self._termination, termination.save = termination, self._terminated
        self._others = OtherProfilers(self._hooks, self._give_way)
        self._annotations = ranges.OpenAnnotations(self._hooks, self._annotated)
        os.register_at_fork(after_in_child=self._forked)

    def _keep_history(self) -> None:
        if self._memory:
            self._hooks.callback(CudaHistory().stop)

    def _annotated(self) -> None:
        """The program has entered or left an annotation."""

    def _begin(self, at_a_boundary: bool = True) -> None:
        self._output.open()
        self._termination.install()
        if at_a_boundary:
            self._begin_step()

    def _begin_step(self) -> None:
        if self._is_kept_waiting():
            return
        step, is_due = self._step, self._step >= self._skip
        if not self.paths:
            if self._kineto is None and (step == 0 or step >= self._skip - 1):
                self._kineto = KinetoSession(self._stacks, self._memory)
            if self._kineto and not self._kineto.is_running and (step == 0 or is_due):
                self._annotations.end_all()
                self._kineto.start(step)
        if self._et is None and (self.paths or (self._together and is_due)):
            self._annotations.end_all()
            self._et = ObserverSession(self._output.raw("et"), self._indices, step)
        if not self._is_whole and (self._et or (self._kineto and self._kineto.is_running)):
            self._mark = ranges.begin(f"ProfilerStep#{step}")

    def _is_kept_waiting(self) -> bool:
        if self._others.is_any_running and _OWN_PROFILER not in self._output.notes:
            self._output.notes.append(_OWN_PROFILER)
        return self._others.is_any_running

    def _count_step(self) -> None:
        if self._is_elsewhere():
            raise RuntimeError("a step ended in another thread than it began in")
        self._drop_if_displaced()
        self._output.note_rank()
        self._end_mark()
        self._step += 1
        for session in (self._running_kineto, self._et):
            if session:
                session.steps = range(session.steps.start, self._step)

    @property
    def _running_kineto(self) -> KinetoSession | None:
        return self._kineto if self._kineto and self._kineto.is_running else None

    def _end_step(self) -> None:
        self._count_step()
        kineto = self._running_kineto
        if self._et and len(self._et.steps) == self._steps:
            self._finish()
        elif kineto and kineto.steps.start < self._skip:
            if self._step == min(self._skip, _FIRST_STEPS):
                self._stop()
                self._first = kineto
        elif kineto and len(kineto.steps) == self._steps:
            self._stop()
            self._first = None
            self._output.write_kineto(None, kineto)

    def _end_mark(self) -> None:
        mark, self._mark = self._mark, None
        if mark is not None:
            ranges.end(mark)

    def _stop(self, wait_for_device: bool = True) -> None:
        """Stop whatever runs. The caller writes it, if it is wanted."""
        self._drop_if_displaced()
        kineto, et, self._kineto, self._et = self._kineto, self._et, None, None
        with ExitStack() as stops:
            if kineto:
                kineto.join()
                stops.callback(kineto.stop, wait_for_device)
            if et:
                stops.callback(et.stop)
            if kineto or et:
                self._annotations.end_all()
            self._end_mark()

    def _is_elsewhere(self) -> bool:
        """Whether Kineto runs in another thread, which may be using it at this moment."""
        if self._kineto is None or not self._kineto.is_running:
            return False
        thread = self._kineto.thread
        return thread is not threading.current_thread() and thread.is_alive()

    # What may come between.

    @contextmanager
    def _guard(self) -> Iterator[None]:
        """All of the recorder's work runs within this, so that no failure reaches the program."""
        with self._termination.put_off(), self._lock, self._others.ours():
            try:
                yield
            except Exception as error:
                self._fail(error)

    def _fail(self, error: Exception) -> None:
        if not self.done:
            self.done = self._output.is_cut_short = True
            self._report(f"Recording failed, and the program runs on ({cause_of(error)}).")
        with suppress(Exception):
            self._release()

    def _give_way(self) -> None:
        """Keep the timed steps if there are any. Otherwise begin anew when the way is clear."""
        with self._guard():
            if self._is_elsewhere():
                self._is_displaced = True
                if self._et:
                    self._et.stop()
                    self._et = None
            elif self.done:
                self._release()
            elif self._output.scratch is None:
                pass  # No step has begun.
            elif self._is_whole or self.paths or self._has_timed_steps():
                self._output.is_cut_short = True
                self._finish()
            else:
                kineto = self._kineto
                self._stop()
                if kineto and kineto.steps:
                    self._first = kineto

    def _has_timed_steps(self) -> bool:
        steps = self._kineto.steps if self._kineto else range(0)
        return bool(steps) and steps.start >= self._skip

    def _drop_if_displaced(self) -> None:
        if self._is_displaced and self._kineto:
            kineto, self._kineto, self._is_displaced = self._kineto, None, False
            kineto.abandon()
            self._annotations.end_all()
            self._output.notes[:] = [_OWN_PROFILER]

    def _terminated(self, is_fatal: bool) -> None:
        """Stopping Kineto amid an op is unsafe, so a copy of the process does it where it can.

        A copy cannot reach the GPU's records.
        """
        with self._guard():
            if self.done or self._output.scratch is None:
                return
            self._output.is_cut_short = True
            why = f"SIGTERM came in step {self._step}." if not self._is_whole else "SIGTERM came."
            if uses_gpu() and (is_fatal or not self._is_elsewhere()):
                self._finish(why, wait_for_device=False)
            else:
                self._finish_in_a_fork(why)

    def _finish_in_a_fork(self, why: str) -> None:
        def finish() -> None:
            if self._et:
                self._et.resume()
            try:
                self._finish(why, wait_for_device=False)
            except Exception as error:
                self._fail(error)

        if self._et:  # The two processes share its file.
            self._et.pause()
        self._is_forking = True
        try:
            has_finished = in_a_fork(finish)
        finally:
            self._is_forking = False
        self.done = True
        self._output.find_paths()
        self._output.remove_scratch()
        if not has_finished:
            self._report(f"{why} Saving what had been recorded failed.")

    def _forked(self) -> None:
        """A child, such as a data loader's worker, neither records nor writes our files."""
        if self._is_forking:
            return
        self._lock = threading.RLock()
        self._termination.remove()
        if self._output.scratch is None:
            return  # No step has begun, so the child may be the one that trains.
        if self._kineto and self._kineto.is_running:
            torch.autograd.profiler._is_profiler_enabled = False
            if self._kineto.thread is threading.current_thread():
                self._annotations.end_all()
                self._kineto.abandon()
                if self._stacks:
                    sys.setprofile(None)
        if self._et:
            self._et.abandon()
        self.done, self._kineto, self._et, self._output.scratch = True, None, None, None

    # The end.

    def _how_it_ended(self) -> str:
        if self._is_whole:
            return ""
        planned = self._skip + self._steps * (1 if self._together else 2)
        if self._output.notes:
            return f"The program ended after {self._step} steps."
        return f"The program ended after {self._step} of {planned} steps."

    def _finish(self, why: str = "", wait_for_device: bool = True) -> None:
        self._drop_if_displaced()
        self._output.note_rank()
        if self._others.is_any_running:
            self._output.notes[:] = [_OWN_PROFILER]
        kineto = self._running_kineto
        et, is_mid_step = self._et, self._mark is not None
        self._stop(wait_for_device)
        is_launcher = (
            not self._output.write_kineto(self._first, kineto) if kineto or self._first else False
        )
        if et and self.paths and (et.steps or self._together):
            self._output.write_et(et, is_mid_step)
        if self._memory and uses_gpu() and not is_launcher:
            self._output.postscript = self._output.write_snapshot()
        self.done = True
        if not is_launcher:
            self._report(why)
        self._release()

    def _release(self) -> None:
        """Leave the process as we found it, as soon as this is the thread that can."""
        self._output.remove_scratch()
        if not self._is_elsewhere():
            self._first = None
            with self._hooks:
                self._termination.remove()
                self._stop(wait_for_device=False)

    def _report(self, why: str) -> None:
        self._on_report(self._output.report(why), self.paths)
