"""The path of the present scope, which the pane, the lane, the marks and the keys share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from et_engine.analysis.critical_path import CriticalPath, critical_path
from et_engine.analysis.critical_path.coverage import PathCoverage
from et_engine.analysis.critical_path.membership import Membership
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_tui.explorer.state import State
from et_tui.toolkit.tasks import Task

TITLE = "Critical path"


@dataclass(frozen=True, eq=False)
class Found:
    """A path, and the indexes by which it is drawn."""

    path: CriticalPath
    members: Membership
    coverage: PathCoverage
    awaited_by: Callable[[int], int | None]


class Visit(NamedTuple):
    """A segment that the user went to. One node can have many."""

    scope: Scope
    node: int
    start: int


class Current:
    """What the user has done with the critical path."""

    of_one_job = True

    def __init__(self, state: State) -> None:
        self._state = state
        self.marks_shown = True
        self.slack_wanted: Scope | None = None
        """A scope whose slack is worked out however large it is."""
        self.visited: Visit | None = None
        self.estimates: dict[Scope, str] = {}
        """The last what-if of each scope, in words."""
        self.saved: CriticalPath | None = None

    @property
    def restored(self) -> CriticalPath | None:
        """The saved path, while its scope is the one on screen."""
        return self.saved if self.saved and self.saved.origin.scope == self._state.scope else None

    def visit(self, node: int, start: int) -> None:
        """Select a segment's node, and let the next-segment key go on from that segment."""
        self._state.select(node)
        self.visited = Visit(self._state.scope, node, start)

    def later(self) -> Callable[[], CriticalPath]:
        """The present scope's path, for a thread to work out."""
        return partial(path_of, self._state.trace, self._state.scope, self.restored)

    def task(self) -> Task[Found]:
        return self._state.analysis(find, self.restored)

    @property
    def found(self) -> Found | None:
        """None while it is worked out, and for a trace with no times."""
        return self.task().value if self._state.trace.has_times else None


def path_of(trace: RankTrace, scope: Scope, restored: CriticalPath | None) -> CriticalPath:
    return restored or critical_path(trace, scope)


def find(trace: RankTrace, scope: Scope, restored: CriticalPath | None) -> Found:
    traced = critical_path(trace, scope)
    path = restored or traced
    return Found(path, Membership(trace, path), PathCoverage(path.batches()), traced.awaited_by)
