import json
import subprocess
import sys

import pytest

from et_engine.analysis.findings import findings
from et_engine.analysis.steps.parts import ON_DEVICE, ON_HOST
from et_engine.analysis.steps.table import step_table
from et_engine.model.scope import WHOLE
from tests.build import annotation, kernel, kineto_text, launch, op, run_json, saved, step, trace_of
from tests.engine.analysis.steps.programs import NODE, US, at, micro_batch, training


def parts(*events, keys=ON_HOST):
    row = step_table(trace_of(*events), WHOLE).row(0, named=True)
    return {part: row[key] // US for part, key in keys.items() if row[key]}


def test_a_part_is_the_stretch_between_its_bounds_and_not_the_sum_of_its_ops():
    expected = {"data": 10, "forward": 20, "backward": 30, "optimizer": 40, "other": 5}
    assert parts(*training([True])) == expected


def test_micro_batches_within_a_step_are_counted_and_added_up():
    events = [at(step, 0, 0, 130), *micro_batch(0), *micro_batch(60)]
    assert parts(*events) == {"data": 20, "forward": 40, "backward": 60, "other": 10}
    assert step_table(trace_of(*events), WHOLE)["micro_batches"].to_list() == [2]


def test_an_optimizer_with_a_closure_has_only_what_follows_the_backward_pass():
    events = [at(step, 0, 0, 70), at(annotation, "Optimizer.step#SGD.step", 11, 59)]
    assert parts(*events, *micro_batch(0)) == {
        "data": 10, "forward": 20, "backward": 30, "optimizer": 10
    }  # fmt: skip


def test_with_no_loader_data_ends_with_the_op_that_makes_the_batch_or_is_unknown():
    rest = [at(step, 0, 0, 60), at(op, "aten::linear", 30, 5), at(op, NODE, 40, 20)]
    made = parts(*rest, at(op, "aten::randn", 10, 2))
    assert made == {"data": 12, "forward": 28, "backward": 20}
    assert parts(*rest) == {"forward": 10, "backward": 20, "other": 30}
    assert step_table(trace_of(*rest), WHOLE)["data_ns"].to_list() == [None]


def test_kernels_belong_to_the_part_that_launched_them_and_hide_communication():
    events = [
        *training([True]),
        *(launch(t * US, US // 2, number) for number, t in enumerate((26, 31, 32, 70), 1)),
        kernel("gemm", 40 * US, 50 * US, 1),
        kernel("gemm", 90 * US, 60 * US, 2),
        kernel("ncclDevKernel_AllReduce", 140 * US, 30 * US, 3, stream=9),
        kernel("adam", 170 * US, 30 * US, 4),
    ]
    on_device = {"forward": 50, "backward": 60, "communication": 20, "optimizer": 30, "idle": 40}
    assert parts(*events, keys=ON_DEVICE) == on_device
    assert parts(*events)["other"] == 100


def test_steps_with_an_optimizer_are_no_outliers_among_micro_batches():
    trace = trace_of(*training([True, False, False, False] * 3 + [True]))
    rows = step_table(trace, WHOLE)
    assert rows["accumulates"].to_list()[:5] == [False, True, True, True, False]
    assert rows["outlier"].is_null().all()
    assert not {"warm_up", "slow_step"} & set(findings(trace, WHOLE)["rule"])


def test_a_diff_is_blind_to_the_share_of_optimizer_steps_and_names_the_part():
    def file(*args):
        return saved(kineto_text(*training(*args)))

    before = file([False, False, False, True] * 2)
    assert run_json("diff", before, file([True, False, False, False, True]))["step"]["percent"] == 0
    change = run_json("diff", before, file([False, False, False, True] * 2, 50))["parts"][0]
    assert (change["part"], change["change_ns"]) == ("backward", 20 * US)


def test_flops_are_held_against_the_peak_over_the_whole_period():
    shapes = {"Input Dims": [[1000, 1000]] * 2, "Input type": ["c10::BFloat16"] * 2}
    events = [at(step, 0, 0, 100), at(op, "aten::mm", 0, 9, **shapes), at(op, NODE, 50, 9)]
    events += [launch(US, US, 1), kernel("gemm", 5 * US, 10 * US, 1)]
    device = {"id": 0, "name": "NVIDIA A100-SXM4-80GB", "numSms": 108, "totalGlobalMem": 80 << 30}
    row = step_table(trace_of(*events, deviceProperties=[device]), WHOLE).row(0, named=True)
    assert (row["flops"], row["tflops_per_s"]) == (2e9, pytest.approx(20))
    assert row["peak_share"] == pytest.approx(20 / 312)


PROGRAM = """
import json, time, torch
from torch.utils.checkpoint import checkpoint

class Data(torch.utils.data.Dataset):
    def __len__(self): return 8
    def __getitem__(self, at):
        time.sleep(0.15)
        return torch.randn(8)

class Block(torch.nn.Linear):
    def forward(self, x):
        began = time.perf_counter()
        try:
            time.sleep(0.1)
            return super().forward(x).tanh()
        finally:
            blocks.append(time.perf_counter() - began)

first, block = torch.nn.Linear(8, 8), Block(8, 8)
optimizer = torch.optim.SGD([*first.parameters(), *block.parameters()], lr=0.1)
loader, clock = iter(torch.utils.data.DataLoader(Data())), []
for number in range(8):
    blocks, t0 = [], time.perf_counter()
    x = next(loader)
    t1 = time.perf_counter()
    time.sleep(0.1)
    hidden = first(x)
    hidden.register_hook(lambda _: time.sleep(0.25))
    loss = checkpoint(block, hidden, use_reentrant=bool(number % 2)).sum()
    t2 = time.perf_counter()
    loss.backward()
    t3 = time.perf_counter()
    optimizer.step()
    optimizer.zero_grad()
    clock.append([t1 - t0, t2 - t1, t3 - t2 - blocks[1], blocks[1]])
json.dump(clock, open("clock.json", "w"))
"""


def test_a_real_program_with_sleeps_divides_as_its_own_clock_says(tmp_path):
    """Its steps take turns at reentrant and other checkpointing."""
    pytest.importorskip("torch")
    (tmp_path / "train.py").write_text(PROGRAM)
    record = [sys.executable, "-c", "from et_tui.cli.main import main; main()", "record", "-o", "t"]
    subprocess.run([*record, "--", sys.executable, "train.py"], cwd=tmp_path, check=True)
    clock, rows = (
        json.loads((tmp_path / "clock.json").read_text()),
        run_json("steps", tmp_path / "t")["rows"],
    )
    assert len(rows) > 1
    for row in rows:
        ours = [row[f"{part}_ns"] / 1e9 for part in ("data", "forward", "backward", "recompute")]
        assert ours == pytest.approx(clock[row["step"]], rel=0.1)
        assert sum(row[key] for key in ON_HOST.values()) == row["period_ns"]
