"""torch.compile at work, or falling back to Python."""

from collections.abc import Iterator

import numpy as np

from et_engine.analysis.findings.causes import Causes
from et_engine.analysis.findings.finding import Finding
from et_engine.base.units import duration
from et_engine.base.words import counted

_REGION = r"^Torch-Compiled Region"
_RESUMED = r"torch_dynamo_resume_in_"
_GRAPH = r"^CompiledFunction|^## Call CompiledFxGraph|^triton_"


def compilation(case: Causes) -> Iterator[Finding]:
    compiling = case.compiling
    if not case.matters(compiling.total):
        return
    yield Finding(
        "compilation",
        "Code is compiled during the profile",
        compiling.total,
        compiling.worst,
        f"{counted(int((compiling.ns > 0).sum()), 'compilation')}, the longest "
        f"{duration(int(compiling.ns.max()))} in {case.label(compiling.worst)}.",
        "If this is the first run, profile after it. If it recurs, TORCH_LOGS=recompiles names "
        "the guard that fails; for changing shapes, use torch._dynamo.mark_dynamic.",
    )


def graph_breaks(case: Causes) -> Iterator[Finding]:
    """After a break Dynamo calls the rest of the function, so one region nests in another."""
    regions = case.find(_REGION)
    outer = case.outermost(regions)
    breaks = max(np.setdiff1d(regions, outer), case.find(_RESUMED), key=len)
    breaks = breaks[case.is_within(breaks, outer)]
    if not len(breaks):
        return
    broken = case.host_time(np.unique(outer[np.searchsorted(outer, breaks, side="right") - 1]))
    compiled = case.outermost(np.union1d(case.find(_GRAPH), case.compiling.ids))
    cost = broken.total - case.host_time(compiled[case.is_within(compiled, broken.ids)]).total
    if case.matters(cost):
        yield Finding(
            "graph_break",
            "Graph breaks split the compiled code",
            cost,
            broken.worst,
            f"{counted(len(breaks), 'break')} in {counted(len(broken.ids), 'call')} of compiled "
            "code. The cost is the host's time between the graphs: guards, Python and eager ops.",
            "TORCH_LOGS=graph_breaks names the lines; fullgraph=True makes each an error.",
        )
