"""Time a program: the whole sequence in one pass, and each op in its place in another.

An op looped alone would find its data in the cache, which it did not in the recording.
"""

from __future__ import annotations

import statistics
from time import perf_counter_ns
from typing import Any

import torch

from et_engine.replay.worker import collectives
from et_engine.replay.worker.program import Program


class HostClock:
    """Times work that is done when its call returns."""

    def whole(self, program: Program) -> int:
        self.prepare(program)
        start = perf_counter_ns()
        program.run()
        return perf_counter_ns() - start

    def each(self, program: Program) -> tuple[int, list[int]]:
        """The host's time for the pass, and the time of each step."""
        self.prepare(program)
        slots, marks, began = program.inputs.slots, [], perf_counter_ns()
        for step in program.steps:
            args, keywords = step.arguments(slots)
            if step.blocks:
                start = self.start_together(keywords["group"], program.inputs.device)
            else:
                start = self.start()
            result = step.callee(*args, **keywords)
            if step.blocks:
                collectives.wait(result)
            marks.append((start, self.stop()))
            step.store(result, slots)
            del args, keywords, result
        program.finish()
        return perf_counter_ns() - began, self.elapsed(marks)

    def prepare(self, program: Program) -> None:
        program.inputs.restore()
        collectives.meet()

    def start(self) -> Any:
        return perf_counter_ns()

    def start_together(self, group: Any, device: torch.device) -> Any:
        """Start once all ranks are here, or a collective's time would be the wait for the last."""
        collectives.meet(group, device)
        return self.stop()

    def stop(self) -> Any:
        return perf_counter_ns()

    def elapsed(self, marks: list[tuple[Any, Any]]) -> list[int]:
        return [stop - start for start, stop in marks]


class CudaClock(HostClock):
    """Times work on a GPU with events, and waits for the device once a pass.

    Events around a short kernel would mostly time its launch. So while single ops are timed, the
    stream is held back by a spinning kernel, and each op is already queued when its turn comes.
    """

    _HOLD_CYCLES = 6_000_000  # 3 ms at 2 GHz.
    _RENEW_NS = 1_000_000

    def __init__(self) -> None:
        self._held_at = 0
        self._held: Any = None
        self._overhead = 0
        empty = self.elapsed([(self.start(), self.stop()) for _ in range(25)])
        self._overhead = int(statistics.median(empty))

    def whole(self, program: Program) -> int:
        self.prepare(program)
        start = self.stop()
        program.run()
        return self.elapsed([(start, self.stop())])[0]

    def prepare(self, program: Program) -> None:
        program.inputs.restore()
        torch.cuda.synchronize()
        collectives.meet()

    def start(self) -> Any:
        self._hold()
        return self.stop()

    def start_together(self, group: Any, device: torch.device) -> Any:
        """Each rank spins by its own clock, so the streams meet after that, on the device."""
        self._hold()
        return super().start_together(group, device)

    def _hold(self) -> None:
        if perf_counter_ns() - self._held_at > self._RENEW_NS or self._held.query():
            torch.cuda._sleep(self._HOLD_CYCLES)
            self._held, self._held_at = self.stop(), perf_counter_ns()

    def stop(self) -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def elapsed(self, marks: list[tuple[Any, Any]]) -> list[int]:
        torch.cuda.synchronize()
        spans = (round(start.elapsed_time(stop) * 1e6) for start, stop in marks)
        return [max(span - self._overhead, 0) for span in spans]
