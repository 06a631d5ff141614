"""The kinds of collective, under the many names that PyTorch and NCCL give them."""

from __future__ import annotations

import re
from functools import lru_cache

from et_engine.base.lazy import pl
from et_engine.base.text import without_anonymous

UNKNOWN = "unknown"
PAIRED = ("send", "recv")
"""Between two ranks."""
ROOTED = ("broadcast", "reduce", "gather", "scatter", *PAIRED)
"""One rank can be done with these before another has begun."""
UNEVEN = ("all_to_all", "send_recv", "gather", "scatter", UNKNOWN)
"""Each rank can pass these a different amount."""

ON_HOST = ("gloo", "mpi")
"""The backends whose calls are spans on the host."""
LIBRARIES = ("deepep", "symm_mem", "flashinfer", "quickreduce", "nvshmem", "custom")
"""The backends whose kernels are launched past PyTorch's process groups."""
IN_STEP = ("all_reduce", "all_gather", "reduce_scatter", "barrier")
"""No rank is done with these before all have begun, whichever library runs them."""

_BACKENDS = {
    "deepep": re.compile(r"deep_?ep|hybrid_ep|\b(intranode|internode(_ll)?)::"),
    "flashinfer": re.compile(r"flashinfer|allreduce_fusion"),
    "quickreduce": re.compile(r"quick_?reduce"),
    "nvshmem": re.compile(r"nvshmem|rocshmem|_on_stream_kernel"),
    "symm_mem": re.compile(r"symm_?mem|multimem|(one|two)_shot_"),
    "nccl": re.compile(r"[nrx]ccl|msccl|one_?ccl|hccl|^hcom_"),
}
_WORDS = {  # The first that fits wins, so longer words come before those that they contain.
    "reducescatter": "reduce_scatter",
    "allreduce": "all_reduce",
    "crossdevicereduce": "all_reduce",
    "rdxn": "all_reduce",  # This and the next two are NVSHMEM's words.
    "fcollect": "all_gather",
    "synconstream": "barrier",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "notify": "barrier",  # DeepEP's ranks meet in these, and then dispatch or combine.
    "dispatch": "all_to_all",
    "combine": "all_to_all",
    "sendrecv": "send_recv",
    "send": "send",
    "recv": "recv",
    "receive": "recv",
    "gather": "gather",
    "scatter": "scatter",
    "reduce": "reduce",
}


@lru_cache(maxsize=1024)
def kind_of(name: str) -> str | None:
    """`all_reduce` for `allreduce`, `nccl:all_reduce` or `ncclKernel_AllReduce_RING_LL`."""
    function = re.split(r"[(<]", without_anonymous(name))[0]
    letters = re.sub(r"[^a-z]", "", function.lower())
    return next((kind for word, kind in _WORDS.items() if word in letters), None)


@lru_cache(maxsize=1024)
def library_of(kernel: str) -> str | None:
    """The backend that a kernel's name gives away."""
    return next((name for name, sign in _BACKENDS.items() if sign.search(kernel.lower())), None)


def bus_factor(kind: pl.Expr, ranks: pl.Expr) -> pl.Expr:
    """Bus bandwidth over algorithm bandwidth, as nccl-tests defines it; null if unknown."""
    others = (ranks - 1) / ranks
    return (
        pl.when(kind == "all_reduce")
        .then(2 * others)
        .when(kind.is_in(["all_gather", "reduce_scatter", "all_to_all", "gather", "scatter"]))
        .then(others)
        .when(kind.is_in(["broadcast", "reduce", "send_recv", *PAIRED]))
        .then(1.0)
    )
