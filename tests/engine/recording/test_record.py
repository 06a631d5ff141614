import json
import signal
import subprocess
import sys

import pytest
import torch

from et_engine import Recorder
from et_engine.job.opening import open_job
from et_engine.model.scope import Scope
from et_engine.replay import selection
from et_engine.replay.protocol import Settings
from et_engine.replay.runner import Replayer
from tests.build import open_rank, run
from tests.pty_terminal import COMMAND

TRAIN = """
import os, sys, torch
from torch.profiler import record_function
model = torch.nn.Linear(8, 3)
if "RANK" in os.environ:
    store = f"file://{os.getcwd()}/store"
    torch.distributed.init_process_group("gloo", store, rank=int(os.environ["RANK"]), world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
with record_function("epoch"):
    for _ in range(int(sys.argv[1])):
        model(torch.ones(4, 8)).sum().backward()
        with record_function("update"):
            optimizer.step()
            optimizer.zero_grad()
open("finished", "w")
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    (tmp_path / "train.py").write_text(TRAIN)
    return tmp_path / "train.py"


def loop(folder, count, **options):
    x = torch.ones(4, 4)
    with Recorder(folder, **options) as recorder:
        for _ in range(count):
            for _ in range(10):
                x.mm(x).relu()
            recorder.step()
        x.cos()
    return recorder.paths


def recorded(*args):
    result = run("record", "--json", *args)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def steps_of(path):
    return open_rank(path).steps["step"].to_list()


def test_times_come_from_steps_without_the_observer_and_it_says_which(tmp_path, capsys):
    kineto, et = loop(tmp_path, 9, steps=3, skip=1)
    assert (steps_of(kineto), steps_of(et)) == ([1, 2, 3], [4, 5, 6])
    assert "times are from steps 1 to 3, without the ET's observer" in capsys.readouterr().err
    products = open_rank(tmp_path).nodes.filter(name="aten::mm")
    assert products["source_id"].count() == len(products) == 30
    assert sorted(tmp_path.iterdir()) == [et, kineto]


def test_together_both_cover_the_same_steps(tmp_path, capsys):
    kineto, et = loop(tmp_path, 9, steps=2, together=True)
    assert steps_of(kineto) == steps_of(et) == [2, 3]
    assert open_rank(tmp_path).link_share == 1
    assert "inflated" in capsys.readouterr().err


@pytest.mark.parametrize(("count", "files"), [(1, 1), (3, 1), (4, 1), (5, 2)])
def test_a_loop_that_ends_early_keeps_what_it_can(tmp_path, capsys, count, files):
    paths = loop(tmp_path, count, steps=2)
    assert len(paths) == len(list(tmp_path.iterdir())) == files
    assert f"ended after {count} of 6 steps" in capsys.readouterr().err
    for et in paths[1:]:
        assert steps_of(et) == [4]
        assert "aten::cos" not in open_rank(et).names


def test_an_unchanged_script_is_recorded_in_whole_steps(script, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")  # The tests have a `sitecustomize`, which most users lack.
    result = recorded("--stop", "--steps", 2, "--stacks", "--", script, 50)
    assert result["link_share"] > 0.95
    assert not script.with_name("finished").exists()
    trace = open_rank("trace")
    updates = trace.nodes.filter(name="Optimizer.zero_grad#SGD.zero_grad")
    assert updates["step"].to_list() == [2, 3]  # A step ends after `update`, not within it.
    assert "python_function" in trace.categories
    job = open_job([script.with_name("trace")])
    with Replayer() as replayer:
        chosen = selection.of_job(job, Scope()).within(job)
        again = replayer.replay(chosen, Settings(device="cpu", threads=1, warmup=0, iterations=1))
    assert again.ops.ran == again.ops.selected
    assert not any("inflated" in note for note in again.notes)


def test_each_rank_under_torchrun_records_itself_even_one_that_torchrun_ends(script):
    fail = """
torch.distributed.barrier()
if os.environ["RANK"] == "1":
    sys.exit(3)
