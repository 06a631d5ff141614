"""Run a job on a model of hosts, GPUs and a network, which knows what held up each moment.

Ranks form a grid of replicas, stages and shards. Lengths are random nanoseconds, so nothing ties.
"""

import itertools
import random
from dataclasses import dataclass

from hypothesis import strategies as st

from tests import build
from tests.engine.analysis.ranks.jobs import EPOCH, MS, folder_of

CALL, LATENCY, WAKE = 4000, 2000, 3000
_COMPUTE, _COMM = 7, 20
_KERNELS = {"nccl": "ncclDevKernel_Generic", "rccl": "rccl_main_kernel"}
_GLOO = {"allreduce": "all_reduce", "alltoall": "all_to_all", "allgather": "all_gather"}


@dataclass(frozen=True)
class Moment:
    time: int = 0
    what: tuple[int, str] | None = None
    """The rank and name of the work, or the rank and "transfer", that leads here."""
    cause: "Moment | None" = None

    def then(self, length, *what):
        return Moment(self.time + length, what or None, self)

    def path_from(self, start):
        """(rank, name, start, end) of the work and the transfers on the way here."""
        path, at = [], self
        while at.time > start:
            if at.what:
                path.append((*at.what, max(at.cause.time, start), at.time))
            at = at.cause
        return path[::-1]


def latest(moments):
    return max(moments, key=lambda moment: moment.time)


@dataclass(frozen=True)
class Plan:
    backend: str = "nccl"
    replicas: int = 2
    stages: int = 1
    shards: int = 1
    among_shards: str = "allreduce"
    """For tensor parallel; `alltoall` for expert parallel."""
    microbatches: int = 1
    steps: int = 2
    seed: int = 0
    is_even: bool = False
    """Whether all ranks take equally long over the same work."""
    is_skewed: bool = True

    @property
    def size(self):
        return self.replicas * self.stages * self.shards

    def rank(self, replica, stage, shard):
        return (stage * self.replicas + replica) * self.shards + shard


