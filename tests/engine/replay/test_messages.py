"""Sends and receives, against a model of NCCL's queue and on gloo.

In the model, a rank runs one kernel at a time. A call alone is a kernel, and so is a batch. A
message passes when the running kernels of both ranks hold its ends.
"""

import random
from types import SimpleNamespace

import pytest
import torch

from et_engine import Scope
from et_engine.job.opening import open_job
from et_engine.replay import selection
from et_engine.replay.collectives import match_collectives
from et_engine.replay.plan import draft, plan
from et_engine.replay.protocol import Settings
from et_engine.replay.worker import collectives
from et_engine.replay.worker.inputs import Inputs
from et_engine.replay.worker.rehearsal import Rehearsal
from tests.build import et_roots, et_text, node, tensor
from tests.engine.replay.ets import call

GROUP = ("Object", "<Object>", [])


def send(peer, id=1):
    return call("c10d::send", [tensor(id, [4])], GROUP, peer, 0)


def receive(peer, id=2, **where):
    return call("c10d::recv_", [tensor(id, [4], **where)], GROUP, peer, 0)


def work(id=9):
    return call("aten::relu", tensor(id, [4]))


def written(folder, ranks):
    folder.mkdir(exist_ok=True)
    for rank, calls in enumerate(ranks):
        nodes = [node(100 + at, name, 2, **rest) for at, (name, rest) in enumerate(calls)]
        (folder / f"rank-{rank}.json").write_text(et_text(*nodes, *et_roots(), pid=rank))
    return folder


def hangs(queues):
    queues = [[list(kernel) for kernel in queue] for queue in queues]
    while any(queues):
        running = [queue[0] if queue else [] for queue in queues]
        passing = [
            (rank, peer)
            for rank, kernel in enumerate(running)
            for function, peer in kernel
            if function == "isend" and ("irecv", rank) in running[peer]
        ]
        if not passing:
            return True
        rank, peer = passing[0]
        running[rank].remove(("isend", peer))
        running[peer].remove(("irecv", rank))
        queues = [[kernel for kernel in queue if kernel] for queue in queues]
    return False


@pytest.fixture
def kernels(monkeypatch):
    """The kernels that each rank of a folder queues in one pass on a GPU."""
    queue = []
    nccl = SimpleNamespace(
        isend="isend",
        irecv="irecv",
        P2POp=lambda function, tensor, peer: (function, peer),
        batch_isend_irecv=lambda batch: queue.append(batch) or [],
    )
    monkeypatch.setattr(collectives, "dist", nccl)
    monkeypatch.setattr(Inputs, "device_of", lambda self, buffer: torch.device("cpu"))
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(synchronize=list))

    def queued(folder):
        shares = selection.of_job(open_job([folder]), Scope()).shares
        drafts, queues = [draft(share, Settings(), [], []) for share in shares], []
        match_collectives(drafts)
        for each in drafts:
            rehearsal = Rehearsal(plan(each), torch.device("cuda"))
            program = rehearsal.run(lambda report: None)
            assert {outcome.status for outcome in rehearsal.outcomes} == {"ran"}
            queue.clear()
            program.run()
            queues.append(list(queue))
        return queues

    return queued


def test_the_model_hangs_when_both_ranks_send_first():
    assert hangs([[[("isend", 1 - rank)], [("irecv", 1 - rank)]] for rank in (0, 1)])


@pytest.mark.parametrize("between", [[], [work()]], ids=["batch", "work between"])
@pytest.mark.parametrize("size", [2, 3])
def test_a_ring_does_not_hang(kernels, tmp_path, size, between):
    ranks = [[send((n + 1) % size), *between, receive((n - 1) % size)] for n in range(size)]
    queues = kernels(written(tmp_path, ranks))
    assert [sum(map(len, queue)) for queue in queues] == [2] * size
    assert not hangs(queues)


def test_messages_that_cannot_hang_keep_their_places(kernels, tmp_path):
    relay = [receive(0, id=2), send(0, id=2)]  # It passes on what it has received.
    assert kernels(written(tmp_path, [[send(1), work(), receive(1)], relay])) == [
        [[("isend", 1)], [("irecv", 1)]],
        [[("irecv", 0)], [("isend", 0)]],
    ]


@pytest.mark.parametrize("seed", range(5))
def test_no_order_of_messages_hangs(kernels, tmp_path, seed):
    chance, ranks = random.Random(seed), [[work()] * 8 for _ in range(4)]
    for id in range(10, 40):
        source, target = chance.sample(range(4), 2)
        ranks[source].append(send(target, id))
        ranks[target].append(receive(source, id))
    for calls in ranks:
        chance.shuffle(calls)
    queues = kernels(written(tmp_path, ranks))
    assert sum(len(kernel) for queue in queues for kernel in queue) == 60
    assert not hangs(queues)


def test_on_gloo_no_op_waits_for_a_message_that_it_does_not_need(replay, tmp_path):
    def exchange(peer):
        halves = [receive(peer, storage=2, offset=offset) for offset in (0, 4)]
        return [*halves, send(peer), send(peer), work(2), send(peer), work(1), receive(peer, id=3)]

    run = replay(written(tmp_path, [exchange(1), exchange(0)]), timeout=30)
    assert run.ops.ran == 16
