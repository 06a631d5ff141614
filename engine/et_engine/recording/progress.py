"""Count the program's steps for as long as it runs, at next to no cost."""

from __future__ import annotations

import time
from collections.abc import Callable

from torch._compile import _disable_dynamo
from torch.compiler import is_dynamo_compiling
from torch.optim.optimizer import register_optimizer_step_post_hook

_LOST_AFTER = 16
"""Steps of other optimizers in a row, after which the one that set the pace is taken to be gone."""


class StepCounter:
    """Of several optimizers, the first that steps sets the pace."""

    def __init__(self) -> None:
        self.count = 0
        self.seconds = 0.0
        """How long the last step took."""
        self.stepped_at = 0.0
        """When any optimizer last stepped, by `time.monotonic`."""
        self.on_step: Callable[[], None] | None = None
        self._optimizer = self._others = 0
        self._ended_at = 0.0
        register_optimizer_step_post_hook(self._stepped)

    def _stepped(self, optimizer: object, *_: object) -> None:
        if is_dynamo_compiling():
            self._count_uncompiled(optimizer)
        else:
            self._count(optimizer)  # Turning Dynamo off would cost more than all the rest.

    @_disable_dynamo
    def _count_uncompiled(self, optimizer: object) -> None:
        self._count(optimizer)

    def _count(self, optimizer: object) -> None:
        now = self.stepped_at = time.monotonic()
        if self.count and self._optimizer != id(optimizer):
            self._others += 1
            if self._others < _LOST_AFTER or now - self._ended_at < _LOST_AFTER * self.seconds:
                return
        self.seconds = now - self._ended_at if self.count else 0.0
        self._optimizer, self._others, self._ended_at = id(optimizer), 0, now
        self.count += 1
        if self.on_step:
            self.on_step()
