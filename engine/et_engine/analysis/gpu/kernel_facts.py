"""What a trace says of how a kernel was launched and compiled."""

import re
from typing import Any, NamedTuple

from et_engine.analysis.source.provenance import host_of
from et_engine.model.schema import DEVICE_WORK, Kind
from et_engine.model.trace import RankTrace

_REGION = re.compile(r"Torch-Compiled Region.*|CompiledFunction(?:Backward)?")
_GRAPH = re.compile(r"## Call CompiledFxGraph (\w+) ##")
_INDUCTOR = re.compile(r"triton_([a-z]{3})_fused_(\w+?)_\d+")
_INDUCTOR_KINDS = {
    "poi": "pointwise", "red": "reduction", "per": "persistent reduction", "tem": "template",
    "for": "foreach", "spl": "split scan",
}  # fmt: skip
_COUNTER = re.compile(r"[a-z0-9]+__\w+")  # CUPTI's names begin with a hardware unit: smsp__...
_TRITON_KEYS = ("num_warps", "num_stages", "kernel_kwargs")


class Launch(NamedTuple):
    """Each is None where it was not recorded."""

    grid: Any
    block: Any
    registers: Any
    """For each thread."""
    shared_bytes: Any
    occupancy_percent: Any
    counters: dict[str, Any]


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
    own, call = trace.kineto_args([kernel, host_of(trace, kernel)])
    args = call | own
    keys = ("grid", "block", "registers per thread", "shared memory", "est. achieved occupancy %")
    counters = {key: value for key, value in own.items() if _COUNTER.match(key)}
    return Launch._make([*map(args.get, keys), counters])


def compiled(trace: RankTrace, node: int) -> Compiled:
    """The `torch.compile` region around a node, and its Triton kernel if it is one."""
    host = host_of(trace, node)
    inward = [host, *reversed(trace.ancestors(host))]
    names = [trace.name(above) for above in inward]
    region = next((name for name in names if _REGION.fullmatch(name)), None)
    graph = next((found[1] for found in map(_GRAPH.fullmatch, names) if found), None)
    fusion, args = None, {}
    if trace.kind_of(node) in DEVICE_WORK | {Kind.OP, Kind.LAUNCH}:
        if found := _INDUCTOR.fullmatch(trace.name(node)):
            fusion = f"{_INDUCTOR_KINDS.get(found[1], found[1])} of {found[2]}"
        op = next((above for above in inward if trace.col.kind[above] == Kind.OP), None)
        if op is not None and "triton" in trace.name(op):
            entry = trace.et_nodes([op])[0]
            args = (entry.attrs if entry else {}) | trace.kineto_args([op])[0]
    file = args.get("kernel_file")
    settings = {key: args[key] for key in _TRITON_KEYS if args.get(key)}
    return Compiled(
        region, graph, fusion, settings, file if file and isinstance(file, str) else None
    )
