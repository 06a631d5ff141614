"""A progress bar on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from et_engine.base.progress import Progress, silent
from et_engine.base.text import inert

_QUIET_SECONDS = 0.7


@contextmanager
def progress_bar() -> Iterator[Progress]:
    if not sys.stderr.isatty():
        yield silent
        return
    began = time.monotonic()
    shown: list[Any] = []
    with ExitStack() as stack:

        def progress(stage: str, done: int, total: int) -> None:
            if not shown and time.monotonic() - began > _QUIET_SECONDS:
                from rich import console, markup
                from rich.progress import Progress as Bar

                bar = Bar(console=console.Console(stderr=True), transient=True)
                shown.extend((stack.enter_context(bar), bar.add_task(""), markup.escape))
            if shown:
                bar, task, escape = shown
                bar.update(task, description=escape(inert(stage)), completed=done, total=total or 1)

        yield progress
