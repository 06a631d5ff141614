"""Where the host's own time goes."""

from collections.abc import Iterator

import numpy as np

from et_engine.analysis.findings.case import HEAVY_SHARE
from et_engine.analysis.findings.causes import LONG_NS, Causes
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.findings.rules.kernels import tiny_kernels
from et_engine.base.units import duration, share
from et_engine.base.words import counted
from et_engine.model.schema import Kind

FEWEST_UPDATES = 16
"""In-place ops in one optimizer step. Fewer are not worth batching."""
FEWEST_OPS = 50
"""Fewer than this are single slow ops, and no overhead of dispatch."""
_UPDATE = r"^aten::(add|sub|mul|div|lerp|addcmul|addcdiv|zero)_$"
_DISPATCH_SHARE = 0.25


def optimizer_loop(case: Causes) -> Iterator[Finding]:
    for method in ("step", "zero_grad"):
        calls = case.host_time(case.outermost(case.find(rf"^Optimizer\.{method}#")))
        if not case.matters(calls.total):
            continue
        # Every call of an optimizer does the same, so one tells whether it loops.
        ids = np.arange(calls.worst, calls.worst + case.col.size[calls.worst])
        ops = case.outermost(ids[case.is_named(ids, "^aten::")])
        is_update = case.is_named(ops, _UPDATE)
        if case.col.device_total[calls.worst]:  # A fused optimizer still counts steps on the host.
            is_update &= case.col.device_total[ops] > 0
        updates = int(is_update.sum())
        if updates < FEWEST_UPDATES or "#Fused" in case.trace.name(calls.worst):
            continue
        calls = calls.only(case.col.name[calls.ids] == case.col.name[calls.worst])
        name = case.label(calls.worst).partition("#")[2]
        yield Finding(
            "optimizer_loop",
            f"{name} loops over the parameters",
            calls.total,
            calls.worst,
            f"One call runs {counted(len(ops), 'op')}, of which {updates:,} each update a single "
            f"tensor, and takes {duration(int(case.col.dur[calls.worst]))}.",
            "Call zero_grad(set_to_none=True)."
            if method == "zero_grad"
            else "Pass fused=True to the optimizer"
            + (", or else foreach=True" if case.on_gpu else "")
            + ". In one of your own, use the torch._foreach ops.",
        )


def dispatch(case: Causes) -> Iterator[Finding]:
    """Eager overhead that keeps the GPU idle, where runs of tiny kernels do not already say so."""
    least = max(1, _DISPATCH_SHARE * case.length)
    if not len(case.work) or min(case.by_kind["cpu"], case.idle_ns) < least:
        return
    own = case.dispatching
    cost = min(own.total, case.idle_ns)
    if cost < least or any(2 * found.cost_ns >= cost for found in tiny_kernels(case)):
        return
    ops = own.ids[case.col.kind[own.ids] == Kind.OP]
    if len(ops) < FEWEST_OPS:
        return
    chief = case.costliest_name(case.beneath(case.outermost(ops), own))
    yield Finding(
        "dispatch",
        "Ops are issued more slowly than the GPU runs them",
        cost,
        chief.worst,
        f"{counted(len(ops), 'op')} take {duration(own.total)} of the host's time, while the GPU "
        f"runs {counted(len(case.work), 'device event')} in "
        f"{duration(case.busy_ns)}. "
        f"The most is under {case.label(chief.worst)}: {duration(chief.total)}.",
        'Issue fewer ops: torch.compile, a CUDA graph (mode="reduce-overhead"), or a larger batch.',
    )


def heaviest_on_host(case: Causes) -> Iterator[Finding]:
    """No fault, but where to begin when the host is the limit."""
    if case.by_kind["cpu"] < HEAVY_SHARE * case.length or case.is_saturated:
        return
    ops = case.unclaimed(case.own_time({Kind.OP, Kind.OTHER}))
    chief = case.costliest_name(ops)
    if chief.total < max(1, HEAVY_SHARE * case.length):
        return
    yield Finding(
        "heavy_op",
        f"The heaviest on the host is {case.label(chief.worst)}",
        chief.total,
        chief.worst,
        f"{counted(len(chief.ids), 'call')} on the path, {share(chief.total / ops.total)} of the "
        f"ops' own time there. The longest takes {duration(int(chief.ns.max()))}.",
        _for_heavy_op(case, int(chief.ns.max())),
    )


def _for_heavy_op(case: Causes, own_ns: int) -> str:
    if not case.on_gpu:
        return (
            "`et-tui hotspots --by shape` shows which sizes cost most. Check "
            "torch.get_num_threads(), and try bfloat16 or torch.compile."
        )
    if own_ns < LONG_NS:
        return "This is the fixed cost of each call, so make fewer and larger ones."
    return "No dispatch takes this long: it computes on the CPU, sets something up, or is blocked."
