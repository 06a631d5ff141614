"""Ask torch's flight recorders, NCCL's and gloo's, what they hold."""

from __future__ import annotations

import ctypes
import json
import time
from pathlib import Path
from typing import Any

import torch

from .sessions import no_torch_warnings
from .sockets import address_of

_SECONDS_STILL = 5
_NEARLY = 0.97
"""Of a call's timeout. At the timeout itself, NCCL's watchdog sets about aborting the process."""


def _c10d() -> Any:
    return torch._C._distributed_c10d


def dump_flight() -> bytes:
    """NCCL's if it has any call. The two number their groups alike, so cannot share a file."""
    if not torch.distributed.is_available():
        return b""
    if hasattr(_c10d(), "_dump_nccl_trace_json"):
        text = bytes(_c10d()._dump_nccl_trace_json())
        if b'"profiling_name"' in text or not hasattr(_c10d(), "_dump_fr_trace_json"):
            return text
    return bytes(_c10d()._dump_fr_trace_json())


def serve_dumps(path: Path) -> None:
    """Start torch's own debug server on a Unix socket. It answers without Python's lock."""
    with no_torch_warnings(), address_of(path) as address:
        server = _c10d()._WorkerServer(address)
    # Its destructor waits for its threads, which a forked child does not have.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(server))


class NcclTimeouts:
    """NCCL raises nothing in Python when a call times out, so it has to be watched."""

    def __init__(self) -> None:
        self._status: object = None
        self._since = 0.0

    def is_near(self, now: float) -> bool:
        dump = getattr(_c10d(), "_dump_nccl_trace_json", None)
        if dump is None:
            return False
        status = json.loads(dump(includeCollectives=False)).get("pg_status", {})
        if status != self._status:
            self._status, self._since = status, now
        is_pending = any(
            int(group["last_enqueued_collective"]) > int(group["last_completed_collective"])
            for group in status.values()
        )
        # Listing the calls queries CUDA's events, which would spoil a graph that is being captured.
        if not is_pending or now - self._since < _SECONDS_STILL:
            return False
        return any(
            time.time_ns() - call["time_created_ns"] > _NEARLY * call["timeout_ms"] * 1e6
            for call in json.loads(dump(onlyActive=True)).get("entries", ())
            if call["state"] != "completed"
        )
