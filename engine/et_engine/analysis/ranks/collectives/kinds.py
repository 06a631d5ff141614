"""The kinds of collective, under the many names that PyTorch and NCCL give them."""

from __future__ import annotations

import re
from functools import lru_cache

from et_engine.base.lazy import pl

UNKNOWN = "unknown"
PAIRED = ("send", "recv")
"""Between two ranks."""
ROOTED = ("broadcast", "reduce", "gather", "scatter", *PAIRED)
"""One rank can be done with these before another has begun."""
UNEVEN = ("all_to_all", "send_recv", "gather", "scatter", UNKNOWN)
"""Each rank can pass these a different amount."""

_WORDS = {  # The first that fits wins, so longer words come before those that they contain.
    "reducescatter": "reduce_scatter",
    "allreduce": "all_reduce",
    "crossdevicereduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "sendrecv": "send_recv",
    "send": "send",
    "recv": "recv",
    "gather": "gather",
    "scatter": "scatter",
    "reduce": "reduce",
}


@lru_cache(maxsize=1024)
def kind_of(name: str) -> str | None:
    """`all_reduce` for `allreduce`, `nccl:all_reduce` or `ncclKernel_AllReduce_RING_LL`."""
    letters = re.sub(r"[^a-z]", "", re.split(r"[(<]", name)[0].lower())
    return next((kind for word, kind in _WORDS.items() if word in letters), None)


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
