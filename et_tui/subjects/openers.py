"""Find the subject that opens an input with no call tree. See docs/extending.md."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from et_engine.base.progress import Progress

if TYPE_CHECKING:
    from et_engine.job.treeless import NoTree, Treeless
    from et_tui.console.options import Request
    from et_tui.console.output import Output
    from et_tui.toolkit.shell import Shell
    from et_tui.toolkit.widgets.view import View


class Opener(Protocol):
    """A subject's `opener.py`."""

    FORMAT: str

    def load(
        self, found: "Treeless", request: "Request", progress: Progress
    ) -> "Callable[[Shell], View]":
        """Do the slow part, off the screen's thread. The result makes the screen."""

    def report(self, found: "Treeless", request: "Request", out: "Output") -> None:
        """Print text or JSON, where there can be no screen."""


def opener_for(error: "NoTree") -> Opener:
    """The opener of the first file that has one. With none, `error` stands."""
    openers: dict[str, Opener] = {}
    for path in Path(__file__).parent.glob("*/opener.py"):
        module = importlib.import_module(f"{__package__}.{path.parent.name}.opener")
        openers[module.FORMAT] = module
    for source in error.found.sources:
        if source.part.format in openers:
            return openers[source.part.format]
    raise error
