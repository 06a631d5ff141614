"""A trace is data from a stranger, and native code can crash."""

import os
import subprocess
import sys
import time
import venv
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from et_engine import Scope, TraceError
from et_engine.base.errors import Cancelled
from et_engine.replay.protocol import Settings
from et_engine.replay.runner import Replayer
from et_engine.replay.selection import of_scope
from tests.build import open_rank, tensor
from tests.build import run as command
from tests.engine.replay.ets import call, et, outcomes

X = tensor(1, [4])
RELU = call("aten::relu", X, out=[tensor(2, [4])])


def mine(*names):
    calls = [call(f"mine::{name}", X, out=[tensor(2, [4])]) for name in names]
    return of_scope(open_rank(et(*calls, RELU)), Scope())


def with_custom_ops(**more):
    return Settings(device="cpu", warmup=0, iterations=1, imports=("custom_ops",), **more)


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and ") Z " not in stat.read_text()


@pytest.fixture
def beside_custom_ops(monkeypatch):
    monkeypatch.chdir(Path(__file__).parent)


def test_nothing_that_touches_files_or_runs_code_is_called(replay, tmp_path):
    target, source = str(tmp_path / "made"), tmp_path / "kernel.py"
    source.write_text(f"open({target!r}, 'w')")
    run = replay(
        et(
            call("aten::save", X, target),
            call("aten::from_file", target, True, 4, None, None, None, None),
            call("aten::_print", "hello"),
            call("aten::manual_seed", 1),
            call("aten::mm", target, X),
            call("prim::PythonOp", X),
            call("debugprims::load_tensor", target, [4], [1]),
            call("triton_poi_fused_0", X, kernel_file=str(source), kernel_backend="triton"),
            RELU,
        )
    )
    assert [op.status for op in run.calls] == ["skipped"] * 8 + ["ran"]
    assert all(op.reason for op in run.calls[:8])
    assert list(tmp_path.iterdir()) == [source]


def test_text_from_a_trace_stays_text_in_a_script(replay, tmp_path):
    hostile, script = "\nraise SystemExit(9) #", tmp_path / "repro.py"
    replay(et(call(f"aten::x{hostile}", X), call("aten::gelu", X, hostile), RELU), export=script)
    code = [line.split("#")[0] for line in script.read_text().splitlines()]
    assert not any("SystemExit" in line for line in code)
    compile(script.read_text(), "repro.py", "exec")


_VALUES = st.recursive(
    st.one_of(st.none(), st.booleans(), st.integers(-3, 9), st.floats(-2, 2), st.text(max_size=2))
    | st.builds(tensor, st.integers(1, 3), st.lists(st.integers(0, 3), max_size=3))
    | st.tuples(
        st.sampled_from(["Tensor(float)", "Tensor(odd)", "GenericList[Int]", "Int", "Device"]),
        st.sampled_from([None, "x", [], [1, 2], [1, 1, -5, 1, 4, "cpu"], {}, 1e300]),
        st.sampled_from([[], [-1], [2], "x", None]),
    ),
    lambda inner: st.lists(inner, max_size=2),
    max_leaves=3,
)
_NAMES = ["aten::relu", "aten::cat", "aten::embedding", "aten::add_.Tensor", "c10d::allreduce_"]


@settings(max_examples=15)
@given(st.lists(st.tuples(st.sampled_from(_NAMES), st.lists(_VALUES, max_size=5)), min_size=8))
def test_any_arguments_at_all_are_accounted_for(replay, calls):
    run = replay(et(*(call(name, *values) for name, values in calls), RELU))
    assert len(run.calls) == len(calls) + 1
    assert run.calls[-1].status == "ran"
    assert all(op.status == "ran" or op.reason for op in run.calls)


def test_a_plan_that_will_not_fit_is_refused_with_the_figure(replay):
    huge = call("aten::relu", tensor(1, [2**20, 2**20]), out=[tensor(2, [2**20, 2**20])])
    with pytest.raises(TraceError, match=r"needs about 16\.0 TiB"):  # In, out and twice more.
        replay(et(huge))


def test_split_runs_in_parts_and_skips_only_what_cannot_fit(replay):
    def relu(id, size):
        return call("aten::relu", tensor(id, [size]), out=[tensor(id + 1, [size])])

    path = et(relu(1, 2**18), relu(3, 2**18), relu(5, 2**30))
    run = replay(path, memory_limit=int(4.5 * 2**20), split=True)
    assert [op.status for op in run.calls] == ["ran", "ran", "skipped"]
    assert "16.0 GiB" in run.calls[2].reason
    assert "3 parts" in run.notes[-1]


def test_custom_ops_run_only_when_their_module_is_named(replay):
    run = replay(mine("double"))
    assert outcomes(run) == [("double", "skipped"), ("relu", "ran")]
    assert "--import" in run.calls[0].reason


def test_a_crash_a_hang_or_a_hog_fails_that_op_alone(beside_custom_ops):
    limited = with_custom_ops(timeout=3, memory_limit=2**28)
    with Replayer() as replayer:
        first = replayer.warm_up(limited).pids
        run = replayer.replay(mine("crash", "double", "hang", "hog", "crash"), limited)
        last = replayer.warm_up(limited).pids
    assert [op.status for op in run.calls] == ["failed", "ran", *["failed"] * 3, "ran"]
    assert "a call just like it" in run.calls[4].reason
    assert "crashed" in run.calls[0].reason
    assert "more than 3 s" in run.calls[2].reason
    assert "memory" in run.calls[3].reason
    assert not any(map(is_running, first + last))


def test_cancelling_stops_a_worker_inside_an_op(beside_custom_ops):
    def progress(stage, done, total):
        if stage == "Checking ops":
            raise Cancelled

    with Replayer() as replayer:
        (pid,) = replayer.warm_up(with_custom_ops()).pids
        with pytest.raises(Cancelled):
            replayer.replay(mine("hang"), with_custom_ops(), progress=progress)
        assert not is_running(pid)


def test_a_worker_goes_when_its_engine_is_killed():
    engine = (
        "import os; from et_engine.replay.processes import Workers;"
        "print(*Workers(None, 1).pids, flush=True); os.kill(os.getpid(), 9)"
    )
    env = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    pid = int(subprocess.run([sys.executable, "-c", engine], capture_output=True, env=env).stdout)
    for _ in range(600):
        if is_running(pid):
            time.sleep(0.1)
    assert not is_running(pid)


def test_the_worker_stays_warm_between_replays(replay, replayer):
    replay(et(RELU))
    pids = replayer.warm_up(Settings()).pids
    replay(et(RELU, RELU), dtype="float64")
    assert replayer.warm_up(Settings()).pids == pids


def test_another_interpreter_needs_torch_and_nothing_of_ours(tmp_path, monkeypatch):
    import torch

    monkeypatch.delenv("PYTHONPATH", raising=False)
    venv.create(tmp_path, symlinks=True)
    flags = ("replay", et(RELU), "--python", tmp_path / "bin" / "python")
    without = command(*flags)
    assert without.exit_code == 2
    assert "pip install torch" in without.stderr

    (packages,) = tmp_path.glob("lib/python*/site-packages")
    ours = ("et_", "_et_", "polars", "_polars", "msgspec", "numpy", "click", "textual", "isal")
    for entry in Path(torch.__file__).parent.parent.iterdir():
        if not entry.name.startswith(ours) and entry.suffix != ".pth":
            (packages / entry.name).symlink_to(entry)
    assert "1 of 1 op ran" in command(*flags).stdout
