"""Run a program on a model of a host and a GPU, which knows what held up each moment."""

from dataclasses import dataclass

from hypothesis import strategies as st

from tests.build import PID
from tests.engine.analysis.critical_path import events

CALL, LATENCY, WAKE, HAND_OVER = 4, 2, 3, 5
STREAMS = (7, 8, 9)
_AUTOGRAD = PID + 1


@dataclass(frozen=True)
class Moment:
    time: int
    kind: str = ""
    """Of the segment that leads here."""
    name: str = ""
    cause: "Moment | None" = None

    def then(self, length, kind, name):
        return Moment(self.time + length, kind, name, self)

    def path_from(self, start):
        path, at = [], self
        while at.time > start:
            if at.time > at.cause.time:
                path.append((at.kind, at.name, max(at.cause.time, start), at.time))
            at = at.cause
        return path[::-1]


def latest(*moments):
    """The first of those that tie."""
    return max(moments, key=lambda moment: moment.time)


class Run:
    """`lengths` maps the name of an op or a kernel to a function of its usual length.

    A launch is held while its stream has `capacity` events that have not ended.
    """

    def __init__(self, program, lengths=None, capacity=10**6):
        self._capacity, self._ends = capacity, {stream: [] for stream in STREAMS}
        self.events, self.names = [], []
        self.steps = []  # The start of each one's period, and the moment that ends it.
        self._lengths = lengths or {}
        self._now, self._tid, self._calls = Moment(0), PID, 0
        self._tails = dict.fromkeys(STREAMS, self._now)
        self._awaited = {stream: [] for stream in STREAMS}
        self._marks = [None]
        for number, instructions in enumerate(program):
            start, self._launched, self._step = self._now.time, [], f"ProfilerStep#{number}"
            self._follow([("work", 2), *instructions, ("work", 2)])
            self.events.append(events.step(number, start, self._now.time))
            before = self.steps[-1][1] if self.steps else Moment(0)
            self.steps.append((max(start, before.time), latest(self._now, *self._launched, before)))
        self.end = latest(self._now, *self._tails.values())

    def _follow(self, instructions):
        for action, *arguments in instructions:
            getattr(self, action)(*arguments)

    def _named(self, prefix, length):
        self.names.append(name := f"{prefix}{len(self.names)}")
        return name, self._lengths.get(name, int)(length)

    def _call(self, name, length=CALL, after=()):
        start, self._calls = self._now.time, self._calls + 1
        self._now = latest(self._now, *after).then(length, "cpu", name)
        self.events.append(events.call(name, start, self._now.time, self._calls, tid=self._tid))
        return start, self._now.time, self._calls

    def work(self, length):
        prefix = "op" if self._tid == PID else "autograd::engine::op"
        name, length = self._named(prefix, length)
        start, self._now = self._now.time, self._now.then(length, "cpu", name)
        self.events.append(events.op(name, start, self._now.time, tid=self._tid))

    def launch(self, stream, lengths):
        room = self._ends[stream][-self._capacity :][:1]
        after = room if len(self._ends[stream]) >= self._capacity else ()
        self._call("cudaLaunchKernel" if len(lengths) == 1 else "cudaGraphLaunch", after=after)
        for length in lengths:
            name, length = self._named("nccl" if stream == STREAMS[-1] else "kernel", length)
            cause = latest(self._now, self._tails[stream], *self._awaited[stream])
            start = cause.then(
                LATENCY, "launch_delay" if cause is self._now else "kernel_gap", name
            )
            end = start.then(length, "gpu_comm" if stream == STREAMS[-1] else "gpu_compute", name)
            self._tails[stream], self._awaited[stream] = end, []
            self._launched.append(end)
            self._ends[stream].append(end)
            self.events.append(
                events.kernel(name, start.time, end.time, self._calls, stream=stream)
            )

    def sync_device(self):
        span = self._call("cudaDeviceSynchronize", WAKE, self._tails.values())
        self.events.append(events.record("Context Sync", *span))

    def sync_stream(self, stream):
        span = self._call("cudaStreamSynchronize", WAKE, [self._tails[stream]])
        self.events.append(events.record("Stream Sync", *span, stream=stream))

    def mark(self, stream):
        self._call("cudaEventRecord")
        self._marks.append(((stream, self._calls), self._tails[stream]))

    def sync_event(self):
        recorded, work = self._marks[-1]
        span = self._call("cudaEventSynchronize", WAKE, [work])
        self.events.append(events.record("Event Sync", *span, recorded=recorded))

    def wait_event(self, stream):
        recorded, work = self._marks[-1]
        span = self._call("cudaStreamWaitEvent")
        self._awaited[stream].append(work)
        self.events.append(
            events.record("Stream Wait Event", *span, stream=stream, recorded=recorded)
        )

    def backward(self, instructions):
        self._now, self._tid = self._now.then(HAND_OVER, "untraced", "(no event)"), _AUTOGRAD
        self._follow([("work", 2), *instructions])
        self._now, self._tid = self._now.then(HAND_OVER, "untraced", self._step), PID
        self.work(2)


_LENGTH, _STREAM = st.integers(1, 40).map(lambda half: 2 * half), st.sampled_from(STREAMS)
_LAUNCH = st.tuples(st.just("launch"), _STREAM, st.lists(_LENGTH, min_size=1, max_size=2))
_SIMPLE = st.one_of(
    _LAUNCH,
    _LAUNCH.map(tuple),  # Twice as likely.
    st.tuples(st.just("work"), _LENGTH),
    st.tuples(st.sampled_from(["sync_device", "sync_event"])),
    st.tuples(st.sampled_from(["sync_stream", "mark", "wait_event"]), _STREAM),
    st.tuples(st.sampled_from(["mark", "wait_event"]), _STREAM),
)
_STEP = st.lists(
    _SIMPLE | st.tuples(st.just("backward"), st.lists(_SIMPLE, max_size=5)), min_size=4
)
# The graph learns each latency from the edges that bound, so one of each must.
_FIRST_STEP = [("launch", 7, [10, 10]), ("mark", 7), ("sync_device",)]

programs = st.lists(_STEP, min_size=1, max_size=3).map(lambda steps: [_FIRST_STEP, *steps])
