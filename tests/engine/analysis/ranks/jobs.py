"""Jobs whose waits are known, because they are simulated. Times are nanoseconds."""

import gzip
import itertools
import re
from collections import defaultdict

from tests.build import call, kernel, kineto_text, launch, op, saved, step

MS = 1_000_000
EPOCH = 1_700_000_000_000 * MS
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)"
_LAUNCH = 1000


class Simulation:
    """Each rank runs one kernel at a time and waits for it. A collective ends for all at once."""

    def __init__(self, ranks):
        self.ranks = range(ranks)
        self.now = dict.fromkeys(self.ranks, 0)
        self.events = defaultdict(list)
        self.clock = defaultdict(int)
        """What each rank's own clock is ahead by. Set it before anything runs."""
        self._correlations = itertools.count(1)

    def steps(self, count):
        """Loop over this to put the body in a ProfilerStep on every rank."""
        for number in range(1, count + 1):
            began = dict(self.now)
            yield number
            for rank, start in began.items():
                self._add(rank, step, number, start, self.now[rank] - start)

    def compute(self, rank, length, name="gemm"):
        self._run(rank, "aten::mm", name, length, stream=7)

    def collective(self, transfer, ranks=None, kind="allreduce", unrecorded=(), **facts):
        """`facts` are the kernel's args. Ranks in `unrecorded` take part, and leave no event."""
        ranks = self.ranks if ranks is None else ranks
        end = max(self.now[rank] for rank in ranks) + transfer
        for rank in ranks:
            if rank not in unrecorded:
                self.comm(rank, end - self.now[rank], kind, **facts)
            self.now[rank] = end

    def comm(self, rank, length, kind, name=ALL_REDUCE, floats=1000, group="0", size=None, **args):
        args |= {"Collective name": kind, "In msg nelems": floats, "dtype": "Float"}
        args |= {"Process Group Name": group, "Group size": size or len(self.ranks)}
        self._run(rank, "c10d::allreduce_", name, length, stream=20, **args)

    def text(self, rank, **header):
        header = {"distributedInfo": {"rank": rank, "world_size": len(self.ranks)}} | header
        return kineto_text(*self.events[rank], **header)

    def folder(self):
        return folder_of({f"rank-{rank}.json": self.text(rank) for rank in self.ranks})

    def _run(self, rank, op_name, name, length, **args):
        start, correlation = self.now[rank], next(self._correlations)
        self._add(rank, op, op_name, start, _LAUNCH)
        self.events[rank].append(
            launch(EPOCH + self.clock[rank] + start, _LAUNCH, correlation, pid=100 + rank)
        )
        self.events[rank].append(
            kernel(name, EPOCH + self.clock[rank] + start, length, correlation, **args)
        )
        sync = ("cudaDeviceSynchronize", start + _LAUNCH, length - _LAUNCH)
        self._add(rank, call, *sync, next(self._correlations))
        self.now[rank] += length

    def _add(self, rank, make, name, start, *rest):
        start += EPOCH + self.clock[rank]
        self.events[rank].append(make(name, start, *rest, pid=100 + rank))


def data_parallel(ranks=4, steps=4, extra=lambda rank, step: 0, clock=()):
    """Each step is 10 ms of `gemm`, `extra` of `slow_kernel`, and an all-reduce of 2 ms."""
    job = Simulation(ranks)
    job.clock.update(clock)
    for number in job.steps(steps):
        for rank in job.ranks:
            job.compute(rank, 10 * MS)
            if more := extra(rank, number):
                job.compute(rank, more, "slow_kernel")
        job.collective(2 * MS, floats=1_000_000)
    return job


def slow(which, by=5 * MS):
    return lambda rank, step: by * (rank == which)


def folder_of(files):
    folder = saved("", ".keep").parent
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def with_clock_moved(folder, rank, seconds):
    """A copy of a recorded job's Kineto traces, with one rank's timestamps moved."""
    files = {path.name: path.read_bytes() for path in folder.glob("*.kineto.json.gz")}
    name = f"rank-{rank}.kineto.json.gz"
    moved, count = re.subn(
        rb'("ts": *)(\d+)',
        lambda found: b"%s%d" % (found[1], int(found[2]) + seconds * 10**6),
        gzip.decompress(files[name]),
    )
    assert count > 100
    return folder_of(files | {name: gzip.compress(moved, 1)})
