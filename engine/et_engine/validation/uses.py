"""What a rank's trace is good for, and the option that would add each thing that it lacks."""

from typing import NamedTuple

import numpy as np

from et_engine.analysis.dataflow import has_tensors
from et_engine.arrays.types import NONE
from et_engine.model.arguments import signatures
from et_engine.model.schema import DEVICE_WORK, FRAMES, Kind, among
from et_engine.model.trace import RankTrace

_SAMPLE = 500  # Shapes are recorded for all ops or for none, but some ops take nothing.
_ADD_ET = "execution_trace_observer=ExecutionTraceObserver().register_callback(FILE)"


class Capability(NamedTuple):
    gives: str
    option: str


USES = {
    "times": Capability(
        "timeline, hotspots, critical path", "export_chrome_trace(FILE), and open both"
    ),
    "gpu": Capability(
        "kernels, idle time", "activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]"
    ),
    "steps": Capability(
        "--step, stragglers", "schedule=schedule(...), and call step() each iteration"
    ),
    "shapes": Capability("FLOPs, roofline", "record_shapes=True"),
    "source": Capability("modules, source lines", "with_stack=True"),
    "memory": Capability("allocations, the peak", "profile_memory=True"),
    "dataflow": Capability("producers, consumers, tensors", _ADD_ET),
    "replay": Capability("running ops again", f"record_shapes=True, or better {_ADD_ET}"),
}


def uses_of(trace: RankTrace) -> set[str]:
    """The keys of `USES` that a rank's trace serves."""
    col, kinds = trace.col, trace.col.kind
    ops = np.flatnonzero(kinds == Kind.OP)
    sample = ops[:: len(ops) // _SAMPLE + 1]
    inputs = [each.inputs for each in signatures(trace, sample)]
    shaped = sample[np.array([*map(bool, inputs)], np.bool_)]
    tensors = [argument for each in inputs for argument in each if argument.is_tensor]
    instants = {trace.names[code] for code in np.unique(trace.table.instants.name)}
    followed = col.et_match if trace.table.unlinked else col.et_event
    found = {
        "times": trace.has_times,
        "gpu": among(kinds, DEVICE_WORK).any(),
        "steps": len(trace.steps),
        "shapes": len(shaped) and (not tensors or any(each.dtype for each in tensors)),
        "source": among(kinds, FRAMES).any(),
        "memory": "[memory]" in instants,
        "dataflow": has_tensors(trace) and (followed[shaped] != NONE).any(),
        "replay": len(shaped) and any(name.startswith("aten::") for name in trace.names),
    }
    return {use for use, holds in found.items() if holds}
