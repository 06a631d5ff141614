"""What all panes share: the job, one scope and one selection, and the ways to change them.

The app looks at one rank at a time. The ids held here are that rank's own; those that a user sees
or types are the job's, which `id_in_job` gives and `jump_in_job` takes.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.base.errors import TraceError
from et_engine.browse.regrown import Renumbering
from et_engine.browse.replayed import ReplayedTimes
from et_engine.browse.tree import Frames, Outline
from et_engine.job.across import split
from et_engine.job.job import Job
from et_engine.model.own_code import code_names
from et_engine.model.phases import time_by_phase
from et_engine.model.schema import ROOTS
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_tui.toolkit.shell import Shell
from et_tui.toolkit.tasks import Task

T = TypeVar("T")
P = ParamSpec("P")

OPS = "Ops"
"""The title of the tab that holds the tree."""
HOTSPOTS = "Hotspots"


class Hotspot(NamedTuple):
    """A row of the Hotspots pane, as `calls_of` takes it."""

    by: str
    name: str


class Place(NamedTuple):
    """Where the user was before a jump."""

    scope: Scope
    selection: int | None
    tab: str


class State:
    """Panes read this each time they draw, so a change here is all it takes to move them."""

    def __init__(self, shell: Shell, job: Job, trace: RankTrace, scope: Scope) -> None:
        self.shell, self.job = shell, job
        self.trace = trace
        """The one rank that is looked at."""
        self.scope = scope
        """Always has its rank filled in."""
        self.is_scope_chosen = True
        """False while the scope is the typical step that the app chose by itself."""
        self.is_rank_chosen = False
        """Whether the app was asked for one rank, and not for the job."""
        self.selection: int | None = None
        self.fold: Ints | None = None
        """If the tree's cursor is on a folded row, all of its nodes. `selection` is the first."""
        self.is_first_selection = False
        """Whether the tree chose the selection, and the user has not moved since."""
        self.hotspot: Hotspot | None = None
        self.marked_by_rank: dict[int, frozenset[int]] = {}
        self.replayed_by_rank: dict[int, ReplayedTimes | None] = {}
        self.outline = Outline(trace, Frames.OWN if self.has_frames else Frames.ALL)
        self.tab = OPS
        """The title of the tab that has the keys."""
        self.previous_tab = OPS
        self.behind: list[Place] = []
        self.ahead: list[Place] = []
        self.wanted_rank = trace.rank
        """The rank that is being opened, or else the one that is shown."""
        self.following = ""
        """Under --follow, a few words for the header."""
        self._owned: dict[Any, Any] = {}

    @property
    def rank(self) -> int:
        return self.trace.rank

    @property
    def marked(self) -> frozenset[int]:
        """The marked nodes of this rank."""
        return self.marked_by_rank.get(self.rank, frozenset())

    @marked.setter
    def marked(self, nodes: frozenset[int]) -> None:
        self.marked_by_rank[self.rank] = nodes

    @property
    def replayed(self) -> ReplayedTimes | None:
        """Set it, and this rank's tree and hotspots gain a column of replayed times."""
        return self.replayed_by_rank.get(self.rank)

    @replayed.setter
    def replayed(self, times: ReplayedTimes | None) -> None:
        self.replayed_by_rank[self.rank] = times

    def id_in_job(self, node: int) -> int:
        """The id to show for a node of this rank."""
        return self.trace.place.first_id + int(node)

    @property
    def has_frames(self) -> bool:
        return "python_function" in self.trace.categories

    @property
    def has_libraries(self) -> bool:
        """Whether "own code" leaves out the frames of some installed package."""
        return self.has_frames and code_names(self.trace).folds_libraries

    def own_id(self, node: int) -> int | None:
        """This rank's id for one of the job's; None if that lies in another rank."""
        own = node - self.trace.place.first_id
        return own if 0 <= own < len(self.trace) else None

    def steps(self) -> list[int]:
        """The numbers of this rank's steps, ascending."""
        return sorted(self.job.files[self.rank].steps)

    def own(self, kind: Callable[["State"], T]) -> T:
        """The one instance of a pane, or of any class that a feature holds its own data in.

        If the class sets `of_one_job`, the instance is made anew when new files arrive.
        """
        if kind not in self._owned:
            self._owned[kind] = kind(self)
        instance: T = self._owned[kind]
        return instance

    def analysis(
        self,
        function: Callable[Concatenate[RankTrace, Scope, P], T],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> Task[T]:
        """`function(trace, scope, ...)` for the present scope, run once and shared by all."""
        return self.shell.compute(function, self.trace, self.scope, *args, **kwargs)

    def selected(self) -> int:
        """The selection, for a command that needs one."""
        if self.selection is None:
            raise TraceError("Nothing is selected.", "Move to a row of the tree first.")
        return self.selection

    def select(self, node: int, fold: Ints | None = None) -> None:
        """Move the selection. The tree, the timeline and the details follow; the keys stay."""
        if not 0 <= node < len(self.trace):
            raise TraceError(f"Rank {self.rank} has no node {self.id_in_job(node)}.")
        self.selection, self.fold = int(node), fold
        self.is_first_selection = False

    def jump(self, node: int) -> None:
        """Land on `node` in the tree, leaving the scope if need be. Escape comes back."""
        here = self._place()
        self.select(node)
        self._remember(here)
        self.reach(node)
        self.open_tab(OPS)

    def jump_in_job(self, node: int, then: Callable[[], object] | None = None) -> None:
        """As `jump`, to one of the job's ids in whichever rank it lies. Then call `then`."""
        files, scope = split(self.job, Scope(node=int(node)))[0]

        def arrive(trace: RankTrace) -> None:
            assert scope.node is not None
            self._remember(self._place())
            if trace is not self.trace:
                step = int(trace.col.step[scope.node])
                stays = step == NONE or self.scope.is_whole
                self._adopt(trace, self._at_step(trace.rank, self.scope.step if stays else step))
            self.reach(scope.node)
            self.open_tab(OPS)
            if then:
                then()

        self._with_rank(files.place.rank, arrive)

    def reach(self, node: int) -> None:
        """Select `node`, changing the scope and the frames shown if it needs that to be seen."""
        self.select(node)
        if not self.holds(node):
            step = int(self.trace.col.step[node])
            keep_whole = step == NONE or self.scope.is_whole
            self.scope = Scope(rank=self.rank, step=None if keep_whole else step)
        if not self.holds(node) and (above := self.trace.ancestors(node)):  # In a graph capture.
            self.scope = Scope(rank=self.rank, node=[*above, int(node)][1])
        if self.outline.hides(node):
            is_library = code_names(self.trace).with_libraries[self.trace.col.name[node]]
            self.show_frames(Frames.LIBRARIES if is_library and self.has_libraries else Frames.ALL)

    def holds(self, node: int) -> bool:
        """Whether `node` is in the scope."""
        rows = self.scope.rows(self.trace)
        if isinstance(rows, slice):
            return bool(rows.start <= node < rows.stop)
        if self.trace.kind_of(node) in ROOTS:
            return any(entry.node == node for entry in self.outline.roots(self.scope))
        return bool(rows.take(rows.searchsorted(node), mode="clip") == node) if len(rows) else False

    def set_scope(self, scope: Scope, remember: bool = True) -> None:
        """Look at another part of this rank. With `remember`, Escape comes back."""
        assert scope.rank in (None, self.rank), "Another rank is reached by `switch_rank`."
        scope = replace(scope, rank=self.rank)
        scope.rows(self.trace)  # Refuses a scope that does not exist, before anything changes.
        if remember:
            self._remember(self._place())
        self.scope, self.is_scope_chosen = scope, True
        if self.selection is not None and not self.holds(self.selection):
            self.selection = self.fold = None

    def follow_step(self, step: int) -> None:
        """For a cursor in a list of steps: if the scope is one step, make it this one."""
        if (
            self.scope == Scope(rank=self.rank, step=self.scope.step)
            and self.scope.step is not None
        ):
            self.set_scope(Scope(step=step), remember=False)

    def switch_rank(
        self,
        rank: int,
        step: int | None = None,
        then: Callable[[], object] | None = None,
        remember: bool = True,
    ) -> None:
        """Open `rank` at `step` (by default the present one), then call `then`.

        Without `remember` it only follows a cursor: Escape does not come back, and the verdict
        keeps its scope.
        """

        def arrive(trace: RankTrace) -> None:
            wanted = self.scope.step if step is None else step
            if remember:
                self.is_scope_chosen |= step is not None
                self._remember(self._place())
            scope = self._at_step(rank, wanted)
            if wanted is None and self.scope.phase and self.scope.phase in time_by_phase(trace):
                scope = replace(scope, phase=self.scope.phase)
            self._adopt(trace, scope)
            if then:
                then()

        self._with_rank(rank, arrive)

    def take_job(self, job: Job, trace: RankTrace, moved: Renumbering) -> None:
        """Go on in `job`, which is this one with other files. `trace` is this rank in it."""
        rank, before = self.rank, self.trace
        scope = moved.scope(self.scope) or Scope(rank=trace.rank)
        node = moved.node(rank, self.selection)
        fold = None if node is None or self.fold is None else moved.nodes(rank, self.fold)
        if node is None and self.selection is not None:
            node = moved.linked(before, trace, self.selection)
        step = None if self.selection is None else before.col.step[self.selection]
        if node is not None and step == scope.step and trace.col.step[node] != NONE:
            scope = replace(scope, step=int(trace.col.step[node]))  # Our numbers may have moved on.
        try:
            scope.rows(trace)
        except TraceError:
            scope = Scope(rank=trace.rank)
        for places in (self.behind, self.ahead):
            places[:] = [
                Place(now, moved.node(place.scope.rank or 0, place.selection), place.tab)
                for place in places
                if (now := moved.scope(place.scope))
            ]
        self.marked_by_rank = {
            to: frozenset(moved.nodes(each, np.array([*nodes], np.int64)).tolist()) - {NONE}
            for each, nodes in self.marked_by_rank.items()
            if (to := moved.rank(each)) is not None
        }
        self.replayed_by_rank = {r: t for r, t in self.replayed_by_rank.items() if moved.keeps(r)}
        self._owned = {k: v for k, v in self._owned.items() if not hasattr(v, "of_one_job")}
        had_frames, self.job, self.wanted_rank = self.has_frames, job, trace.rank
        self._adopt(trace, scope)
        if self.has_frames != had_frames:
            self.show_frames(Frames.OWN if self.has_frames else Frames.ALL)
        if node is not None:
            self.select(node, None if fold is None else fold[fold != NONE])

    def show_frames(self, frames: Frames) -> None:
        self.outline = Outline(self.trace, frames)

    def open_tab(self, title: str) -> None:
        """Give the keys to the tab with this title."""
        if title != self.tab:
            self.previous_tab, self.tab = self.tab, title

    def back(self) -> None:
        """Return to where the last jump was made from."""
        self._travel(self.behind, self.ahead)

    def forward(self) -> None:
        self._travel(self.ahead, self.behind)

    def _at_step(self, rank: int, step: int | None) -> Scope:
        """That step of a rank, or all of a rank that lacks it."""
        return Scope(rank=rank, step=step if step in self.job.files[rank].steps else None)

    def _place(self) -> Place:
        return Place(self.scope, self.selection, self.tab)

    def _remember(self, place: Place) -> None:
        self.behind.append(place)
        self.ahead.clear()

    def _travel(self, source: list[Place], other: list[Place]) -> None:
        def arrive(trace: RankTrace) -> None:
            other.append(self._place())
            self._adopt(trace, place.scope)
            self.selection = place.selection
            self.open_tab(place.tab)

        if source:
            place = source.pop()
            assert place.scope.rank is not None
            self._with_rank(place.scope.rank, arrive)

    def _with_rank(self, rank: int, use: Callable[[RankTrace], None]) -> None:
        """Open `rank` off the screen's thread. Of several that are asked for, the last wins."""

        def arrive(trace: RankTrace) -> None:
            if self.wanted_rank == rank and self.job is job:
                use(self.trace if rank == self.rank else trace)

        def fail(error: TraceError) -> None:
            if self.wanted_rank == rank:
                self.wanted_rank = self.rank
            self.shell.complain(error)

        self.wanted_rank, job = rank, self.job
        if rank == self.rank:
            use(self.trace)
        else:
            self.shell.spawn(lambda: ready(job.trace(rank))).then(arrive, fail)

    def _adopt(self, trace: RankTrace, scope: Scope) -> None:
        self.scope, self.selection, self.fold = scope, None, None
        if trace is not self.trace:
            self.trace = trace
            self.show_frames(self.outline.frames)


def ready(trace: RankTrace) -> RankTrace:
    """Do, off the screen's thread, the passes over a rank that its first frame needs."""
    if "python_function" in trace.categories:
        code_names(trace)
    return trace


def has_times(state: State) -> bool:
    """For the `when` of a tab or a command, as `has_ranks` is."""
    return state.trace.has_times


def has_ranks(state: State) -> bool:
    return len(state.job.ranks) > 1
