"""The GPU's clock, against a model of a stream that runs its queue in order."""

from types import SimpleNamespace

import pytest
import torch

from et_engine.replay.worker import collectives, timing
from et_engine.replay.worker.inputs import Inputs
from et_engine.replay.worker.program import Instruction, Program

LAUNCH_NS, EVENT_NS = 50_000, 2_000


@pytest.fixture
def stream(monkeypatch):
    """`host` is the time now, and `free` when the queued work will be done."""
    stream = SimpleNamespace(host=10**9, free=0)

    def queue(ns):
        stream.host += LAUNCH_NS
        stream.free = max(stream.free, stream.host) + ns

    class Event:
        def __init__(self, enable_timing):
            self.at = None

        def record(self):
            self.at = stream.free = max(stream.free, stream.host) + EVENT_NS

        def query(self):
            return self.at <= stream.host

        def elapsed_time(self, later):
            assert later.query(), "read before the device had got there"
            return (later.at - self.at) / 1e6

    def synchronize():
        stream.host = max(stream.host, stream.free)

    monkeypatch.setattr(timing, "perf_counter_ns", lambda: stream.host)
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    monkeypatch.setattr(torch.cuda, "_sleep", lambda cycles: queue(cycles // 2))
    stream.queue = queue
    return stream


def kernels(stream, *lengths):
    steps = [Instruction(at, stream.queue, [ns], []) for at, ns in enumerate(lengths)]
    return Program(steps, Inputs([], torch.device("cpu")))


def test_an_op_gets_its_kernel_time_without_the_launch(stream):
    lengths = [3_000, 900_000, 0] * 100
    assert timing.CudaClock().each(kernels(stream, *lengths))[1] == lengths


def test_a_pass_lasts_until_the_last_kernel_ends(stream):
    whole = timing.CudaClock().whole(kernels(stream, 1_000_000, 2_000_000))
    # The second launch hides behind the first kernel.
    assert whole == pytest.approx(LAUNCH_NS + 1_000_000 + 2_000_000, abs=EVENT_NS)


def test_a_collective_is_not_charged_for_a_peer_that_spins_longer(stream, monkeypatch):
    peer, transfer = SimpleNamespace(free=0), 40_000

    def spin(cycles):
        peer.free = max(peer.free, stream.host) + cycles  # Its clock runs at half the rate.
        stream.queue(cycles // 2)

    def all_reduce(tensor, group, async_op=False):
        if tensor == "on the GPU":
            stream.free = max(stream.free, peer.free)
            stream.queue(transfer)
            peer.free = stream.free
        return SimpleNamespace(wait=lambda: None)

    nccl = SimpleNamespace(all_reduce=all_reduce, get_world_size=lambda group: 2)
    nccl.is_available = nccl.is_initialized = lambda: True
    monkeypatch.setattr(collectives, "dist", nccl)
    monkeypatch.setattr(torch.cuda, "_sleep", spin)
    monkeypatch.setattr(torch, "zeros", lambda size, device: device and "on the GPU")
    args = ["all_reduce", ["on the GPU"], "the group"]
    steps = [Instruction(at, collectives.start, args, ["group"], works=[]) for at in range(30)]
    program = Program(steps, Inputs([], torch.device("cuda")))
    assert timing.CudaClock().each(program)[1] == [transfer] * 30
