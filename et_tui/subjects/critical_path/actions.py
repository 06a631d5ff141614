"""What the user can do with the path: walk it, ask what if, and save or restore it."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from et_engine.analysis.critical_path import CriticalPath, saved
from et_engine.analysis.critical_path.moved import in_job
from et_engine.analysis.hotspots.ranking import calls_of
from et_engine.base import units
from et_engine.base.errors import TraceError
from et_engine.base.text import short_name
from et_engine.job.job import Job
from et_engine.model.schema import DEVICE_WORK, HOST, ROOTS
from et_engine.model.scope import Scope
from et_engine.writers.files import Export
from et_engine.writers.overlay import write_overlay
from et_tui.explorer.state import HOTSPOTS, State
from et_tui.subjects.critical_path import what_if
from et_tui.subjects.critical_path.current import TITLE, Current
from et_tui.subjects.critical_path.what_if import Subject
from et_tui.toolkit.widgets.prompt import typed_path


def once_known(action: Callable[[State], object]) -> Callable[[State], None]:
    """An action that needs to know which path is on screen."""
    return lambda state: state.own(Current).when_known(partial(action, state))


def next_segment(state: State) -> None:
    _walk(state, 1)


def previous_segment(state: State) -> None:
    _walk(state, -1)


def next_rank(state: State) -> None:
    """Skip the rest of the path's stay on this rank."""
    if (routed := state.own(Current).routed) is None:
        raise TraceError("No collective ties this rank to another in this scope.")
    path, route = routed.path, routed.route
    time = _time_of_selection(state, path, 1, routed.offsets[state.rank])
    later = (route.leg_starts > time) & (route.leg_ranks != state.rank)
    if not later.any():
        raise TraceError("The critical path reaches no other rank after this.")
    _go(state, path, route.leg_starts[later].item(0) - 1, 1, 0)


def switch_path(state: State) -> None:
    current = state.own(Current)
    current.wants_own = not current.wants_own
    current.forget_visits()
    whose = "this rank's own path" if current.wants_own else "the path through all ranks"
    state.shell.say(f"Showing {whose}.")


def _walk(state: State, direction: int) -> None:
    def step(path: CriticalPath, offset: int, first_id: int) -> None:
        if state.wanted_rank == state.rank:  # Else an earlier key is still on its way there.
            time = _time_of_selection(state, path, direction, offset)
            _go(state, path, time, direction, first_id)

    current = state.own(Current)
    if routed := current.routed:
        step(routed.path, routed.offsets[state.rank], 0)
    else:
        current.task().then(lambda found: step(found.path, 0, state.trace.place.first_id))


def _time_of_selection(state: State, path: CriticalPath, direction: int, offset: int) -> int:
    """Where the walk goes on from. `offset` puts this rank's times on the path's clock."""
    current, node = state.own(Current), state.selection
    if current.visited and current.visited[:2] == (state.scope, node):
        return current.visited.start
    is_back = current.visited and current.visited.scope != state.scope  # From another rank.
    if is_back and (state.scope, node) in current.visits:
        return current.visits[state.scope, node]
    if node is None or state.trace.kind_of(node) in ROOTS:
        return path.start_ns - 1 if direction > 0 else path.end_ns
    # Forward, the selection's own first segment comes first.
    return int(state.trace.col.start[node]) + offset - (direction > 0)


def _go(state: State, path: CriticalPath, time: int, direction: int, first_id: int) -> None:
    """To the segment after `time`, or before it. `first_id` turns the path's ids into the job's."""
    segment, left = path.segment_from(time, direction), state.rank
    if segment is None:
        raise TraceError(f"The critical path {'ends' if direction > 0 else 'starts'} here.")
    start = segment["start_ns"]

    def tell() -> None:
        notes = " (inferred link)" if segment["inferred"] else ""
        if not state.holds(state.selected()):
            notes += " (from outside this scope: not in the tree)"
        moved = f", from rank {left} to rank {state.rank}" if state.rank != left else ""
        state.shell.say(
            f"At {units.duration(start - path.start_ns)} of the path{moved}: "
            f"{units.duration(segment['end_ns'] - start)} {segment['kind']}, "
            f"{short_name(segment['name'])}{notes}"
        )

    state.own(Current).visit_in_job(first_id + segment["node"], start, tell)


