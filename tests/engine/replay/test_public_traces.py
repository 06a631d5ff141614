"""The counts of outermost ATen ops are those of an independent trial on the same files.

The large models take minutes on a CPU: benchmarks/replay_coverage.py runs those.
"""

import pytest

from et_engine import Scope
from et_engine.replay import selection
from et_engine.replay.plan import draft, plan
from et_engine.replay.protocol import Settings
from tests.build import open_rank


def aten(run):
    return [op for op in run.calls if op.name.startswith("aten::")]


@pytest.mark.parametrize(
    ("name", "count"), [("linear_et.json.gz", 320), ("dlrm_pytorch_et.tar.gz", 659)]
)
def test_every_op_of_a_gpu_trace_runs_on_the_cpu(replay, shared, name, count):
    run = replay(shared / "traces" / "param" / name, scope=Scope(rank=0))
    assert sum(op.median_ns is not None for op in aten(run)) == count
    assert run.ops.shape_mismatches == 0


@pytest.mark.parametrize("kind", ["et", "kineto"])
@pytest.mark.parametrize("name", ["transformer", "convnet", "ddp/rank-0", "ddp/rank-1"])
def test_recordings_run_from_either_file_alone(replay, shared, name, kind):
    run = replay(shared / "recorded" / f"{name}.{kind}.json.gz")
    assert {op.status for op in aten(run)} == {"ran"}
    assert run.ops.shape_mismatches == 0


def test_two_ranks_replay_together(replay, shared):
    run = replay(shared / "recorded" / "ddp")
    assert {op.status for op in run.calls} == {"ran"}
    assert {op.rank for op in run.calls if op.name == "c10d::allreduce_"} == {0, 1}


def test_one_addmm_gets_its_transposed_weight(replay, shared):
    trace = open_rank(shared / "traces" / "param" / "linear_et.json.gz")
    chosen = selection.of_nodes(trace, trace.nodes.filter(source_id=14)["id"].to_list())
    (call,) = plan(draft(chosen.shares[0], Settings(), [], [])).calls
    assert [arg.shape for arg in call.args[:3]] == [[1024], [512, 1024], [1024, 1024]]
    assert call.args[2].strides == [1, 1024]
    (op,) = replay(chosen).calls
    assert (op.name, op.shapes_match, op.recorded_ns) == ("aten::addmm", True, None)
