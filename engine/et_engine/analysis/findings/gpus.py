"""When each GPU of a process is at work. What one does hides nothing on another."""

from functools import cached_property

import numpy as np

from et_engine.analysis.gpu.work import COMPUTE, DeviceWork
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import Ints
from et_engine.model.schema import Kind


class Gpus:
    """Each dictionary is by the id of a device's process, and holds only time within `judged`."""

    def __init__(self, work: DeviceWork, judged: Coverage) -> None:
        self._judged, self._trace = judged, work.trace
        self._device_of_track = work.trace.tracks["process"].to_numpy()
        device = self.device_of(work.ids)
        self.work = {int(each): work[device == each] for each in np.unique(device)}

    def device_of(self, ids: Ints) -> Ints:
        device: Ints = self._device_of_track[self._trace.col.track[ids]]
        return device

    @cached_property
    def busy(self) -> dict[int, Coverage]:
        return {device: self._covered(work) for device, work in self.work.items()}

    @cached_property
    def computing(self) -> dict[int, Coverage]:
        return {device: self._covered(work.of_kinds(COMPUTE)) for device, work in self.work.items()}

    @cached_property
    def any_busy(self) -> Coverage:
        found = Coverage(self._judged.starts[:0], self._judged.ends[:0])
        for busy in self.busy.values():
            found |= busy
        return found

    @property
    def overlap(self) -> float:
        """The share of all communication that compute on its own GPU hides."""
        comm = {gpu: self._covered(work.of_kinds({Kind.COMM})) for gpu, work in self.work.items()}
        hidden = sum((own & self.computing[gpu]).length for gpu, own in comm.items())
        return hidden / max(1, sum(own.length for own in comm.values()))

    def beside(self, ids: Ints, times: dict[int, Coverage], start: Ints, end: Ints) -> Ints:
        """For each device event, how much of its stretch `times` covers on its own GPU."""
        device, found = self.device_of(ids), np.zeros(len(ids), np.int64)
        for each, coverage in times.items():
            own = device == each
            found[own] = coverage.during(start[own], end[own])
        return found

    def _covered(self, work: DeviceWork) -> Coverage:
        judged = self._judged
        if len(judged.starts) != 1:
            return work.coverage() & judged
        window = judged.starts[0], judged.ends[0]  # Clipping is much quicker.
        return Coverage(work.start.clip(*window), work.end.clip(*window))
