"""From a node to its module and its line of code, and between forward and backward ops."""

import textwrap
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from et_engine.analysis.gpu.kernel_facts import compiled
from et_engine.analysis.source import autograd, files
from et_engine.analysis.source.attribution import require_frames
from et_engine.analysis.source.files import SourceListing
from et_engine.analysis.source.origins import host_side, owners
from et_engine.analysis.source.provenance import Provenance, backward_op, origin_of, partner
from et_engine.base.errors import TraceError
from et_engine.base.text import short_name
from et_engine.model.frames import Location, location
from et_engine.model.schema import ROOTS, Kind
from et_engine.model.trace import RankTrace
from et_tui.explorer.extend import Feature, Field
from et_tui.explorer.state import State
from et_tui.toolkit import editor, theme

feature = Feature()


@feature.details
def origin_fields(state: State, node: int) -> Iterator[Field]:
    trace = state.trace
    if trace.kind_of(node) in ROOTS or (found := _origin_if_known(state, node)) is None:
        return
    if found.frame:
        if found.frame != trace.name(node):
            yield Field("source", short_name(found.frame), 17, full=False)
            yield Field("source", found.frame, 17, brief=False)
        if where := location(found.frame):
            task = state.shell.compute(files.listing, where, found.call, _folders(state))
            yield from _code_fields(task.value, task.error)
    if found.library:
        yield Field("library", short_name(found.library), 17, full=False)
        yield Field("library", found.library, 17, brief=False)
    if found.module and found.module_path:
        if trace.kind_of(node) != Kind.MODULE:
            yield Field("module", found.module, 18, full=False)
        yield Field("module", found.module_path, 18, brief=False)
    if found.forward is not None:
        yield Field("gradient of", short_name(trace.name(found.forward)), 19)


@feature.command("e", "Open the source in $EDITOR", when=lambda state: state.selection is not None)
def edit(state: State) -> None:
    find = partial(_listing_to_edit, state.trace, state.selected(), _folders(state))
    state.shell.spawn(find).then(partial(_open, state))


@feature.command("", "Open the library's source in $EDITOR", when=lambda state: state.has_libraries)
def edit_library(state: State) -> None:
    find = partial(_library_listing, state.trace, state.selected(), _folders(state))
    state.shell.spawn(find).then(partial(_open, state))


@feature.command(
    "",
    "Open the Triton kernel's file in $EDITOR",
    when=lambda state: (
        state.selection is not None and "triton" in state.trace.name(state.selection)
    ),
)
def edit_kernel(state: State) -> None:
    find = partial(_kernel_listing, state.trace, state.selected(), _folders(state))
    state.shell.spawn(find).then(partial(_open, state))


@feature.command(
    "b",
    "Go from a forward op to its backward op, or back",
    when=lambda state: state.selection is not None,
)
def go_to_partner(state: State) -> None:
    trace = state.trace
    state.shell.spawn(partial(partner, trace, state.selected())).then(
        lambda node: state.jump(node) if state.trace is trace else None
    )


def _origin_if_known(state: State, node: int) -> Provenance | None:
    """At once where that is quick, so that the strip does not flicker; else through a task."""
    trace, shell = state.trace, state.shell
    if not shell.compute(_prepare, trace).done:
        return None
    quick = _origin_if_quick(trace, node)
    return quick or shell.compute(origin_of, trace, node).value


def _prepare(trace: RankTrace) -> None:
    """Build what `origin_of` keeps, each part of which takes a pass over the whole trace."""
    autograd.backward_spans(trace)
    host_side(trace, np.array([0]))
    owners(trace, "module")
    owners(trace, "source")
    owners(trace, "library")


@lru_cache(maxsize=16)
def _origin_if_quick(trace: RankTrace, node: int) -> Provenance | None:
    """None in a backward op, whose forward op is found by decoding the arguments of many."""
    return origin_of(trace, node) if backward_op(trace, node) is None else None


def _code_fields(found: SourceListing | None, error: TraceError | None) -> Iterator[Field]:
    if error:
        yield Field("code", str(error), 75, brief=False, style=theme.DIM)
    if found is None:
        return
    if found.is_call:
        text = found.lines[found.line - found.first].strip()[:200]
        yield Field(f"likely line {found.line}", text, 35, full=False)
        yield Field(f"likely line {found.line}", text, 17, brief=False)
    yield Field("file", str(found.path), 66, brief=False)
    if found.differs:
        note = "This file is not the one that ran: the function is not on the recorded line."
        yield Field("", note, 66, brief=False, style=theme.WARNING)
    digits = len(str(found.first + len(found.lines) - 1))
    code = textwrap.dedent("\n".join(line[:200] for line in found.lines)).split("\n")
    lines = (
        f"{'▸' if number == found.line else '│'} {number:{digits}}  {text}"
        for number, text in enumerate(code, found.first)
    )
    yield Field("code", "\n".join(lines), 67, brief=False)


def _folders(state: State) -> tuple[Path, ...]:
    return state.job.source_folders(state.rank)


def _listing_to_edit(trace: RankTrace, node: int, folders: tuple[Path, ...]) -> SourceListing:
    found = origin_of(trace, node)
    if found.frame and (where := location(found.frame)):
        return files.listing(where, found.call, folders)
    if compiled(trace, node).file:
        return _kernel_listing(trace, node, folders)
    require_frames(trace, "source")
    raise TraceError("No line of your code was recorded for this.")


def _library_listing(trace: RankTrace, node: int, folders: tuple[Path, ...]) -> SourceListing:
    if (where := location(origin_of(trace, node).library or "")) is None:
        raise TraceError("No library's function lies between your code and this.")
    return files.listing(where, None, folders)


def _kernel_listing(trace: RankTrace, node: int, folders: tuple[Path, ...]) -> SourceListing:
    if (file := compiled(trace, node).file) is None:
        raise TraceError("The trace names no file for this kernel.")
    return files.listing(Location(file, 1, trace.name(node)), None, folders)


def _open(state: State, found: SourceListing) -> None:
    failure = None
    with state.shell.suspend():
        try:
            editor.edit(found.path, found.line)
        except TraceError as error:  # Raised through the block, it would leave the app suspended.
            failure = error
    if failure:
        raise failure
