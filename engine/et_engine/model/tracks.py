"""A rank's threads, streams and steps."""

from enum import StrEnum

import msgspec

UNKNOWN_PID = "CPU functions"
"""What a build of torch without Kineto writes for every process."""
OVERHEAD_PID = "-1"
"""That of the profiler's own track, which is laid out as a stream and is on no device."""


class Track(msgspec.Struct, array_like=True):
    """A thread or a stream."""

    pid: str
    tid: str
    name: str
    is_stream: bool
    id: int
    process: int
    root: int | None
    """The ET's own id of the thread's root node."""
    events: int
    busy_ns: int | None


class StepsBy(StrEnum):
    """What a trace's steps were found by."""

    PROFILER = "ProfilerStep"
    SERVER = "server"
    OPTIMIZER = "optimizer"
    ANNOTATION = "annotation"
    MODULE = "module"
    TOKENS = "tokens"
    KERNELS = "kernels"
    GLOB = "glob"


FOUND_BY = {
    StepsBy.SERVER: "by the server's own marks",
    StepsBy.OPTIMIZER: "by the optimizer's steps",
    StepsBy.ANNOTATION: "by an annotation that repeats",
    StepsBy.MODULE: "by a module call that repeats",
    StepsBy.TOKENS: "by the passes that each choose a token",
    StepsBy.KERNELS: "by a run of kernels that repeats",
    StepsBy.GLOB: "by --steps-by",
    StepsBy.PROFILER: "by ProfilerStep",
}
"""Each rule, in words that follow "found"."""


class Step(msgspec.Struct, array_like=True):
    """One pass of the program's loop. docs/steps.md says how they are found and measured."""

    step: int
    id: int | None
    """Its node. None if no one node covers it, as between optimizer steps."""
    start_ns: int | None
    dur_ns: int | None
    """Its time on the host."""
    period_start_ns: int | None = None
    """The later of its own start and the end of the step before."""
    period_ns: int | None = None
    """What it costs: from then until it and all the device work that it launched have ended."""
    is_finished: bool = True
    """False for a last step that is empty or partial, which belongs in no mean."""
    found_by: StepsBy = StepsBy.PROFILER
