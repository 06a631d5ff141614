"""FLOPs, bytes and times against the reports that TraceLens wrote for the public traces."""

import ast
import csv

import polars as pl
import pytest

from et_engine import Scope
from et_engine.analysis.hotspots.ranking import hotspots
from et_engine.analysis.roofline.bounds import roofline
from tests.build import open_rank

REPORTS = [
    *(f"{name}/GEMM" for name in ("h100_bert_small", "h100_qwen", "mi300_bert_small")),
    *(f"{name}/SDPA_fwd" for name in ("h100_bert_small", "h100_qwen", "mi300_bert_small")),
    *("mi300_resnet_train/GEMM", "mi300_resnet_train/CONV_fwd", "vllm_decode/GEMM"),
]


def _open(shared, name):
    folder = shared / "traces/tracelens"
    return open_rank(folder / name if name == "vllm_decode" else folder / f"{name}.json.gz")


def _first_two_shapes(row):
    dims = ast.literal_eval(row["Input Dims_first"])[:2]
    return [",".join(map(str, shape)) for shape in dims]


@pytest.mark.parametrize("report", REPORTS)
def test_flops_and_bytes_equal_those_of_tracelens(shared, report):
    name = report.split("/")[0]
    traces = [_open(shared, name)]
    if name == "vllm_decode":  # TraceLens also lists the wrappers, which ran only in the capture.
        traces.append(open_rank(shared / "traces/tracelens" / name / "capture_traces"))
    ours = pl.concat(hotspots(trace, Scope(), by="shape") for trace in traces).drop_nulls("flops")
    with (shared / f"expected/tracelens/{report}.csv").open() as file:
        theirs = list(csv.DictReader(file))
    assert theirs
    for row in theirs:
        wanted = _first_two_shapes(row)
        found = {
            (flops, nbytes)
            for shapes, flops, nbytes in ours.filter(op=row["name"])[
                "shapes", "flops", "bytes"
            ].rows()
            if [word.partition("[")[2][:-1] for word in shapes.split()[:2]] == wanted
        }
        flops = round(float(row["GFLOPS_first"]) * 1e9)
        nbytes = round(float(row["Data Moved (MB)_first"]) * 2**20)
        assert (flops, nbytes) in found, (row["name"], wanted)


def test_a_product_has_the_calls_and_the_kernel_time_that_tracelens_gives(shared):
    rows = roofline(_open(shared, "h100_bert_small"), Scope()).rows
    (ours,) = rows.filter(op="aten::addmm", flops=73_996_800).to_dicts()
    with (shared / "expected/tracelens/h100_bert_small/GEMM.csv").open() as file:
        (theirs,) = [row for row in csv.DictReader(file) if row["GFLOPS_first"] == "0.0739968"]
    assert ours["calls"] == int(theirs["name_count"])
    assert ours["time_ns"] == pytest.approx(float(theirs["Kernel Time (µs)_sum"]) * 1000, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "device"), [("h100_qwen", "H100-SXM"), ("mi300_resnet_train", "MI300X")]
)
def test_no_op_of_a_real_trace_is_faster_than_its_device(shared, name, device):
    result = roofline(_open(shared, name), Scope())
    assert result.peaks.name == device
    assert 0 < result.rows.filter(bound="compute")["peak_share"].max() < 1