class Rank:
    def __init__(self, number, backend, clock):
        self.number, self.backend, self.clock = number, backend, clock
        self.now, self.events, self._calls = Moment(), [], itertools.count(1)
        self._tails = {_COMPUTE: self.now, _COMM: self.now}

    def note(self, make, name, start, end, *args, **more):
        self.events.append(
            make(name, self.clock + start.time, end.time - start.time, *args, **more)
        )

    def work(self, name, length):
        start, self.now = self.now, self.now.then(length, self.number, name)
        self.note(build.op, name, start, self.now)

    def compute(self, name, length):
        if self.backend == "gloo":
            return self.work(name, length)
        start, finish = self.launch(name, _COMPUTE)
        return finish(start.then(length, self.number, name))

    def _call(self, name, length=CALL, after=()):
        start, self.now = self.now, latest([self.now, *after]).then(length)
        prefix, number = "hip" if self.backend == "rccl" else "cuda", next(self._calls)
        self.note(build.call, prefix + name, start, self.now, number)
        return start, number

    def launch(self, name, stream, overlaps=False, **facts):
        """When the kernel starts, and a function that takes its end."""
        awaited = [self._tails[stream]]
        if overlaps:  # It waits for the compute so far, and later compute does not wait for it.
            _, recorded = self._call("EventRecord")
            start, number = self._call("StreamWaitEvent")
            link = {"wait_on_stream": _COMPUTE, "wait_on_cuda_event_record_corr_id": recorded}
            link |= {"stream": stream, "category": "cuda_sync"}
            self.note(build.kernel, "Stream Wait Event", start, self.now, number, **link)
            awaited.append(self._tails[_COMPUTE])
        _, number = self._call("LaunchKernel")
        start = latest([self.now, *awaited]).then(LATENCY)

        def finish(end):
            self._tails[stream] = end
            self.note(build.kernel, name, start, end, number, stream=stream, **facts)

        return start, finish

    def sync(self):
        if self.backend != "gloo":
            self._call("DeviceSynchronize", WAKE, self._tails.values())

    def enter(self, kind, group, overlaps):
        """When it comes to a collective or a message, and a function that takes the end of that."""
        is_message, size = kind in ("send", "recv"), 1000 + sum(1 << rank for rank in group)
        peer = sum(group) - self.number
        if self.backend != "gloo":
            facts = {"Collective name": kind, "In msg nelems": size, "dtype": "Float"}
            if is_message:
                facts["Dst Rank" if kind == "send" else "Src Rank"] = peer
            else:
                facts |= {"Process Group Name": str(group), "Group size": len(group)}
            stream = _COMM if overlaps else _COMPUTE
            return self.launch(_KERNELS[self.backend], stream, overlaps, **facts)
        called, self.now = self.now, self.now.then(CALL)
        tensor = {"Input type": ["float"], "Input Dims": [[size]]}
        if is_message:
            inputs = {"Input type": ["TensorList", "", "Scalar", "Scalar"]}
            inputs["Input Dims"] = [[[size]], [], [], []]
            inputs["Concrete Inputs"] = ["", "", str(peer), "0"]
            name = "c10d::send" if kind == "send" else "c10d::recv_"
            self.note(build.op, name, called, self.now, **inputs)
            arrives, opens = called, called.then(CALL // 2)
        else:
            self.note(build.op, f"c10d::{kind}_", called, self.now)
            arrives = opens = self.now

        def finish(end):
            thread = {} if is_message else {"tid": 2}
            self.note(
                build.annotation, f"gloo:{_GLOO.get(kind, kind)}", opens, end, **thread, **tensor
            )
            self.now = end

        return arrives, finish


class JobRun:
    """`factor(rank, name)` scales a piece of work, and `transfers` every transfer.

    `more` adds nanoseconds to the work of some ranks and names.
    """

    def __init__(self, plan, factor=lambda rank, name: 1, transfers=1, more=()):
        self.plan, self._factor, self._transfers = plan, factor, transfers
        self._more = dict(more)
        self._random = random.Random(plan.seed)
        skews = [self._random.randrange(1, 9) * 10**9 + rank * 10**10 for rank in range(plan.size)]
        self.clocks = [EPOCH + (skew if plan.is_skewed else 0) for skew in skews]
        self.ranks = [Rank(at, plan.backend, clock) for at, clock in enumerate(self.clocks)]
        self.steps = []
        """The start of each step of the job, and the moment that ends it."""
        for number in range(plan.steps):
            began = [rank.now for rank in self.ranks]
            self._step()
            for rank, start in zip(self.ranks, began, strict=True):
                rank.note(build.step, number, start, rank.now)
            self.steps.append((latest(began).time, latest(rank.now for rank in self.ranks)))
        self.end = self.steps[-1][1]

    def folder(self, without=()):
        def text(rank):
            info = {"rank": rank.number, "world_size": self.plan.size}
            return build.kineto_text(*rank.events, distributedInfo=info)

        kept = (rank for rank in self.ranks if rank.number not in without)
        return folder_of({f"rank-{rank.number}.json": text(rank) for rank in kept})

    def _length(self, rank, name):
        chance = random.Random(f"{self.plan.seed} {name}") if self.plan.is_even else self._random
        usual = 4 * chance.randrange(MS // 4, 2 * MS)
        return round(usual * self._factor(rank, name)) + self._more.get((rank, name), 0)

    def _compute(self, group, name):
        for rank in group:
            self.ranks[rank].compute(name, self._length(rank, name))

    def _meet(self, kinds, group, overlaps=False):
        if len(group) < 2:
            return
        entered = [
            self.ranks[rank].enter(kind, sorted(group), overlaps)
            for kind, rank in zip(itertools.cycle(kinds), group)
        ]
        last = latest(arrives for arrives, _ in entered)
        chance = random.Random(self.plan.seed) if self.plan.is_even else self._random
        length = round(4 * chance.randrange(MS // 4, MS) * self._transfers)
        for rank, (_, finish) in zip(group, entered, strict=True):
            finish(last.then(length, rank, "transfer"))

    def _step(self):
        plan, everyone = self.plan, range(self.plan.size)
        stages, shards = range(plan.stages), range(plan.shards)
        for rank in everyone:
            self.ranks[rank].work("work_load", self._length(rank, "work_load"))
        for name, order in (("work_forward", stages), ("work_backward", stages[::-1])):
            for replica, _ in itertools.product(range(plan.replicas), range(plan.microbatches)):
                before = []
                for stage in order:
                    group = [plan.rank(replica, stage, shard) for shard in shards]
                    for pair in zip(before, group, strict=False):
                        self._meet(["send", "recv"], pair)
                        self._compute(pair[:1], "work_free")
                    self._compute(group, name)
                    self._meet([plan.among_shards], group)
                    self._compute(group, "work_norm")
                    before = group
        for stage, shard in itertools.product(stages, shards):
            group = [plan.rank(replica, stage, shard) for replica in range(plan.replicas)]
            self._meet(["allreduce"], group, overlaps=True)
        self._compute(everyone, "work_rest")
        for rank in everyone:
            self.ranks[rank].sync()
            self.ranks[rank].work("work_update", self._length(rank, "work_update"))


plans = st.builds(
    Plan,
    backend=st.sampled_from(["nccl", "rccl", "gloo"]),
    replicas=st.integers(1, 3),
    stages=st.integers(1, 3),
    shards=st.integers(1, 2),
    among_shards=st.sampled_from(["allreduce", "alltoall", "allgather"]),
    microbatches=st.integers(1, 2),
    seed=st.integers(0, 10**6),
    is_skewed=st.booleans(),
).filter(lambda plan: 1 < plan.size <= 8)
