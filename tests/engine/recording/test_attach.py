"""Real jobs that run until a file tells them to stop, and are attached to meanwhile."""

import gzip
import json
import os
import socket
import struct
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest

from et_engine.recording import sockets
from et_engine.recording.attaching import kineto_daemon
from et_engine.recording.attaching.processes import process_tree
from et_engine.recording.attaching.waiting_job import scratch_folders
from tests.build import open_rank, run, run_json
from tests.pty_terminal import COMMAND

# It trains until `stop` exists, or for the steps given, and prints its steps and its loss.
TRAIN = """
import multiprocessing, os, sys, time, torch, torch._dynamo
import torch.distributed as dist
from torch.profiler import record_function

def work(rank, most):
    store = f"file://{os.getcwd()}/store{most}"
    dist.init_process_group("gloo", store, rank=rank, world_size=2)
    torch.manual_seed(rank)
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adam(model.parameters())
    step, stop = 0, torch.zeros(1)
    with record_function("epoch"):
        while step != most and not stop.item():
            loss = model(torch.randn(4, 8)).square().mean()
            loss.backward()
            with record_function("update"):
                optimizer.step()
                optimizer.zero_grad()
            step += 1
            if most < 0:
                if rank == 0 and step == 1:
                    print("running", flush=True)
                stop.fill_(os.path.exists("stop"))
                dist.all_reduce(stop)
                time.sleep(0.02)
    if rank == 0:
        print(step, loss.item().hex(), flush=True)
    dist.barrier()
    os._exit(0)  # Gloo's destructor can deadlock under DDP's.

torch.set_num_threads(1)
fork = multiprocessing.get_context("fork")
for rank in range(2):
    fork.Process(target=work, args=(rank, int(sys.argv[1]))).start()
"""
ALONE = """
import os, sys, time, torch
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01) if sys.argv[1] == "train" else None
print("running", flush=True)
while not os.path.exists("stop"):
    loss = model(torch.ones(4, 8)).sum()
    if optimizer and os.path.exists("go"):
        loss.backward()
        optimizer.step()
    time.sleep(0.02)
"""


@pytest.fixture(autouse=True)
def scripts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    Path("train.py").write_text(TRAIN)
    Path("alone.py").write_text(ALONE)


@contextmanager
def running(*command, **env):
    with (
        Path("stderr").open("w") as stderr,
        subprocess.Popen(
            command, env={**os.environ, **env}, stdout=subprocess.PIPE, stderr=stderr, text=True
        ) as process,
    ):
        try:
            assert process.stdout.readline() == "running\n"
            yield process
        finally:
            Path("stop").touch()
            process.said = process.communicate(timeout=120)[0]
    assert process.returncode == 0


def attach(pid, *flags):
    return run("attach", pid, "--timeout", 120, *flags)


def steps_of(folder, rank=0):
    return open_rank(folder, rank=rank).steps["step"].to_list()


def test_two_ranks_are_attached_to_twice_and_end_with_the_same_loss(program):
    with running(COMMAND, "record", "--on-demand", "--", "train.py", "-1") as job:
        tree = process_tree(job.pid)
        (scratch,) = scratch_folders(tree)
        assert scratch.stat().st_mode & 0o777 == 0o700
        first = run_json("attach", job.pid, "--steps", 3, "-o", "first", "--timeout", 120)
        assert "already holds a recording" in attach(job.pid, "-o", "first").stderr
        assert attach(tree[1].pid, "--steps", 2, "-o", "second").exit_code == 0
    assert (first["ranks"], len(first["paths"])) == ([0, 1], 4)
    assert [len(steps_of(name, r)) for name in ("first", "second") for r in (0, 1)] == [3, 3, 2, 2]
    assert steps_of("first")[-1] < steps_of("second")[0]
    trace = open_rank("second", rank=1)
    assert trace.nodes.filter(name="update")["step"].to_list() == steps_of("second", 1)
    assert trace.link_share > 0.9
    assert not Path("trace").exists()
    steps = f"import sys; sys.argv[1:] = [{job.said.split()[0]}]"
    assert program(TRAIN, armed=False, prelude=steps).out == job.said


