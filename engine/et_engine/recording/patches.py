"""Wrap functions of torch and the standard library for as long as a recording lasts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any


def wrap(hooks: ExitStack, owner: object, name: str, around: Callable[..., Any]) -> None:
    """Until `hooks` closes, a call of `owner.name` becomes `around(original, *arguments)`."""
    original, is_on = getattr(owner, name), True

    @functools.wraps(original)
    def wrapper(*args: Any, **keywords: Any) -> Any:
        return around(original, *args, **keywords) if is_on else original(*args, **keywords)

    def restore() -> None:
        nonlocal is_on
        is_on = False  # The program may have kept the wrapper, or wrapped it in turn.
        if getattr(owner, name) is wrapper:
            setattr(owner, name, original)

    setattr(owner, name, wrapper)
    hooks.callback(restore)
