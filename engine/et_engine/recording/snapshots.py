"""The history of CUDA's allocator, and a snapshot of it as JSON."""

from __future__ import annotations

import json
from contextlib import suppress

import torch

_MOST_EVENTS = 100_000


class CudaHistory:
    """Kept from when the program first uses CUDA. One that it keeps itself is left as it is."""

    def __init__(self) -> None:
        self._is_wanted, self._is_ours = True, False
        torch.cuda._lazy_call(self._start)

    def _start(self) -> None:
        with suppress(Exception):  # Or CUDA would fail to start. A snapshot needs no history.
            if self._is_wanted and not torch._C._cuda_isHistoryEnabled():
                torch.cuda.memory._record_memory_history(stacks="python", max_entries=_MOST_EVENTS)
                self._is_ours = True

    def stop(self) -> None:
        was_ours, self._is_wanted, self._is_ours = self._is_ours, False, False
        if was_ours:
            torch.cuda.memory._record_memory_history(None)


def take_snapshot() -> bytes:
    return json.dumps(torch.cuda.memory._snapshot(), separators=(",", ":"), default=str).encode()
