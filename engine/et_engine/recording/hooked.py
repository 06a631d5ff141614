"""A recorder that is entered, stepped and left by hooks."""

from __future__ import annotations

import atexit
import multiprocessing.util
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from .recorder import Recorder
from .sessions import uses_gpu


class HookedRecorder(Recorder):
    """`silence` is a folder to delete once a line has been printed, for `et-tui record` to see."""

    def __init__(self, stop: bool, silence: str | None, **options: Any) -> None:
        super().__init__(**options)
        self._stops_program, self._silence = stop, silence
        self._has_begun = self._is_ending = self._has_saved_at_exit = False
        self._floor = 0  # Annotations that stay open around the whole loop.
        self._lowest = 0  # The least depth since the last step's end was reached.
        self._thread: int | None = None

    def withdraw(self) -> None:
        """Drop what has not been written, without a word."""
        with self._guard():
            if self._is_elsewhere():
                self._give_way()
            self.done = self._output.is_cut_short = True
            self._release()

    def snapshot_failure(self, error: BaseException | None) -> None:
        """The snapshot of a failure replaces that of the recorded steps."""
        if isinstance(error, Exception) and uses_gpu() and not self._has_saved_at_exit:
            self._output.note_rank()
            outcome = self._output.write_snapshot()
            self._output.say(f"{type(error).__name__} was raised. {outcome}")
            self._break_silence()

    def __exit__(self, *error: object) -> None:
        self._has_saved_at_exit |= not self.done
        super().__exit__(*error)

    def _enter(self, at_a_boundary: bool = True) -> None:
        if self._has_begun:
            return
        self._has_begun = True
        with self._guard():
            atexit.register(self.__exit__)
            if multiprocessing.parent_process():  # One that was forked ends without `atexit`.
                multiprocessing.util.Finalize(None, self.__exit__, exitpriority=0)
            self._begin(at_a_boundary)

    def _report(self, why: str) -> None:
        super()._report(why)
        self._break_silence()

    def _break_silence(self) -> None:
        if self._silence:
            with suppress(OSError):
                Path(self._silence).rmdir()

    def _announce(self, work: str) -> None:
        """Tell the command's other processes that this one has begun to record such work."""
        if self._silence:
            with suppress(OSError):
                Path(self._silence).with_name(work).touch()

    def _is_announced(self, work: str) -> bool:
        return self._silence is not None and Path(self._silence).with_name(work).exists()

    def _reached(self) -> None:
        """Put off the end of a step until the annotations that were opened within it have closed.

        The optimizer's hook runs inside at least one. A step that ended there would cut it in two.
        """
        if self._thread is not None:
            self._floor = max(self._floor, self._lowest)  # It got no lower in a whole step.
        if self._is_ending:
            self._missed_step()
        self._thread, self._lowest = threading.get_ident(), self._annotations.depth
        self._is_ending = True
        self._annotated()

    def _missed_step(self) -> None:
        """Two steps now lie under one mark, so what has been recorded of them is no use."""
        with self._guard():
            if not self._is_elsewhere():
                self._stop()
                self._step += 1

    def _annotated(self) -> None:
        if self._thread != threading.get_ident():
            return
        self._lowest = min(self._lowest, self._annotations.depth)
        if self._is_ending and self._annotations.depth <= self._floor:
            self._is_ending = False
            self._step_ended()

    def _step_ended(self) -> None:
        self._enter(at_a_boundary=False)
        self.step()
        self._stop_program_if_done()

    def _stop_program_if_done(self) -> None:
        if self.done and self._stops_program and not self._output.is_cut_short:
            sys.exit(0)
