"""Hand-written events and traces that several of these tests share. Times are nanoseconds."""

import gzip
import json
from decimal import Decimal

from et_engine.analysis.source.autograd import WRAPPER
from tests.build import PID, frame, kernel, launch, op, span

AUTOGRAD = PID + 1
RUN_BACKWARD = "<built-in method run_backward of torch._C._EngineBase object at 0x7f00>"


def module(name, start, dur, **more):
    return frame(f"nn.Module: {name}", start, dur, **more)


def forward(name, start, dur, sequence, **more):
    return op(name, start, dur, **{"Sequence number": sequence, "Fwd thread id": 0}, **more)


def backward(name, start, dur, sequence=None, tid=AUTOGRAD):
    numbers = {} if sequence is None else {"Sequence number": sequence, "Fwd thread id": 1}
    return op(WRAPPER + name, start, dur, tid=tid, **numbers)


def allocation(time, nbytes, address, total, *, device=0, reserved=0, name="[memory]", **more):
    """`device=None` is the CPU. A negative size is a free."""
    args = {
        "Device Type": int(device is not None),
        "Device Id": -1 if device is None else device,
        "Bytes": nbytes,
        "Total Allocated": total,
        "Total Reserved": reserved,
    }
    args |= {} if address is None else {"Addr": address}
    event = span("cpu_instant_event", name, time, 0, **args, **more)
    del event["dur"]
    return event | {"ph": "i", "s": "t"}


def training():
    """One pass forward on the main thread, and one backward on autograd's.

    step          0 ..1000
      Net_0         100..500, whose forward is 110..490
        Linear_0      120..220: aten::addmm 140..200, with a kernel of 70
        aten::relu    230..260, with a kernel of 5
        Linear_1      300..450: aten::addmm 320..420, with a kernel of 200
      run_backward  600..900
    autograd      AddmmBackward0 610..700 (kernel of 400), ReluBackward0 710..730,
                  AddmmBackward0 740..800 (kernel of 130), AccumulateGrad 810..850
    """
    return [
        frame("train.py(10): step", 0, 1000),
        module("Net_0", 100, 400),
        frame("src/model.py(4): forward", 110, 380),
        module("Linear_0", 120, 100),
        frame("torch/nn/modules/linear.py(124): forward", 130, 80),
        forward("aten::addmm", 140, 60, 7),
        launch(150, 10, 1),
        kernel("gemm", 170, 70, 1),
        forward("aten::relu", 230, 30, 8),
        launch(235, 10, 2),
        kernel("clamp", 250, 5, 2),
        module("Linear_1", 300, 150),
        frame("torch/nn/modules/linear.py(124): forward", 310, 130),
        forward("aten::addmm", 320, 100, 9),
        launch(330, 10, 3),
        kernel("gemm", 350, 200, 3),
        frame(RUN_BACKWARD, 600, 300),
        backward("AddmmBackward0", 610, 90, 9),
        launch(620, 10, 4, tid=AUTOGRAD),
        kernel("gemm_backward", 640, 400, 4),
        backward("ReluBackward0", 710, 20, 8),
        backward("AddmmBackward0", 740, 60, 7),
        launch(750, 10, 5, tid=AUTOGRAD),
        kernel("gemm_backward", 1040, 130, 5),
        backward("torch::autograd::AccumulateGrad", 810, 40),
    ]


def raw_events(path):
    """A file's events as the standard library reads them, with times in whole nanoseconds."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
        events = json.load(file, parse_float=Decimal)["traceEvents"]
    return [e | {key: int(e[key] * 1000) for key in ("ts", "dur") if key in e} for e in events]


def words(app):
    """The screen with each run of spaces and line ends made one space."""
    return " ".join(app.text.split())
