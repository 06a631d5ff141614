"""`et-tui snapshot.pickle`."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from et_engine.base.errors import NotRecorded
from et_engine.base.progress import Progress
from et_tui.console.options import Request
from et_tui.console.output import Output

if TYPE_CHECKING:
    from et_engine.analysis.snapshot.ranks import Snapshots
    from et_engine.job.treeless import Treeless
    from et_engine.model.scope import Scope
    from et_tui.toolkit.shell import Shell
    from et_tui.toolkit.widgets.view import View

FORMAT = "snapshot"


def load(found: "Treeless", request: Request, progress: Progress) -> "Callable[[Shell], View]":
    from et_tui.subjects.memory.snapshot.screen import snapshot_screen

    return snapshot_screen(snapshots_in(found, request.scope, request.strict), request.scope.rank)


def report(found: "Treeless", request: Request, out: Output) -> None:
    from et_tui.subjects.memory.snapshot.printing import print_snapshots

    print_snapshots(snapshots_in(found, request.scope, request.strict), out, request.scope.rank)


def has_snapshots(found: "Treeless") -> bool:
    return any(source.part.format == FORMAT for source in found.sources)


def snapshots_in(found: "Treeless", scope: "Scope", strict: bool) -> "Snapshots":
    from et_engine.analysis.snapshot.ranks import Snapshots

    if not scope.is_whole:
        raise NotRecorded("A snapshot has no steps, nodes or annotations.", "Only --rank applies.")
    return Snapshots(found, strict)
