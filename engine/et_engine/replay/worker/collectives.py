"""Collectives between the workers of one run. They meet through a file and talk over loopback."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from et_engine.replay.protocol import Probe, RunRequest

Groups = dict[tuple[int, ...], Any]


@contextmanager
def process_groups(request: RunRequest, probe: Probe, device: torch.device) -> Iterator[Groups]:
    """Join the other workers, and yield the run's groups by their members."""
    if request.rendezvous is None:
        yield {}
        return
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback, NCCL_IB_DISABLE="1")
    limit = timedelta(days=1)  # The engine keeps the deadline, and sees all workers' progress.
    dist.init_process_group(
        "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo",
        store=dist.FileStore(request.rendezvous, probe.workers),  # type: ignore[attr-defined]
        rank=probe.index,
        world_size=probe.workers,
        timeout=limit,
    )
    try:
        if device.type == "cuda":  # NCCL connects on first use, and needs all ranks for that.
            meet(device=device)
        yield {tuple(members): dist.new_group(members, limit) for members in request.groups}
    finally:
        dist.destroy_process_group()


def meet(group: Any = None, device: torch.device | None = None) -> None:
    """Wait for the group's other workers. On a GPU it is the current stream that waits."""
    if dist.is_available() and dist.is_initialized() and dist.get_world_size(group) > 1:
        dist.all_reduce(torch.zeros(1, device=device), group=group)


class Outbox:
    """Gathers sends and receives, and starts them as one batch.

    They go through the default group, so under NCCL they never queue behind a collective.
    """

    def __init__(self) -> None:
        self._held: list[Any] = []

    def post(self, function: str, tensors: list[Any], *, peer: int, hold: bool) -> list[Any]:
        self._held += [dist.P2POp(getattr(dist, function), tensor, peer) for tensor in tensors]
        if hold:
            return []
        batch, self._held = self._held, []
        return dist.batch_isend_irecv(batch)


def start(function: str, *parts: list[Any], **options: Any) -> list[Any]:
    """Start a collective on each part of a call, and return what there is to wait for."""
    calls = zip(*parts, strict=True) if parts else [()]
    return [getattr(dist, function)(*tensors, **options, async_op=True) for tensors in calls]


def start_alone(function: str, *parts: list[Any], **options: Any) -> list[Any]:
    """Start a collective in a group of one, on this rank's share of its tensors."""
    if function in ("isend", "irecv"):  # A message has no other end.
        return []
    root = {name: 0 for name in ("src", "dst") if name in options}
    works = []
    for tensors in zip(*parts, strict=True) if parts else [()]:
        if function in ("gather", "scatter") and tensors[1] is None:  # Another rank was the root.
            tensors = (tensors[0], [torch.empty_like(tensors[0])])
        firsts = [each[0] if isinstance(each, list) else each for each in tensors]
        length = min((first.numel() for first in firsts), default=0)
        cut = [first.reshape(-1)[:length] for first in firsts]
        args = [[c] if isinstance(t, list) else c for c, t in zip(cut, tensors, strict=True)]
        works.append(getattr(dist, function)(*args, **root, async_op=True))
    return works


def wait(works: list[Any]) -> None:
    for work in works:
        work.wait()