torch.distributed.FileStore("never", 1).wait(["key"])
"""
    script.write_text(TRAIN + fail)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    result = run("record", "--json", "--", *torchrun, "--master-addr", "127.0.0.1", script, 9)
    assert (result.exit_code, json.loads(result.stdout)["ranks"]) == (1, [0, 1])
    assert script.with_name("finished").exists()
    for rank in (0, 1):
        assert open_rank("trace", rank=rank).kind == "linked"
        assert steps_of(f"trace/rank-{rank}.kineto.json.gz") == [2, 3, 4, 5, 6]


def test_inference_steps_on_the_model(program):
    program("for _ in range(9): model(torch.ones(8))", step_on="forward", steps=2)
    assert open_rank("trace").nodes.filter(name="aten::linear")["step"].to_list() == [2, 3]


def test_the_exit_status_is_passed_on(script):
    result = run("record", "--json", "--", "-c", "exit(7)")
    assert result.exit_code == json.loads(result.stdout)["status"] == 7


def test_a_program_with_no_steps_is_recorded_whole(program):
    program("import torch; torch.ones(3).cos()", prelude="", step_on="exit")
    assert open_rank("trace").nodes.filter(name="aten::cos")["source_id"].count() == 1


def test_a_launcher_that_ends_last_leaves_its_workers_recording_alone(script):
    script.write_text("import torch; torch.ones(3).cos()")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr", "127.0.0.1"]
    recorded("--step-on", "exit", "--", *torchrun, script)
    assert open_rank("trace").nodes.filter(name="aten::cos")["source_id"].count() == 1


def test_the_users_own_sitecustomize_still_runs_and_no_steps_is_an_error(script, monkeypatch):
    script.with_name("sitecustomize.py").write_text("open('customized', 'w')")
    monkeypatch.setenv("PYTHONPATH", str(script.parent))
    result = run("record", "--", "-c", "pass")
    assert (result.exit_code, "--step-on exit" in result.stderr) == (2, True)
    assert script.with_name("customized").exists()


def test_an_earlier_recording_and_a_missing_program_are_refused(script):
    assert "no script" in run("record", "--", "absent.py").stderr
    assert "No such file" in run("record", "--", "./absent").stderr
    script.with_name("trace").mkdir()
    for name in ("rank-0.kineto.json.gz", "rank-3.et.json.gz", "rank-0.et_resources"):
        (path := script.parent / "trace" / name).write_text("precious")
        assert "already holds a recording" in run("record", "--", script, 9).stderr
        path.unlink()


def test_force_replaces_a_recording_whole_but_only_with_a_new_one_such_as_sigterm_leaves(script):
    (folder := script.with_name("trace")).mkdir()
    for name in ("rank-0.kineto.json.gz", "rank-0.et.json.gz", "rank-1.kineto.json.gz", "notes"):
        (folder / name).write_text("precious")
        (folder / name).chmod(0o640)
    assert run("record", "--force", "--", "-c", "exit(3)").exit_code == 3
    assert [path.read_text() for path in folder.iterdir()] == ["precious"] * 4
    handler = "import signal, time; signal.signal(15, lambda *_: sys.exit(9))\n"
    script.write_text(f"{TRAIN}{handler}print(flush=True); time.sleep(600)")
    command = [COMMAND, "record", "--force", "--", script, "4"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 9  # It reached the program, whose status stands.
    assert steps_of("trace") == [2, 3]
    assert sorted(path.name for path in folder.iterdir()) == ["notes", "rank-0.kineto.json.gz"]
    assert (folder / "rank-0.kineto.json.gz").stat().st_mode & 0o777 == 0o640


def test_a_folder_that_cannot_be_made_leaves_the_program_its_status(script, capfd):
    assert run("record", "-o", script / "trace", "--", script, 3).exit_code == 0
    assert script.with_name("finished").exists()
    assert capfd.readouterr().err.count("\n") == 1


def test_the_recorder_imports_nothing_but_torch(program):
    check = "import sys; from et_engine import Recorder; print('polars' in sys.modules)"
    assert program(check, armed=False, prelude="").out == "False\n"
