"""`r` and the Replay tab: run what is selected with torch, and see it beside the recording."""

from dataclasses import replace
from functools import partial

from et_engine.base.text import short_name
from et_engine.job.across import scope_in_job
from et_engine.model.schema import ROOTS, Kind
from et_engine.model.scope import Scope
from et_tui.explorer.extend import Feature
from et_tui.explorer.state import HOTSPOTS, State
from et_tui.subjects.critical_path.current import TITLE as CRITICAL_PATH
from et_tui.subjects.replay.session import TITLE, ReplaySession, Select
from et_tui.subjects.replay.tab import ReplayPane
from et_tui.toolkit.widgets.prompt import Choice

feature = Feature(order=15)
feature.tab(TITLE, key="R", order=50, short="Repl")(ReplayPane)


@feature.command("r", "Replay the selection with torch", hint="replay")
def replay(state: State) -> None:
    state.own(ReplaySession).start(next(iter(_targets(state).values())))


@feature.command("ctrl+r", "Replay: choose what, and with which flags")
def replay_with(state: State) -> None:
    ask = state.own(ReplaySession).ask_and_start
    choices = [Choice(title, partial(ask, select)) for title, select in _targets(state).items()]
    state.shell.choose("Replay", choices)


@feature.command("X", "Cancel the replay", hint="cancel", when=lambda s: s.own(ReplaySession).stage)
def cancel(state: State) -> None:
    state.own(ReplaySession).cancel()


@feature.on_open
def bring_back_times(state: State) -> None:
    """An ET with no times of its own shows those of its latest run."""
    if not state.job.has_times:
        state.own(ReplaySession).follow_trace()


def _targets(state: State) -> dict[str, Select]:
    """All that could be replayed from here, by title. First comes what `r` takes."""
    from et_engine.replay import selection

    trace, scope, job, node = state.trace, state.scope, state.job, state.selection
    where = scope.describe(trace)
    hotspot: dict[str, Select] = {}
    path: dict[str, Select] = {}
    rest: dict[str, Select] = {}
    if state.hotspot:
        title = f"Every call of {short_name(state.hotspot.name)}"
        hotspot[title] = partial(
            selection.of_hotspot, job, scope_in_job(trace, scope), *state.hotspot
        )
    if trace.has_times:
        path[f"The critical path of {where}"] = partial(selection.of_critical_path, trace, scope)
    marked = [
        job.files[rank].place.first_id + node
        for rank, nodes in state.marked_by_rank.items()
        for node in nodes
    ]
    if marked:
        rest[f"The {len(marked):,} marked"] = partial(selection.of_job_nodes, job, marked)
    if state.fold is not None:
        title = f"The {len(state.fold):,} folded in this row"
        rest[title] = partial(selection.of_nodes, trace, state.fold)
    if node is not None:
        kind, name = trace.kind_of(node), short_name(trace.name(node))
        if kind == Kind.STEP:  # On a GPU, its backward pass is on another thread.
            step = Scope(rank=scope.rank, step=int(trace.col.step[node]))
            rest[f"{name}, on all threads"] = partial(selection.of_scope, trace, step)
        elif kind in ROOTS and scope.node is None:  # The tree shows only its part in the scope.
            rest[f"{name}, in {where}"] = partial(
                selection.of_scope, trace, replace(scope, node=node)
            )
        rest[f"This {name}"] = partial(selection.of_nodes, trace, [node])
    rest[f"All of {where}"] = partial(selection.of_scope, trace, scope)
    if len(job.ranks) > 1 and scope.node is None:
        rest["The same on every rank"] = partial(selection.of_job, job, replace(scope, rank=None))
    first = {HOTSPOTS: hotspot, CRITICAL_PATH: path}.get(state.tab, {})
    return first | rest | hotspot | path
