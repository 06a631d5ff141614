"""Which of a trace's names are those of communication on the host, or of a wait for it."""

import re

import numpy as np

from et_engine.arrays.types import Mask
from et_engine.model.collective_names import ON_HOST, TRANSFERS
from et_engine.model.trace import RankTrace

_WAIT = re.compile(r"_?c10d_functional::wait_tensor|c10d::wait|c10d::monitored_barrier")


def is_span_name(trace: RankTrace) -> Mask:
    """A collective, send or receive that the host itself carries out."""
    return trace.cached("host collectives", lambda: _begin(trace, ON_HOST))


def is_message_name(trace: RankTrace) -> Mask:
    """A send or receive. Its span lies on the calling thread, and is open until `wait` returns."""
    return trace.cached("host messages", lambda: _begin(trace, TRANSFERS))


def is_wait_name(trace: RankTrace) -> Mask:
    """An op that only waits for such spans. With NCCL alone it tells a stream to, and goes on."""

    def find() -> Mask:
        if not is_span_name(trace).any():
            return is_span_name(trace)
        return np.array([bool(_WAIT.match(name)) for name in trace.names], np.bool_)

    return trace.cached("host waits", find)


def _begin(trace: RankTrace, prefixes: tuple[str, ...]) -> Mask:
    return np.array([name.startswith(prefixes) for name in trace.names], np.bool_)