def what_if_selected(state: State) -> None:
    trace, scope, hotspot = state.trace, state.scope, state.hotspot
    first = trace.place.first_id if state.own(Current).covers_job else 0
    if state.tab == HOTSPOTS and hotspot:
        calls = partial(calls_of, trace, scope, *hotspot)
        every = f"rank {state.rank}'s" if state.own(Current).covers_job else "every"
        subject = Subject(every, hotspot.name, lambda: tuple(first + n for n in calls().tolist()))
        return ask_what_if(state, subject)
    node = state.selected()
    if trace.kind_of(node) not in HOST | DEVICE_WORK:
        raise TraceError("Only an event takes time.", "Select an op, a call or a kernel.")
    nodes = (node,) if state.fold is None else tuple(state.fold.tolist())
    which = "this" if state.fold is None else f"these {len(nodes):,}"
    return ask_what_if(
        state, Subject(which, trace.name(node), lambda: tuple(first + n for n in nodes))
    )


def ask_what_if(state: State, subject: Subject | None = None) -> None:
    what_if.ask(state.shell, subject, partial(_answer, state))


def mend_rank(state: State) -> None:
    _answer(state, what_if.typed(f"like-median {state.rank}"))


def free_transfers(state: State) -> None:
    _answer(state, what_if.typed("transfers 0"))


def _answer(state: State, question: what_if.WhatIf) -> None:
    current = state.own(Current)
    keep = partial(current.estimates.__setitem__, current.scope)
    what_if.answer(state.shell, current.later(), keep, question)


def toggle_marks(state: State) -> None:
    current = state.own(Current)
    current.marks_shown = not current.marks_shown


def want_slack(state: State) -> None:
    state.own(Current).slack_wanted = state.scope
    state.shell.say("The details now show the slack of an event that is off the path.")


def save(state: State) -> None:
    def write(path: CriticalPath, export: Export) -> None:
        (path if has_job_ids else in_job(trace, path)).write(export.path)

    trace, has_job_ids = state.trace, state.own(Current).covers_job
    _ask_to_write(state, "save the path as", "path.zip", write)


def overlay(state: State) -> None:
    def write(path: CriticalPath, export: Export) -> None:
        write_overlay(job, path if path.origin.offsets else in_job(trace, path), export)

    job, trace = state.job, state.trace
    _ask_to_write(state, "write for Perfetto", "path.json", write)


def _ask_to_write(
    state: State, label: str, suggested: str, write: Callable[[CriticalPath, Export], None]
) -> None:
    shell, path = state.shell, state.own(Current).later()

    def chosen(text: str) -> None:
        file = typed_path(text.strip() or suggested)
        if os.path.lexists(file):  # It could be the trace itself.
            raise TraceError(f"{file} exists already.", "Choose another name.")
        shell.say(f"Writing {file}…")
        shell.spawn(lambda: write(path(), Export(file))).then(lambda _: shell.say(f"Wrote {file}."))

    shell.ask(f"{label} ({suggested}):", chosen)


def restore(state: State) -> None:
    def arrive(path: CriticalPath) -> None:
        scope, rank = path.origin.scope, path.origin.scope.rank
        if rank is None:  # The job's.
            scope, rank = Scope(step=scope.step), state.rank
            rank = rank if rank in path.offsets else path.ranks[0]

        def show() -> None:
            state.set_scope(scope, remember=False)
            state.own(Current).keep_saved(path)
            state.open_tab(TITLE)
            state.shell.say(f"Restored the path of {path.origin.title}.")

        state.switch_rank(rank, then=show)

    def chosen(text: str) -> None:
        file = typed_path(text.strip() or "path.zip")
        state.shell.spawn(partial(_restored, state.job, file)).then(arrive)

    state.shell.ask("restore the path from (path.zip):", chosen)


def _restored(job: Job, file: Path) -> CriticalPath:
    """A job's path with the job's ids, or a rank's with its own."""
    is_of_job = bool(saved.restore(file).origin.offsets)
    return saved.restore_for(job, file) if is_of_job else saved.restore_in(job, file)[1]
