"""Where the host's own time goes."""

from collections.abc import Iterator

import numpy as np

from et_engine.analysis.findings.case import HEAVY_SHARE, Costs
from et_engine.analysis.findings.causes import LONG_NS, Causes
from et_engine.analysis.findings.change import HALF, Change
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.findings.practice import PRODUCT, either, is_mostly_long
from et_engine.analysis.findings.rules.kernels import tiny_kernels
from et_engine.arrays.types import Ints, Mask
from et_engine.base.units import duration, share
from et_engine.base.words import counted
from et_engine.model.arguments import signature
from et_engine.model.schema import CALLS, Kind, among

FEWEST_UPDATES = 16
"""In-place ops in one optimizer step. Fewer are not worth batching."""
FEWEST_OPS = 50
"""Fewer than this are single slow ops, and no overhead of dispatch."""
_UPDATE = r"^aten::(add|sub|mul|div|lerp|addcmul|addcdiv|zero)_$"
DISPATCH_SHARE = 0.25
_CAN_FUSE = ("Adam.", "AdamW.", "SGD.")
_CAN_BATCH = ("Adadelta.", "Adagrad.", "Adamax.", "ASGD.", "NAdam.", "RAdam.", "RMSprop.", "Rprop.")
_OVERHEAD_NS = 10_000  # Of an op on the CPU. The rest is arithmetic.
_OVERHEAD_LEFT = 0.15  # A fused optimizer still gathers its tensors in Python.
_OVERHEAD_LEFT_ON_CPU = 0.3  # There it also runs a kernel for each.
_ADAM_LEFT = 0.25  # Of its arithmetic on the CPU: one pass over memory replaces many.
_MOST_CALLS = 8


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
            _for_optimizer(case, name),
            _fused(case, calls.worst, ops),
        )


def _for_optimizer(case: Causes, name: str) -> str:
    if name.endswith("zero_grad"):
        return "Call zero_grad(set_to_none=True)."
    if name.startswith(_CAN_FUSE) or (name.startswith("Adagrad.") and not case.on_gpu):
        return f"Pass fused=True to the optimizer{', or else foreach=True' if case.on_gpu else ''}."
    if name.startswith(_CAN_BATCH):
        return "Pass foreach=True to the optimizer, or compile its step."
    return "Update all the tensors at once, with the torch._foreach ops."


def _fused(case: Causes, call: int, ops: Ints) -> Change:
    """`ops` are those of one `call` of the optimizer."""
    col, calls = case.col, case.find(r"^Optimizer\.")
    calls = case.outermost(calls[col.name[calls] == col.name[call]])
    # An op that was interrupted would pass for arithmetic, so each counts at its quickest.
    alike = calls[col.size[calls] == col.size[call]][:_MOST_CALLS]
    on_host = ops[col.device_total[ops] == 0]
    quickest = col.dur[alike[:, None] + (on_host - call)].min(axis=0)
    arithmetic = int((quickest - _OVERHEAD_NS).clip(min=0).sum()) / max(1, col.dur[alike].min())
    overhead_left = _OVERHEAD_LEFT if col.device_total[call] else _OVERHEAD_LEFT_ON_CPU
    arithmetic_left = _ADAM_LEFT if case.is_named(alike[:1], r"#AdamW?\.step")[0] else 1
    change = Change("one call updates all the tensors", events=case.inside(calls))
    return change.scaled(arithmetic_left * arithmetic + overhead_left * (1 - arithmetic))


def dispatch(case: Causes) -> Iterator[Finding]:
    """Eager overhead that keeps the GPU idle, where runs of tiny kernels do not already say so."""
    least = max(1, DISPATCH_SHARE * case.length)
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

    def is_quick(ids: Ints) -> Mask:
        is_call = among(case.col.kind[ids], CALLS | {Kind.OP})
        return is_call & (case.col.self_time[ids] < LONG_NS) & case.is_unclaimed(ids)

    yield Finding(
        "dispatch",
        "Ops are issued more slowly than the GPU runs them",
        cost,
        chief.worst,
        f"{counted(len(ops), 'op')} take {duration(own.total)} of the host's time, while the GPU "
        f"runs {counted(len(case.work), 'device event')} in "
        f"{duration(case.busy_ns)}. "
        f"The most is under {case.label(chief.worst)}: {duration(chief.total)}.",
        f"Issue fewer ops, by {case.practice.fewer_launches}.",
        Change("issuing them takes no time, as in a graph's replay", events=is_quick),
    )


def heaviest_on_host(case: Causes) -> Iterator[Finding]:
    """No fault, but where to begin when the host is the limit."""
    if case.by_kind["cpu"] < HEAVY_SHARE * case.length or case.is_saturated:
        return
    ops = case.unclaimed(case.own_time({Kind.OP, Kind.OTHER}))
    chief = case.costliest_name(ops)
    if chief.total < max(1, HEAVY_SHARE * case.length):
        return
    is_alike = case.named_like(chief.ids[:1])
    yield Finding(
        "heavy_op",
        f"The heaviest on the host is {case.label(chief.worst)}",
        chief.total,
        chief.worst,
        f"{counted(len(chief.ids), 'call')} on the path, {share(chief.total / ops.total)} of the "
        f"ops' own time there. The longest takes {duration(int(chief.ns.max()))}.",
        _for_heavy_op(case, chief),
        Change("it takes half as long", HALF, lambda ids: is_alike(ids) & case.is_unclaimed(ids)),
    )


def _for_heavy_op(case: Causes, chief: Costs) -> str:
    if case.col.category[chief.worst] == case.trace.category_code("system_call"):
        return "The thread is in a system call: look at what the code around it waits for."
    if not case.on_gpu and is_mostly_long(chief, 2 * _OVERHEAD_NS):
        is_wide = (case.practice.bits(chief.worst) or 0) > 16
        narrower = "bfloat16" if is_wide and case.is_named(chief.ids[:1], PRODUCT)[0] else None
        remedies = either("another torch.set_num_threads()", narrower, case.practice.compile)
        if not any(each.shape for each in signature(case.trace, chief.worst).inputs):
            return f"Run it on less data, or try {remedies}."
        return f"`et-tui hotspots --by shape` shows which sizes cost most. Or try {remedies}."
    if not is_mostly_long(chief, LONG_NS):
        return "This is the fixed cost of each call, so make fewer and larger ones."
    return "No dispatch takes this long: it computes on the CPU, sets something up, or is blocked."
