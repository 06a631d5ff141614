"""What a trace says of how a kernel was launched and compiled."""

import re
from typing import Any, NamedTuple

from et_engine.analysis.source.provenance import host_of
from et_engine.model import side_tables
from et_engine.model.details import CompiledKernel, Launch
from et_engine.model.schema import DEVICE_WORK, Kind
from et_engine.model.trace import RankTrace

_REGION = re.compile(r"Torch-Compiled Region.*|CompiledFunction(?:Backward)?")
_GRAPH = re.compile(r"## Call CompiledFxGraph (\w+) ##")
_INDUCTOR = re.compile(r"triton_([a-z]{3})_fused_(\w+?)_\d+")
_INDUCTOR_KINDS = {
    "poi": "pointwise", "red": "reduction", "per": "persistent reduction", "tem": "template",
    "for": "foreach", "spl": "split scan",
}  # fmt: skip


class Compiled(NamedTuple):
    """Each is None, or empty, where it was not recorded."""

    region: str | None
    graph: str | None
    """The key of the graph in Inductor's cache."""
    fusion: str | None
    """What the kernel's name says, as `pointwise of add_mul`."""
    settings: dict[str, Any]
    file: str | None
    """The generated Python file."""


def launch_of(trace: RankTrace, kernel: int) -> Launch:
    """ROCm can leave the grid on the call, so that fills in what the kernel lacks."""
    return side_tables.filled_in(*side_tables.launches(trace, [kernel, host_of(trace, kernel)]))


def compiled(trace: RankTrace, node: int) -> Compiled:
    """The `torch.compile` region around a node, and its Triton kernel if it is one."""
    host = host_of(trace, node)
    inward = [host, *reversed(trace.ancestors(host))]
    names = [trace.name(above) for above in inward]
    region = next((name for name in names if _REGION.fullmatch(name)), None)
    graph = next((found[1] for found in map(_GRAPH.fullmatch, names) if found), None)
    fusion, kernel = None, CompiledKernel()
    if trace.kind_of(node) in DEVICE_WORK | {Kind.OP, Kind.LAUNCH}:
        if found := _INDUCTOR.fullmatch(trace.name(node)):
            fusion = f"{_INDUCTOR_KINDS.get(found[1], found[1])} of {found[2]}"
        op = next((above for above in inward if trace.col.kind[above] == Kind.OP), None)
        if op is not None and "triton" in trace.name(op):
            (kernel,) = side_tables.compiled_kernels(trace, [op])
    return Compiled(region, graph, fusion, kernel.settings, kernel.file)
