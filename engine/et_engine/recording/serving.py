"""The schedules of a program that runs a model without training it."""

from __future__ import annotations

import os
import threading
from collections import Counter
from typing import Any

from . import ranges
from .hooked import HookedRecorder
from .sessions import KinetoSession, ObserverSession

_DESCRIBED_STEPS = 8
"""The prefill and the first tokens. Later ones differ from these only in a length."""


class Pace:
    """Of the modules that a program calls, the one called most often is its model."""

    def __init__(self) -> None:
        self._calls: Counter[int] = Counter()
        self._model = 0

    def count(self, callee: object) -> int:
        """Which call of the model this is, from 1; or 0 for a call of something else."""
        self._calls[id(callee)] += 1
        if self._calls[id(callee)] > self._calls[self._model]:
            self._model = id(callee)
        return self._calls[self._model] if self._model == id(callee) else 0


class ServingRecorder(HookedRecorder):
    """It uses the hooks of `host`, and withdraws if the program turns to other work."""

    def __init__(self, host: HookedRecorder, **options: Any) -> None:
        super().__init__(host._stops_program, host._silence, **options)
        self._termination, self._others = host._termination, host._others
        self._annotations = host._annotations
        self._pace = Pace()
        self._remark = self._hint = ""
        self._announce("inference")
        os.register_at_fork(after_in_child=self._forked)

    @property
    def is_recording(self) -> bool:
        """Whether it wants to hear of the next pass."""
        return not self.done

    def spare_program(self) -> None:
        if self._stops_program:
            self._stops_program = False
            self._hint = "It may go on to train, so --stop ends it only with --step-on inference."

    def _report(self, why: str) -> None:
        super()._report(" ".join([why, self._remark, self._hint]))

    def pass_began(self, callee: object) -> None:
        raise NotImplementedError

    def pass_ended(self, has_returned: bool) -> None:
        raise NotImplementedError

    def _is_wanted(self) -> bool:
        """The folder belongs to training, even in another process."""
        if not self.done and self._is_announced("training"):
            self.withdraw()
        return not self.done

    def _finish(self, why: str = "", wait_for_device: bool = True) -> None:
        if self._is_wanted():
            super()._finish(why, wait_for_device)


class LoopRecorder(ServingRecorder):
    """A step ends with each call of the model."""

    _is_model = False

    def pass_began(self, callee: object) -> None:
        self._is_model = self._pace.count(callee) > 0
        if self._is_wanted():
            self._enter()
            if self._is_ending and self._step == 0:  # An annotation is open around the whole loop.
                self._is_ending = False
                self._step_ended()

    def pass_ended(self, has_returned: bool) -> None:
        if has_returned and self._is_model and self._is_wanted():
            self._reached()


class GenerateRecorder(ServingRecorder):
    """`skip` and `steps` count calls of `generate`, and a step is one forward pass within one.

    A step runs until the next pass begins, so it holds the choice of its token. The first also
    holds all that comes before, such as an encoder. At most `tokens` steps are timed.
    """

    def __init__(self, host: HookedRecorder, tokens: int, **options: Any) -> None:
        super().__init__(host, **options)
        self._tokens = tokens
        self._call = 0
        self._first_call = 0  # Of those that Kineto has.
        self._first_step = 0  # Of this call.
        self._mark_depth = 0
        self._has_passed = False  # Whether this step has had its pass.

    @property
    def is_recording(self) -> bool:
        return not self.done and bool(self._kineto or self._et)

    def call_began(self) -> bool:
        """Whether it will be recorded."""
        if not self._is_wanted() or self._is_elsewhere():
            return False
        self._enter(at_a_boundary=False)
        with self._guard():
            self._drop_if_displaced()
            if self.done or self._is_kept_waiting():
                return False
            self._start_sessions()
            self._pace, self._first_step = Pace(), self._step
            self._thread, self._floor = threading.get_ident(), self._annotations.depth
            self._open_step()
        return self.is_recording

    def call_ended(self, has_returned: bool) -> None:
        with self._guard():
            if self.is_recording and self._thread == threading.get_ident():
                self._close_call(has_returned)
            self._thread = None
            self._call += 1
        if has_returned and threading.current_thread() is threading.main_thread():
            self._stop_program_if_done()

    def pass_began(self, callee: object) -> None:
        with self._guard():
            count = self._pace.count(callee)
            if count > 1 and self._has_passed:
                self._close_step()
            if self._mark is None and self._kineto and len(self._kineto.steps) >= self._tokens:
                self._remark += f" It is cut at {self._tokens} steps; --tokens sets that."
                self._end_session()
            self._open_step()
            self._has_passed |= count > 0

    def pass_ended(self, has_returned: bool) -> None:
        """A step that began inside one of the program's annotations has to end inside it."""
        if has_returned and self._has_passed and self._annotations.depth > self._floor:
            if self._mark_depth > self._floor:
                with self._guard():
                    self._close_step()
            else:
                self._is_ending = True

    def _annotated(self) -> None:
        """And one that began outside ends as that annotation closes."""
        is_ours = self._is_ending and self._thread == threading.get_ident()
        if is_ours and self._annotations.depth <= self._floor:
            with self._guard():
                self._close_step()

    def _start_sessions(self) -> None:
        is_due = self._call >= self._skip
        if not self.paths and self._kineto is None and (is_due or self._call == 0):
            self._kineto, self._first_call = KinetoSession(self._stacks, self._memory), self._call
            self._annotations.end_all()
            self._kineto.start(self._step)
        if self._et is None and (self.paths or (self._together and is_due)):
            self._annotations.end_all()
            self._et = ObserverSession(self._output.raw("et"), self._indices, self._step)

    def _open_step(self) -> None:
        if self._mark is None and self.is_recording:
            self._mark = ranges.begin(f"ProfilerStep#{self._step}")
            self._mark_depth, self._has_passed = self._annotations.depth, False

    def _close_step(self) -> None:
        self._is_ending = False
        if self._mark is None or self.done:
            return
        self._count_step()
        if self._kineto:
            first, last = self._first_call, self._call
            calls = f"call {first}" if first == last else f"calls {first} to {last}"
            self._remark = f"A step is a forward pass of generate(), timed in {calls}."
        elif self._et and len(self._et.steps) >= _DESCRIBED_STEPS:
            self._finish()

    def _close_call(self, has_returned: bool) -> None:
        if not has_returned and (self._has_passed or self._step):
            self._output.is_cut_short = True
            self._finish(f"generate() failed in step {self._step}.")
            return
        if not has_returned:
            self._stop()
            return
        self._close_step()
        if self._kineto and self._has_room_for_another(self._kineto):
            return
        self._end_session()

    def _has_room_for_another(self, kineto: KinetoSession) -> bool:
        """Kineto stays with its thread, and only the main one is sure to come back."""
        return (
            self._first_call >= self._skip
            and self._call + 1 - self._first_call < self._steps
            and len(kineto.steps) + self._step - self._first_step <= self._tokens
            and threading.current_thread() is threading.main_thread()
        )

    def _end_session(self) -> None:
        kineto = self._kineto
        if self._et:
            self._finish()
        elif kineto and self._is_wanted():
            self._stop()
            self._first = kineto if self._first_call < self._skip else None
            if self._first is None:
                self._output.write_kineto(None, kineto)

    def _has_timed_steps(self) -> bool:
        return bool(self._kineto and self._kineto.steps) and self._first_call >= self._skip

    def _how_it_ended(self) -> str:
        return ""
