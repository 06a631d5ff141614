"""The path of the present scope, which the pane, the lane, the marks and the keys share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

from et_engine.analysis.critical_path import CriticalPath, critical_path
from et_engine.analysis.critical_path.coverage import PathCoverage
from et_engine.analysis.critical_path.membership import Membership
from et_engine.analysis.critical_path.route import RankShare, Route
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_tui.explorer.panes.ops import OpsPane
from et_tui.explorer.state import State, has_ranks
from et_tui.explorer.survey import Survey
from et_tui.toolkit.tasks import Task

T = TypeVar("T")

TITLE = "Critical path"


@dataclass(frozen=True, eq=False)
class Found:
    """A path, and the indexes by which it is drawn."""

    path: CriticalPath
    members: Membership
    coverage: PathCoverage
    awaited_by: Callable[[int], int | None]


@dataclass(frozen=True, eq=False)
class Routed:
    """The path through all ranks, with the job's ids and on the aligned clock."""

    path: CriticalPath
    route: Route
    offsets: dict[int, int]
    """What puts each rank's times on that clock."""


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
        self.visits: dict[tuple[Scope, int | None], int] = {}
        """For each node, the segment last visited, so that the walk goes on after an Escape."""
        self.wants_own = False
        """Whether to show the rank's own path where the job has one."""
        self.estimates: dict[Scope, str] = {}
        """The last what-if of each path's `scope`, in words."""
        self._saved: dict[Scope, CriticalPath] = {}

    @property
    def job_has_path(self) -> bool:
        """Whether a path runs through this rank and others. Until that is known, it may."""
        if not self._spans_ranks:
            return False
        task = self.job_task()
        ranks = task.value.offsets if task.value else {}
        return not task.done or (len(ranks) > 1 and self._state.rank in ranks)

    @property
    def _spans_ranks(self) -> bool:
        """A scope that is neither a step nor everything is kept to one rank, as is its path."""
        state = self._state
        is_within_rank = state.scope != Scope(rank=state.rank, step=state.scope.step)
        return has_ranks(state) and state.job.has_times and not is_within_rank

    @property
    def covers_job(self) -> bool:
        """Whether the path on screen is the job's."""
        return self.job_has_path and not self.wants_own

    @property
    def scope(self) -> Scope:
        """That of the path on screen. The job's has no rank."""
        return Scope(step=self._state.scope.step) if self.covers_job else self._state.scope

    @property
    def restored(self) -> CriticalPath | None:
        """The saved path, while its scope is the one on screen."""
        return self._saved.get(self.scope)

    def keep_saved(self, path: CriticalPath) -> None:
        """Show this path in the present scope. A job's has the job's ids, and a rank's its own."""
        self.wants_own = not path.origin.offsets
        scope = self._state.scope if self.wants_own else Scope(step=self._state.scope.step)
        self._saved = {scope: path}
        self.forget_visits()

    def forget_visits(self) -> None:
        """Another path has other segments, and perhaps another clock."""
        self.visits.clear()
        self.visited = None

    def visit(self, node: int, start: int) -> None:
        """Select a segment's node, and let the next-segment key go on from that segment."""
        self._state.select(node)
        self.visited = Visit(self._state.scope, node, start)
        self.visits[self._state.scope, node] = start

    def visit_in_job(self, node: int, start: int, then: Callable[[], object]) -> None:
        """As `visit`, for one of the job's ids. From another rank, Escape comes back."""
        state = self._state

        def arrive() -> None:
            state.own(OpsPane).follow()  # Or it would drop a selection that is outside the scope.
            self.visit(node - state.trace.place.first_id, start)
            then()

        rank = next(rank for rank, files in state.job.files.items() if node in files.ids)
        if rank == state.rank:
            arrive()
        else:
            state.switch_rank(rank, then=arrive)

    def when_known(self, action: Callable[[], object]) -> None:
        """Run `action` once it is known whether the path on screen is the job's."""
        if self.covers_job and not self.job_task().done:
            again = partial(self.when_known, action)
            self.job_task().then(lambda _: again(), lambda _: again())
        else:
            action()

    @property
    def routed(self) -> Routed | None:
        """The job's path, if that is the one on screen and it has been worked out."""
        return self.job_task().value if self.covers_job else None

    def later(self) -> Callable[[], CriticalPath]:
        """The path on screen, for a thread to work out. Call it within `when_known`."""
        if routed := self.routed:
            return lambda: routed.path
        return partial(path_of, self._state.trace, self._state.scope, self.restored)

    def job_task(self, scope: Scope | None = None) -> Task[Routed]:
        """The job's path, by default for the step on screen, whichever rank is.

        It starts once the ranks are compared, so that the first screen does not wait for it.
        """
        state, scope = self._state, scope or Scope(step=self._state.scope.step)
        surveyed: Task[Any] = state.own(Survey).task
        if surveyed.value is None:
            return surveyed
        return state.shell.compute(route_of, state.job, scope, self._saved.get(scope))

    def after_route(self, then: Callable[[Routed], Task[T]]) -> Task[T]:
        """A task that needs the job's path. Until that is there, one that has no value."""
        task: Task[Any] = self.job_task()
        return task if task.value is None else then(task.value)

    def task(self) -> Task[Found]:
        if self.covers_job:
            return self.after_route(lambda routed: self._state.analysis(find_share, routed))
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
    return Found(
        path, Membership(trace, path, scope), PathCoverage(path.batches()), traced.awaited_by
    )


def route_of(job: Job, scope: Scope, restored: CriticalPath | None) -> Routed:
    from et_engine.analysis.critical_path.across import job_path  # A single trace needs none of it.

    path = restored or job_path(job, scope)
    return Routed(path, Route(path.segments), path.offsets)


def find_share(trace: RankTrace, scope: Scope, routed: Routed) -> Found:
    share = RankShare(routed.path, trace, routed.offsets.get(trace.rank, 0))
    awaited_by = critical_path(trace, scope).awaited_by
    return Found(share, Membership(trace, share, scope), PathCoverage(share.batches()), awaited_by)
