"""What the user can do with the path: walk it, ask what if, and save or restore it."""

import os
from collections.abc import Callable
from functools import partial

from et_engine.analysis.critical_path import CriticalPath
from et_engine.analysis.critical_path.moved import in_job
from et_engine.analysis.critical_path.saved import restore_in
from et_engine.analysis.hotspots.ranking import calls_of
from et_engine.base import units
from et_engine.base.errors import TraceError
from et_engine.base.text import short_name
from et_engine.model.schema import DEVICE_WORK, HOST, ROOTS
from et_engine.writers.files import Export
from et_engine.writers.overlay import write_overlay
from et_tui.explorer.state import HOTSPOTS, State
from et_tui.subjects.critical_path import what_if
from et_tui.subjects.critical_path.current import TITLE, Current, Found
from et_tui.subjects.critical_path.what_if import Subject
from et_tui.toolkit.widgets.prompt import typed_path


def next_segment(state: State) -> None:
    state.own(Current).task().then(partial(_step, state, 1))


def previous_segment(state: State) -> None:
    state.own(Current).task().then(partial(_step, state, -1))


def _step(state: State, direction: int, found: Found) -> None:
    current, path, node = state.own(Current), found.path, state.selection
    if current.visited and current.visited[:2] == (state.scope, node):
        time = current.visited.start
    elif node is None or state.trace.kind_of(node) in ROOTS:
        time = path.start_ns - 1 if direction > 0 else path.end_ns
    else:  # Forward, the selection's own first segment comes first.
        time = state.trace.col.start.item(node) - (direction > 0)
    segment = path.segment_from(time, direction)
    if segment is None:
        raise TraceError(f"The critical path {'ends' if direction > 0 else 'starts'} here.")
    start, node = segment["start_ns"], segment["node"]
    current.visit(node, start)
    notes = " (inferred link)" if segment["inferred"] else ""
    if not state.holds(node):
        notes += " (from outside this scope: not in the tree)"
    state.shell.say(
        f"At {units.duration(start - path.start_ns)} of the path: "
        f"{units.duration(segment['end_ns'] - start)} {segment['kind']}, "
        f"{short_name(segment['name'])}{notes}"
    )


def what_if_selected(state: State) -> None:
    trace, scope, hotspot = state.trace, state.scope, state.hotspot
    if state.tab == HOTSPOTS and hotspot:
        calls = partial(calls_of, trace, scope, *hotspot)
        return ask_what_if(state, Subject("every", hotspot.name, lambda: tuple(calls().tolist())))
    node = state.selected()
    if trace.kind_of(node) not in HOST | DEVICE_WORK:
        raise TraceError("Only an event takes time.", "Select an op, a call or a kernel.")
    nodes = (node,) if state.fold is None else tuple(state.fold.tolist())
    which = "this" if state.fold is None else f"these {len(nodes):,}"
    return ask_what_if(state, Subject(which, trace.name(node), lambda: nodes))


def ask_what_if(state: State, subject: Subject) -> None:
    current = state.own(Current)
    keep = partial(current.estimates.__setitem__, state.scope)
    what_if.ask(state.shell, current.later(), subject, keep)


def toggle_marks(state: State) -> None:
    current = state.own(Current)
    current.marks_shown = not current.marks_shown


def want_slack(state: State) -> None:
    state.own(Current).slack_wanted = state.scope
    state.shell.say("The details now show the slack of an event that is off the path.")


def save(state: State) -> None:
    def write(path: CriticalPath, export: Export) -> None:
        in_job(trace, path).write(export.path)

    trace = state.trace
    _ask_to_write(state, "save the path as", "path.zip", write)


def overlay(state: State) -> None:
    _ask_to_write(state, "write for Perfetto", "path.json", partial(write_overlay, state.trace))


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
        scope = path.origin.scope

        def show() -> None:
            state.set_scope(scope, remember=False)
            state.own(Current).saved = path
            state.open_tab(TITLE)
            state.shell.say(f"Restored the path of {path.origin.title}.")

        assert scope.rank is not None
        state.switch_rank(scope.rank, then=show)

    def chosen(text: str) -> None:
        file = typed_path(text.strip() or "path.zip")
        state.shell.spawn(lambda: restore_in(state.job, file)[1]).then(arrive)

    state.shell.ask("restore the path from (path.zip):", chosen)
