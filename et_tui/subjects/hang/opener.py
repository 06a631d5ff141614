"""`et-tui FOLDER`, on flight recorder dumps."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from et_engine.base.progress import Progress, silent

if TYPE_CHECKING:
    from et_engine.analysis.hang.result import Hang
    from et_engine.job.treeless import Treeless
    from et_tui.console.options import Request
    from et_tui.console.output import Output
    from et_tui.toolkit.shell import Shell
    from et_tui.toolkit.widgets.view import View

FORMAT = "flight"


def load(found: Treeless, request: Request, progress: Progress) -> Callable[[Shell], View]:
    from et_tui.subjects.hang.view import HangView

    hang = _hang(found, request, progress)
    return lambda shell: HangView(shell, hang)


def report(found: Treeless, request: Request, out: Output) -> None:
    from et_tui.subjects.hang.command import print_hang

    print_hang(_hang(found, request, silent), out)


def _hang(found: Treeless, request: Request, progress: Progress) -> Hang:
    from et_engine.analysis.hang.culprits import find_hang
    from et_engine.job.dumps import open_dumps

    return find_hang(
        open_dumps(
            found.paths, strict=request.strict, progress=progress, already_read=found.sources
        )
    )
