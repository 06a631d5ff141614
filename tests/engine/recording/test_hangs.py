"""Real gloo jobs that go wrong after their recorded steps, as `et-tui hang` then sees them."""

from pathlib import Path

import pytest

from et_engine.recording.dumps import DumpFolder
from tests.build import run, run_json

# The ranks are forks, so that torch is imported once. No launcher ends them: each ends itself.
JOB = """
import ctypes, datetime, glob, multiprocessing, os, signal, sys, time, torch, torch._dynamo
import torch.distributed as dist

DUMPS = [f"trace/rank-{rank}.flight.json" for rank in range(3)]

def until(*names):
    while not all(map(os.path.exists, names)) or glob.glob("trace/.*"):
        time.sleep(0.05)

def asleep():
    open("in-2", "w")
    time.sleep(600)

def holding_the_lock():
    ctypes.PyDLL(None).sleep(600)

def has_lock_in_stack():
    stacks = "trace/rank-2.stacks.txt"
    is_whole = os.path.getmtime(DUMPS[2]) >= os.path.getmtime(stacks)
    return is_whole and "holding_the_lock" in open(stacks).read()

def work(rank):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=rank, world_size=3)
    model = torch.nn.Linear(8, 3)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(8):
        model(torch.ones(4, 8)).sum().backward()
        if step == 6:
            open(f"at-{rank}", "w")
            until("at-0", "at-1", "at-2")
            if fault == "timeout" and rank != 2:
                until("in-2")
            if fault in ("timeout", "other_call"):
                dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=1))
        if step == 6 and rank == 2:
            if fault == "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            elif fault == "other_call":
                dist.broadcast(model.weight.grad, 0)
            elif fault == "lock":
                holding_the_lock()
            elif fault != "none":
                asleep()
        if step == 6 and fault in ("terminated", "lock"):
            call = dist.all_reduce(model.weight.grad, async_op=True)
            open(f"in-{rank}", "w")
            call.wait()
        dist.all_reduce(model.weight.grad)
        optimizer.step()
    dist.destroy_process_group()

fork = multiprocessing.get_context("fork")
ranks = [fork.Process(target=work, args=(rank,)) for rank in range(3)]
for each in ranks:
    each.start()
if fault == "terminated":
    until("in-0", "in-1", "in-2")
    time.sleep(0.6)  # A shorter wait is no hang.
    for each in ranks:
        each.terminate()
if fault == "lock":  # On a busy machine a slow step may have left dumps before.
    until("in-0", "in-1")
    since = max(map(os.path.getmtime, ("in-0", "in-1")))
    until(*DUMPS)
    while min(map(os.path.getmtime, DUMPS[:2])) < since or not has_lock_in_stack():
        time.sleep(0.05)
if fault in ("timeout", "lock"):
    until(*DUMPS)
    for each in ranks:
        each.kill()
for each in ranks:
    each.join()
print(ranks[2].exitcode)
"""


@pytest.fixture
def job(program):
    buffer = "import os; os.environ['TORCH_FR_BUFFER_SIZE'] = '2000'\n"
    return lambda fault, **options: program(
        JOB, prelude=f"{buffer}fault = {fault!r}", steps=1, **options
    )


def culprit():
    hang = run_json("hang", "trace")
    assert hang["culprits"] == [2]
    assert [(row["state"], row["waits_for"]) for row in hang["rows"][:2]] == [("waiting", [2])] * 2
    assert all(any(f.endswith(": work") for f in row["stack"]) for row in hang["rows"][:2])
    row = hang["rows"][2]
    return row["state"], row["stack"][0].split()[-1] if row["stack"] else None


def test_a_rank_that_sleeps_dumps_when_the_others_time_out(job):
    job("timeout")
    assert culprit() == ("never_arrived", "asleep")
    assert "already holds a recording" in run("record", "--", "-c", "pass").stderr


def test_sigterm_leaves_the_dumps_and_still_ends_the_ranks(job):
    assert job("terminated").out == "-15\n"
    assert culprit() == ("never_arrived", "asleep")


def test_a_rank_that_holds_the_lock_is_dumped_by_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    run("record", "--on-demand", "--hang-after", 3, "--", "-c", "fault = 'lock'" + JOB)
    assert culprit() == ("never_arrived", "holding_the_lock")


def test_a_rank_that_calls_another_collective(job):
    job("other_call")
    assert culprit() == ("other_call", "broadcast")


def test_the_highest_rank_is_killed(job):
    job("killed")
    assert culprit() == ("no_dump", None)


def test_a_healthy_job_leaves_only_its_traces(job):
    ended = job("none", hang_after=200)
    assert (ended.out, len(ended.lines)) == ("0\n", 3)
    names = [f"rank-{rank}.{kind}.json.gz" for rank in range(3) for kind in ("et", "kineto")]
    assert sorted(path.name for path in Path("trace").iterdir()) == names
    assert run("summary", "trace").stderr == ""
    assert "holds no flight recorder dump" in run("hang", "trace").stderr


def test_one_process_that_stalls_before_its_first_step_leaves_its_stack_and_runs_on(program):
    stall = """
import pathlib, shutil
def loading(stacks=pathlib.Path("trace/rank-0.stacks.txt")):
    while not (stacks.exists() and "in loading" in stacks.read_text()):
        time.sleep(1)
    while not os.path.exists("trace/rank-0.flight.json"):
        time.sleep(0.01)
    shutil.copytree("trace", "stalled", ignore=shutil.ignore_patterns(".*"))
loading()
train(1)
print("done")
"""
    ended = program(stall, hang_after=0.3)
    assert (ended.status, ended.out) == (0, "done\n")
    assert "No step has ended for 0.3 s" in ended.lines[0]
    assert run_json("hang", "stalled")["rows"][0]["stack"][0].endswith(": loading")


def test_the_dump_of_another_job_in_the_folder_is_neither_followed_nor_replaced(program):
    text = """
from pathlib import Path
from et_engine.recording.dumps import DumpFolder
os.environ["MASTER_PORT"] = "2"
torch.distributed.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=0, world_size=1)
for rank in (0, 1):
    DumpFolder(Path("trace"), "MASTER_PORT=1", False).write(rank, b"precious", lambda: b"precious")
time.sleep(1)
os.kill(os.getpid(), signal.SIGTERM)
"""
    (line,) = program(text).lines
    assert "SIGTERM came. Its dump could not be saved" in line
    assert [path.read_text()[-8:] for path in Path("trace").iterdir()] == ["precious"] * 4


def test_a_job_replaces_its_own_earlier_dump(tmp_path):
    for text in (b"first", b"second"):
        DumpFolder(tmp_path, "MASTER_PORT=1", False).write(0, text, lambda text=text: text)
    assert (tmp_path / "rank-0.flight.json").read_text() == "second"
