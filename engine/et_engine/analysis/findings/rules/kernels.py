"""What the GPU runs: too little at a time, in the wrong precision, or simply a lot."""

import re
from collections.abc import Iterator

import numpy as np

from et_engine.analysis.findings.case import HEAVY_SHARE, Case
from et_engine.analysis.findings.causes import LONG_NS, Causes
from et_engine.analysis.findings.change import HALF, Change
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.findings.practice import SEE_INTO_GRAPH, WHOLE_GRAPH, either
from et_engine.analysis.findings.rules.peak import against_peak
from et_engine.analysis.gpu.work import DeviceWork
from et_engine.analysis.roofline.peaks import devices_used
from et_engine.arrays.types import Ints, Mask
from et_engine.base.units import duration, share
from et_engine.base.words import counted
from et_engine.model.arguments import signature
from et_engine.model.schema import Kind

TINY_NS = 20_000
"""About what eager PyTorch takes to dispatch an op: a shorter kernel cannot keep the GPU busy."""
SHORTEST_RUN = 10
_FP32_PRODUCT = r"(?i)(^|_)s(gemm|cudnn)|f32f32_f32f32_f32.*ffma"
_ON_TENSOR_CORES = r"(?i)tf32|tensorop|s1688|s884|wmma|fp16|bf16"
_TF32_SINCE, _TENSOR_CORES_SINCE = 8, 7


def tiny_kernels(case: Causes) -> Iterator[Finding]:
    """The cost is the GPU's idle time within the runs, not the kernels' own."""
    found = [each for work in case.gpus.work.values() for each in _tiny_on_one_gpu(case, work)]
    yield from sorted(found, key=lambda each: -each.cost_ns)[:1]


def _tiny_on_one_gpu(case: Causes, work: DeviceWork) -> Iterator[Finding]:
    is_tiny = work.end - work.start < TINY_NS
    free = np.minimum(np.maximum.accumulate(work.end)[:-1], work.start[1:])
    gap = work.start[1:] - free
    joins = is_tiny[1:] & is_tiny[:-1] & (gap < LONG_NS)
    whole_gap = gap  # A fix also closes those in which the path is elsewhere.
    gap = gap - (case.unknown | case.stalled).during(free, work.start[1:])
    run = np.append(0, np.cumsum(~joins))
    is_long = np.bincount(run) >= SHORTEST_RUN
    idle = np.where(is_long, np.bincount(run[1:], np.where(joins, gap, 0), len(is_long)), 0)
    if not case.matters(cost := int(idle.sum())):
        return
    members = work[is_long[run]]
    is_replayed = case.is_named(members.call, "GraphLaunch").mean() > 0.5
    closed, practice = joins & is_long[run[1:]], case.practice
    fuse = practice.compile or "fusing them"
    yield Finding(
        "tiny_kernels",
        "Runs of tiny kernels leave the GPU idle",
        cost,
        int(work.ids[np.searchsorted(run, idle.argmax())]),
        f"{counted(len(members), 'device event')} in {counted(int(is_long.sum()), 'run')} "
        f"typically take {duration(int(np.median(members.end - members.start)))}, with "
        f"{duration(cost // (len(members) - int(is_long.sum())))} between one and the next.",
        f"They are in a graph already, so make them fewer, by {either(fuse, 'a larger batch')}."
        if is_replayed
        else f"Launch fewer, by {either(fuse, practice.graph, 'a larger batch')}.",
        Change("the gaps within each run close", gaps=(work.ids[1:][closed], whole_gap[closed])),
    )


def fp32_products(case: Case) -> Iterator[Finding]:
    """Told by the kernel's name, since an op's dtype does not say whether TF32 was allowed."""

    def fits(ids: Ints) -> Mask:
        return case.is_named(ids, _FP32_PRODUCT) & ~case.is_named(ids, _ON_TENSOR_CORES)

    products = case.running.only(fits(case.running.ids))
    if not case.matters(products.total):
        return
    kernel = case.worst_in_scope(products)
    generation = _generation(case, kernel)
    if generation < _TENSOR_CORES_SINCE:
        return
    op = case.caller(kernel)
    switch = 'Call torch.set_float32_matmul_precision("high")'
    if re.search(r"cudnn|conv|fprop|[dw]grad", case.trace.name(kernel) + case.trace.name(op)):
        switch = "Set torch.backends.cudnn.allow_tf32 = True"
    yield Finding(
        "fp32_matmul",
        "fp32 matrix products miss the tensor cores",
        products.total,
        op,
        f"{counted(len(products.ids), 'kernel')} on the path, such as "
        f"{case.label(kernel)}{_launched_by(case, op)}. Tensor cores would take a "
        "fraction of this time.",
        f"{switch} for TF32, or use torch.autocast with bfloat16."
        if generation >= _TF32_SINCE
        else "Use torch.autocast with float16 and a GradScaler; this GPU has no TF32.",
        Change("they run three times as fast", 1 / 3, fits),
    )


def heaviest_on_device(case: Causes) -> Iterator[Finding]:
    """No fault, but where to begin when the GPU is the limit."""
    running = case.running.only(case.col.kind[case.running.ids] != Kind.COMM)
    running = running.only(~case.is_named(running.ids, "Pageable"))
    chief = case.costliest_name(running)
    if chief.total < max(1, HEAVY_SHARE * case.length):
        return
    rate, suggestion = against_peak(case, chief.worst)
    if case.is_named(chief.ids[:1], r"(?i)DtoD|Device_?To_?Device")[0]:
        suggestion = "Copy less: look for cat, clone and contiguous, and write results in place."
    elif case.is_named(chief.ids[:1], WHOLE_GRAPH)[0]:
        suggestion = SEE_INTO_GRAPH
    elif case.col.kind[chief.worst] == Kind.MEMCPY:
        suggestion = "Copy less, or earlier and on a stream of its own, so that compute hides it."
    yield Finding(
        "heavy_kernel",
        f"The heaviest on the GPU is {case.label(chief.worst)}",
        chief.total,
        case.worst_in_scope(chief),
        f"{counted(len(chief.ids), 'run')} on the path, {share(chief.total / running.total)} of "
        f"the GPU's work there. The longest takes {duration(int(case.col.dur[chief.worst]))}"
        f"{_launched_by(case, case.caller(chief.worst))}.{rate}",
        suggestion,
        Change("it takes half as long", HALF, case.named_like(chief.ids[:1])),
    )


def _launched_by(case: Case, op: int) -> str:
    """`, from aten::mm on f32[8,8], f32[8,8]`, as far as that is known."""
    if case.col.kind[op] != Kind.OP:
        return ""
    shapes = [str(each) for each in signature(case.trace, op).inputs if each.shape][:2]
    return f", from {case.label(op)}" + (f" on {', '.join(shapes)}" if shapes else "")


def _generation(case: Case, kernel: int) -> int:
    """NVIDIA's major compute capability, from the header or else the kernel's name; or 0."""
    devices = devices_used(case.trace)
    if devices and (major := devices[0].compute_major) is not None:
        return major
    name = case.trace.name(kernel)
    by_name = {"volta": 7, "turing": 7, "ampere": 8, "cutlass_80": 8, "sm80": 8, "sm90": 9}
    return next((major for word, major in by_name.items() if word in name), 0)
