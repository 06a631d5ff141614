import subprocess
import sys

import pytest

from et_engine import Scope, load
from et_engine.job.opening import open_job
from et_engine.replay.protocol import Settings
from tests.build import et_roots, et_text, node, tensor
from tests.conftest import PYTHONPATH
from tests.engine.replay.ets import call, outcomes

GROUP = ("Object", "<Object>", [])
EVERY_COLLECTIVE = """
import sys, torch, torch.distributed as dist
from et_engine import Recorder
rank, folder = int(sys.argv[1]), sys.argv[2]
dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
x, both, pair = torch.ones(4), torch.ones(8), [torch.ones(4), torch.ones(4)]
sent, received = torch.ones(4), torch.ones(2 + 4 * rank)
with Recorder(f"{folder}/trace", steps=None):
    dist.all_reduce(x)
    dist.broadcast(x, 1)
    dist.reduce(x, 0)
    dist.all_gather(pair, x)
    dist.all_gather_into_tensor(both, x)
    dist.reduce_scatter_tensor(x, both)
    dist.all_to_all_single(received, sent, [1 + 2 * rank] * 2, [1, 3])
    dist.gather(x, None if rank else pair, 0)
    dist.scatter(x, pair if rank else None, 1)
    dist.recv(x, 0) if rank else dist.send(x, 1)
    dist.barrier()
dist.destroy_process_group()
"""


def collectives(run):
    return [op for op in run.calls if op.name.startswith("c10d::")]


@pytest.fixture(scope="module")
def every_collective(tmp_path_factory):
    folder = tmp_path_factory.mktemp("collectives")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", PYTHONPATH)
        patch.setenv("GLOO_SOCKET_IFNAME", "lo")
        ranks = [
            subprocess.Popen([sys.executable, "-c", EVERY_COLLECTIVE, n, folder]) for n in "01"
        ]
    assert [rank.wait(120) for rank in ranks] == [0, 0]
    return folder / "trace"


@pytest.mark.parametrize("files", ["*.gz", "*.et.json.gz", "*.kineto.json.gz"])
def test_every_kind_of_collective_runs_between_two_ranks(replay, every_collective, files):
    ops = collectives(replay(*every_collective.glob(files), mode="comm"))
    assert [(op.name, op.reason) for op in ops if op.status != "ran"] == []
    assert [op.rank for op in ops] == [0] * 11 + [1] * 11


def test_one_rank_alone_never_hangs(replay, every_collective):
    ops = collectives(replay(every_collective, scope=Scope(rank=1)))
    assert [(op.name, op.status) for op in ops if op.status != "substituted"] == [
        ("c10d::recv_", "skipped")
    ]


def test_modes_keep_compute_or_communication_or_both(replay, replayer, samples):
    runs = {
        mode: replay(samples / "ddp", scope=Scope(step=2), mode=mode)
        for mode in ("both", "compute", "comm")
    }
    assert len(set(replayer.warm_up(Settings()).pids)) == 2
    sent = load(samples / "ddp").tree(Scope(step=2), match="c10d::allreduce_")
    assert sorted(op.node for op in runs["comm"].calls) == sent["id"].to_list()
    assert collectives(runs["compute"]) == []
    assert runs["both"].ops.ran == runs["compute"].ops.selected + len(sent)
    assert runs["both"].ops.substituted == 0


def test_ranks_that_disagree_run_their_collectives_alone(replay, tmp_path):
    for rank, sizes in enumerate([[4, 8, 2], [4, 16]]):
        calls = [call("c10d::allreduce_", [tensor(size, [size])], GROUP, GROUP) for size in sizes]
        nodes = [node(100 + at, name, 2, **rest) for at, (name, rest) in enumerate(calls)]
        (tmp_path / f"rank-{rank}.json").write_text(et_text(*nodes, *et_roots(), pid=rank))
    alone = "substituted"
    assert [status for _, status in outcomes(replay(tmp_path))] == [
        "ran",
        alone,
        alone,
        "ran",
        alone,
    ]


def test_each_rank_gets_a_script_and_a_profile_of_its_own(replay, samples, tmp_path):
    files = {"export": tmp_path / "repro.py", "profile": tmp_path / "again.json.gz"}
    replay(samples / "ddp", scope=Scope(step=2), **files)
    assert open_job(list(tmp_path.glob("again.rank-?.json.gz"))).ranks == [0, 1]
    done = subprocess.run([sys.executable, tmp_path / "repro.rank-1.py"], capture_output=True)
    assert b"median " in done.stdout, done.stderr


def test_the_script_of_each_rank_runs_every_collective_alone(replay, every_collective, tmp_path):
    replay(every_collective, mode="comm", export=tmp_path / "repro.py")
    for rank in (0, 1):
        script = tmp_path / f"repro.rank-{rank}.py"
        done = subprocess.run([sys.executable, script], capture_output=True, timeout=120)
        assert b"median " in done.stdout, done.stderr
