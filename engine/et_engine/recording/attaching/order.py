"""What is asked of a job, and what comes of it."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from et_engine.base.errors import TraceError


@dataclass
class Order:
    folder: Path
    steps: int = 5
    seconds: float | None = None
    """In place of `steps`, for Kineto's daemon mode."""
    together: bool = False
    stacks: bool = False
    memory: bool = False
    indices: bool = False
    replace: bool = False
    timeout: float | None = None
    tell: Callable[[str], None] = lambda _: None
    """Hears what is going on."""
    _began: float = field(default_factory=time.monotonic)

    def check_time(self, awaited: str) -> None:
        if self.timeout and time.monotonic() - self._began > self.timeout:
            raise TraceError(f"Gave up after {self.timeout:g} s of waiting for {awaited}.")


class RankDelivery(NamedTuple):
    rank: int
    paths: list[Path]
    """Empty if the rank failed to record."""
