"""The rules. Each is a function from a case to the findings in it that matter."""

from collections.abc import Callable, Iterator

from et_engine.analysis.findings.causes import Causes
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.findings.rules import (
    collectives,
    compiler,
    feeding,
    host,
    kernels,
    pauses,
    peak,
    recording,
    runtime,
    steps,
    syncs,
)

RULES: tuple[Callable[[Causes], Iterator[Finding]], ...] = (
    recording.lost_records,
    recording.profiler_stalls,
    syncs.blocking_syncs,
    feeding.data_loader,
    feeding.pageable_copies,
    collectives.exposed_collectives,
    collectives.host_collectives,
    compiler.compilation,
    compiler.recompilation,
    compiler.graph_breaks,
    steps.warm_up,
    steps.slow_steps,
    runtime.start_up,
    runtime.allocator_calls,
    runtime.unexplained_gaps,
    kernels.tiny_kernels,
    kernels.fp32_products,
    peak.against_roofline,
    kernels.heaviest_on_device,
    host.optimizer_loop,
    host.dispatch,
    pauses.between_ops,
    host.heaviest_on_host,
)
"""Of two findings with one cost, the earlier rule's comes first."""
