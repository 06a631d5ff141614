"""The `nodes` table: what a row can be, and what each column holds."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from et_engine.arrays.blocks import gather
from et_engine.arrays.types import Ints, Mask


class Kind(IntEnum):
    """What a node is. Frames show the name in lower case."""

    PROCESS = 0  # a host process or a device
    THREAD = 1
    STREAM = 2  # its children are only the device events whose launch was not recorded
    STEP = 3
    ANNOTATION = 4
    PYTHON = 5
    MODULE = 6
    OP = 7
    LAUNCH = 8  # any runtime or driver call that is not a sync
    SYNC = 9  # a runtime or driver call that waits for the device
    OTHER = 10  # a host span of a category that we do not know
    KERNEL = 11
    COMM = 12
    MEMCPY = 13
    MEMSET = 14
    ACCEL = 15  # work on an MTIA device
    RANGE = 16  # a CUPTI counter range, standing in for a kernel
    WAIT = 17  # a wait drawn on the device (`cuda_sync`): not work
    MARKER = 18  # the device's copy of an annotation: not work
    OVERHEAD = 19  # a stall that the profiler reports, on a track of its own: not work

    @property
    def label(self) -> str:
        return self.name.lower()


class Fit(IntEnum):
    """How the inputs of an event compare with those of its counterpart in an ET."""

    OTHER = 0  # other shapes or types
    SAME_TENSORS = 1  # only scalars differ, such as an optimizer's step size
    SAME = 2


ROOTS = frozenset({Kind.PROCESS, Kind.THREAD, Kind.STREAM})
FRAMES = frozenset({Kind.PYTHON, Kind.MODULE})
ANNOTATIONS = frozenset({Kind.STEP, Kind.ANNOTATION})
CALLS = frozenset({Kind.LAUNCH, Kind.SYNC})
HOST = FRAMES | ANNOTATIONS | CALLS | {Kind.OP, Kind.OTHER}
GPU_WORK = frozenset({Kind.KERNEL, Kind.COMM, Kind.MEMCPY, Kind.MEMSET})
DEVICE_WORK = GPU_WORK | {Kind.ACCEL, Kind.RANGE}
DEVICE = DEVICE_WORK | {Kind.WAIT, Kind.MARKER, Kind.OVERHEAD}


def among(kinds: Ints, wanted: Iterable[Kind]) -> Mask:
    """Which of these `kind` codes are one of `wanted`."""
    codes = sorted(map(int, wanted))
    if codes and codes[-1] - codes[0] == len(codes) - 1:  # A run: comparing beats looking up.
        return (kinds >= codes[0]) & (kinds <= codes[-1])
    table = np.zeros(len(Kind), np.bool_)
    table[codes] = True
    return gather(table, kinds)


@dataclass(frozen=True)
class Columns:
    """The `nodes` table as read-only arrays, indexed by id and mapped from the cache.

    Ids are in pre-order: processes, then their threads and streams, then events by start. The
    subtree of `i` is `i : i + size[i]`. Times are nanoseconds on the file's own clock, and are
    meaningless (0) unless `Trace.has_times`.
    """

    parent: Ints  # NONE for a process
    size: Ints  # nodes in the subtree, itself included
    depth: Ints  # 0 for a process
    track: Ints  # row of `Trace.tracks`; a kernel's is its stream. NONE for a process
    kind: Ints  # a `Kind`
    name: Ints  # index into `Trace.names`
    category: Ints  # index into `Trace.categories`: the file's own word, such as "cpu_op"
    start: Ints
    dur: Ints
    self_time: Ints  # `dur` less the host children; a device event's is its `dur`
    device: Ints  # GPU work launched by this call or op, not through a child op; or its own `dur`
    device_total: Ints  # all device work in the subtree
    correlation: Ints  # NONE if absent. Already resolved: a device event's parent is its call
    source_id: Ints  # the ET's own node id, or NONE
    step: Ints  # the step that it started in, or that its call did; or NONE
    event: Ints  # position of its Kineto event in the stored text, or NONE
    et_event: Ints  # position of the ET node whose arguments are its own, or NONE
    et_match: Ints  # in a linked pair, that of its counterpart, whatever its arguments; or NONE
    et_fit: Ints  # the `Fit` of that counterpart, or NONE