def test_inference_is_recorded_by_forward_passes_also_after_a_request_was_given_up():
    with running(COMMAND, "record", "--on-demand", "--", "alone.py", "serve") as job:
        assert "Gave up" in run("attach", job.pid, "--steps", 10**6, "--timeout", 1).stderr
        while "recorded already" in (result := attach(job.pid, "--steps", 3)).stderr:
            pass
        assert result.exit_code == 0, result.stderr
    linears = open_rank("trace").nodes.filter(name="aten::linear")
    assert linears["step"].value_counts()["count"].to_list() == [2, 2, 2]


def test_another_user_is_not_answered(program):
    ended = program(
        """
import pathlib, socket
from et_engine.recording import sockets
def greeting():
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        connection.connect(str(sockets.request_socket(pathlib.Path("tmp"), os.getpid())))
        return sockets.receive(connection).get("step")
train(2)
print(greeting())
sockets.peer_of = lambda _: sockets.Peer(1, os.geteuid() + 1, 0)
print(greeting())
""",
        on_demand=True,
        silence="tmp/silence",
    )
    assert ended == (0, "2\nNone\n", [])
    one, other = socket.socketpair()
    with one, other:
        assert sockets.peer_of(one)[:2] == (os.getpid(), os.geteuid())


def test_kinetos_own_protocol_is_served_unless_another_daemon_listens():
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,  # Kineto needs a short path.
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as daemon,
    ):
        Path("often").write_text(
            "ON_DEMAND_CONFIG_UPDATE_INTERVAL_SECS=1\nACTIVITIES_WARMUP_PERIOD_SECS=0\n"
        )
        env = {"KINETO_USE_DAEMON": "1", "KINETO_IPC_SOCKET_DIR": folder, "KINETO_CONFIG": "often"}
        with running(sys.executable, "alone.py", "train", **env) as job:
            daemon.bind(f"{folder}/dynolog")
            inode = Path(folder, "dynolog").stat().st_ino
            assert "such as dynolog, is listening" in attach(job.pid).stderr
            assert Path(folder, "dynolog").stat().st_ino == inode
            daemon.close()
            assert attach(job.pid, "--seconds", 0.3, "-o", "timed").exit_code == 0
            threading.Timer(2, Path("go").touch).start()  # It is first asked before any step.
            result = attach(job.pid, "--steps", 3)
            assert result.exit_code == 0, result.stderr
            assert not Path(folder, "dynolog").exists()
    assert [path.name for path in Path("trace").iterdir()] == ["rank-0.kineto.json.gz"]
    events = json.loads(gzip.decompress(Path("trace/rank-0.kineto.json.gz").read_bytes()))
    assert sum(each["name"] == "aten::linear" for each in events["traceEvents"]) == 2 * 3
    assert len(steps_of("trace")) == 3
    assert "aten::linear" in open_rank("timed").names


def test_any_other_process_is_told_what_it_lacks_and_left_alone():
    waiting = "import os, time\nprint('running', flush=True)\nwhile not os.path.exists('stop'): "
    with running(sys.executable, "-c", waiting + "time.sleep(0.05)") as job:
        result = attach(job.pid)
        assert (result.exit_code, "has loaded PyTorch" in result.stderr) == (2, True)
    assert f"There is no process {job.pid}" in attach(job.pid).stderr
    assert not Path("trace").exists()


def test_what_to_record_is_for_attach_to_say():
    result = run("record", "--on-demand", "--steps", 3, "--", "train.py")
    assert (result.exit_code, "--steps does not go with" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("is_of_job", "kind", "text"), [(True, 3, b"GO"), (True, 1, b""), (False, 3, None)]
)
def test_kinetos_orders_go_only_to_a_process_of_the_job_that_is_free(is_of_job, kind, text):
    pids = {os.getpid() if is_of_job else os.getppid()}
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as client,
    ):
        server.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        server.bind("server")
        client.bind("client")
        client.sendto(struct.pack("Q32siiqi", 20, b"req", kind, 1, 0, min(pids)), "server")
        kineto_daemon._answer(server, pids, lambda _: b"GO")
        if text is None:
            with pytest.raises(BlockingIOError):
                client.recv(99)
        else:
            assert client.recv(99) == struct.pack("Q32s", len(text), b"req") + text
