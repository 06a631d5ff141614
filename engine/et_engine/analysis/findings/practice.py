"""What a program does already, so that no advice asks for it again."""

import re
from functools import cached_property

import numpy as np

from et_engine.analysis.compiler_spans import REGION
from et_engine.analysis.findings.case import Case, Costs
from et_engine.analysis.roofline.peaks import devices_used, peaks_of
from et_engine.model.arguments import signature
from et_engine.model.schema import CALLS, Kind

_WIDE = re.compile(r"(?i)sgemm|dgemm|scudnn|tf32|f32f32|_S_?B_|\bfloat\b|\bdouble\b")
_SIXTEEN = re.compile(
    r"(?i)bf16|bfloat16|fp?16|half|hgemm|h884|h1688|_[BH][BH]S_|_HHH?_|nvjet_[th]"
)
_NARROW = re.compile(r"(?i)fp?[84](?!\d)|e4m3|e5m2|e2m1|int[84]|_[fb]8|nvjet_[qro]")
_BITS = {"f64": 64, "f32": 32, "f16": 16, "bf16": 16, "f8": 8, "f4": 8, "i8": 8}
_COMPILED = rf"{REGION}|^CompiledFunction|^triton_(poi|red|per|tem)_|^## Call CompiledFxGraph"
_OTHER_RUNTIME = r"^AscendCL@|^aclnn"
_LEVEL_ZERO = r"^(ur|ze)[A-Z]"
PRODUCT = r"(?i)mm$|gemm|matmul|linear|conv|attention|^Cijk_|nvjet"
WHOLE_GRAPH = r"^CUDA graph( \d+)?$"
"""A graph that was recorded as one piece of device work."""
SEE_INTO_GRAPH = "Profile with --cuda-graph-trace=node to see the kernels in the graph."
_GPU = re.compile(r"\bGPU\b")
_BF16_SINCE = 8
_MOST_NAMES = 20


def bits_of(dtype: str | None) -> int | None:
    """The width of a type that a product can run in. Any under 16 counts as 8."""
    return next((bits for name, bits in _BITS.items() if (dtype or "").startswith(name)), None)


def either(*remedies: str | None) -> str:
    """`a, b or c`, of those that apply."""
    *first, last = filter(None, remedies)
    return f"{', '.join(first)} or {last}" if first else last


class Practice:
    def __init__(self, case: Case) -> None:
        self._case = case

    def bits(self, node: int) -> int | None:
        """The width of the numbers that an op or a kernel works on, if its name or inputs tell."""
        case = self._case
        if case.col.kind[node] != Kind.OP:
            for pattern, bits in ((_NARROW, 8), (_SIXTEEN, 16), (_WIDE, 32)):
                if pattern.search(case.trace.name(node)):
                    return bits
            above = [n for n in case.trace.ancestors(node) if case.col.kind[n] == Kind.OP]
            if not above:
                return None
            node = above[-1]  # Under autocast, only the innermost op has the type that it runs in.
        widths = (bits_of(each.dtype) for each in signature(case.trace, node).inputs if each.shape)
        return min(filter(None, widths), default=None)

    def lower_precision(self, bits: int | None, is_product: bool = True) -> str | None:
        """The next precision down that the device has, as words for a list of remedies."""
        peaks = peaks_of(self._case.trace)
        if bits == 16:
            return "fp8" if is_product and peaks.tflops_in("f8") else None
        if bits is None or bits < 16:
            return None
        lacks_bf16 = any(
            (each.compute_major or _BF16_SINCE) < _BF16_SINCE
            for each in devices_used(self._case.trace)
        )
        return "float16" if lacks_bf16 else "bfloat16"

    @cached_property
    def is_gpu(self) -> bool:
        """False for another kind of accelerator."""
        case = self._case
        return not ((case.col.kind[case.work.ids] == Kind.ACCEL).any() or self._is_other)

    def worded(self, text: str) -> str:
        """With "device" for "GPU", if it is none."""
        return text if not self._case.on_gpu or self.is_gpu else _GPU.sub("device", text)

    @cached_property
    def _is_other(self) -> bool:
        return bool(self._case.trace.name_series.str.contains(_OTHER_RUNTIME).any())

    @cached_property
    def usual_bits(self) -> int | None:
        """The width that the heaviest kernels on the path mostly run in, as far as it is known."""
        case, time = self._case, dict[int, float]()
        work = case.running.only(case.col.kind[case.running.ids] == Kind.KERNEL)
        _, first, which = np.unique(case.col.name[work.ids], return_index=True, return_inverse=True)
        totals = np.bincount(which, work.ns)
        for at in np.argsort(-totals)[:_MOST_NAMES].tolist():
            if bits := self.bits(int(work.ids[first[at]])):
                time[bits] = time.get(bits, 0) + totals[at]
        return max(time, key=lambda bits: time[bits], default=None)

    @cached_property
    def compile(self) -> str | None:
        """`torch.compile`, unless the program uses it."""
        return None if len(self._case.find(_COMPILED, set(Kind))) else "torch.compile"

    @cached_property
    def graph(self) -> str | None:
        """A CUDA graph, unless most of the device's work is replayed from one."""
        case, work = self._case, self._case.work
        if (
            len(work)
            and case.is_named(work.call[work.has_call], "GraphLaunch").sum() > len(work) / 2
        ):
            return None
        is_cuda = self.is_gpu and not len(case.find(_LEVEL_ZERO, CALLS))
        return "a CUDA graph" if is_cuda else "a captured graph"

    @property
    def fewer_launches(self) -> str:
        return either(self.compile, self.graph, "a larger batch")


def is_mostly_long(costs: Costs, long_ns: int) -> bool:
    return 2 * costs.only(costs.ns >= long_ns).total > costs.total
