"""A tree in pre-order, as a format hands it to the finisher."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

import msgspec

from et_engine.arrays.types import Ints
from et_engine.base.reading_options import AS_RECORDED, ReadingOptions
from et_engine.model.categories import ANNOTATION_CATEGORY, KERNEL_CATEGORY, OP_CATEGORY
from et_engine.model.schema import Kind
from et_engine.store.index import Part


class Put(msgspec.Struct, frozen=True):
    """Stores a finished column under its name, in the index that is built with `options`."""

    store: Callable[[str, Ints], None]
    options: ReadingOptions
    used_globs: set[str] = msgspec.field(default_factory=set)
    """Those of `options.comm` that have fitted a device event."""

    def __call__(self, key: str, values: Ints) -> None:
        self.store(key, values)


CATEGORY_OF = {
    Kind.ANNOTATION: ANNOTATION_CATEGORY,
    Kind.KERNEL: KERNEL_CATEGORY,
    Kind.COMM: KERNEL_CATEGORY,
    Kind.OP: OP_CATEGORY,
    Kind.MEMCPY: "gpu_memcpy",
    Kind.MEMSET: "gpu_memset",
    Kind.ACCEL: "mtia_ccp_events",
    Kind.RANGE: "cuda_profiler_range",
}
"""For the formats whose files have no categories."""


class StepRule(Enum):
    """What puts a host node in a step. A device event is in the step of what launched it."""

    START = auto()
    """It starts during the step, on any thread."""
    START_OR_ANCESTOR = auto()
    """That, or the file puts it under the step."""
    SOURCE_ID = auto()
    """Its id lies among those under the step, since ids rise with time on all threads alike."""


class TrackLabel(NamedTuple):
    pid: str
    tid: str
    name: str


class Times(msgspec.Struct):
    """Nanoseconds for each node. Those of roots are ignored."""

    start: Ints
    dur: Ints
    self_time: Ints


class ArrangedTree(msgspec.Struct):
    """The columns are as `Columns` describes them, but a step is still an annotation."""

    parent: Ints
    size: Ints
    track: Ints
    kind: Ints
    name: Ints
    category: Ints
    names: list[str]
    categories: list[str]
    tracks: list[TrackLabel]
    """One for each thread or stream, in the order of their roots."""
    times: Times | None
    step_rule: StepRule = StepRule.START
    source_id: Ints | None = None
    entries: int | None = None
    """Nodes in the file, if it numbers them."""
    options: ReadingOptions = AS_RECORDED


class BuiltPart(NamedTuple):
    """A table whose columns have been stored."""

    part: Part
    names: list[str]
