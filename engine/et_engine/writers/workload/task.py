"""A node of a workload."""

import zlib
from dataclasses import dataclass, field

from et_engine.analysis.ranks.collectives import Collective


@dataclass(slots=True)
class WorkloadNode:
    """Ids are the workload's own, and rise along every dependency."""

    id: int
    node: int
    """Its id in the trace."""
    parent: int
    """Its caller's id, else that of its thread's root."""
    tid: int
    """Counts the threads from 1. A device event has that of its op."""
    stream: str | None
    self_ns: int
    collective: Collective | None
    after: set[int] = field(default_factory=set)
    """All that must end before it starts."""
    after_thread: int | None = None
    """Of those, the node on another thread that it waited for."""
    after_device: list[int] = field(default_factory=list)
    """Of those, the device events that its thread or stream waited for."""
    gap_ns: int = 0
    """The time just before it that lay in no node."""
    thread_wait_ns: int = 0
    device_wait_ns: int = 0
    """The parts of `self_ns` and `gap_ns` that were spent waiting."""

    @property
    def stream_number(self) -> int:
        """Chakra's tools hold a stream as a number, whatever the trace calls it."""
        name = self.stream or "0"
        if name.isascii() and name.isdecimal() and len(name) < 19:
            return int(name)
        return 10**9 + zlib.crc32(name.encode()) % 10**9

    @property
    def busy_ns(self) -> int:
        return max(0, self.gap_ns + self.self_ns - self.thread_wait_ns - self.device_wait_ns)
