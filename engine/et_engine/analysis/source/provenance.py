"""Where one node comes from: its module, its frame and the call in it, and its autograd partner.

`origins` answers for many nodes at once. This is for the one under a cursor, so it builds no frame.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from et_engine.analysis.source import autograd
from et_engine.analysis.source.origins import host_side, label, library_frames, module_paths, owners
from et_engine.arrays.types import NONE
from et_engine.base.errors import TraceError
from et_engine.base.text import short_name
from et_engine.model.frames import FrameCall, callee_name, location
from et_engine.model.schema import ANNOTATIONS, CALLS, Kind
from et_engine.model.trace import RankTrace

_MOST_CALLS = 300  # A function that makes more has a loop, and their order tells nothing.


class Provenance(NamedTuple):
    """Each is None where it is unknown."""

    module: str | None
    module_path: str | None
    frame: str | None
    """The name of the user's frame; for a node that is a frame itself, its own."""
    call: FrameCall | None
    """The call in that frame which led to the node."""
    forward: int | None
    """For a part of a backward op, the forward op."""
    library: str | None = None
    """The innermost frame of an installed package, if one lies between `frame` and the node."""


def origin_of(trace: RankTrace, node: int) -> Provenance:
    ids, forward = np.array([node]), forward_op(trace, node)
    module, frame = (owners(trace, by).charge(ids).frame.item() for by in ("module", "source"))
    call, library = None, library_frames(trace, ids).item()
    if trace.kind_of(node) == Kind.PYTHON and location(trace.name(node)):
        frame, library = node, NONE  # Whoever selects a library's frame wants that one.
    elif frame != NONE:
        # A backward op is charged to the line of its forward op, not to `loss.backward()`.
        call = _call(trace, frame, forward) if forward is not None else None
        call = call or _call(trace, frame, host_of(trace, node))
    return Provenance(
        module=None if module == NONE else label(trace.name(module)),
        module_path=None if module == NONE else module_paths(trace, np.array([module]))[module],
        frame=None if frame == NONE else trace.name(frame),
        call=call,
        forward=forward,
        library=None if library == NONE else trace.name(library),
    )


def host_of(trace: RankTrace, node: int) -> int:
    """`host_side` of one node."""
    return int(host_side(trace, np.array([node]))[0])


def backward_op(trace: RankTrace, node: int) -> int | None:
    """The backward op that a node is or is part of, if there is one."""
    found = int(autograd.backward_spans(trace).around(np.array([host_of(trace, node)]))[0])
    return None if found == NONE else found


def forward_op(trace: RankTrace, node: int) -> int | None:
    """The forward op of the backward op that a node is part of, if there is one."""
    backward = backward_op(trace, node)
    found = NONE if backward is None else int(autograd.forward_of(trace, np.array([backward]))[0])
    return None if found == NONE else found


def partner(trace: RankTrace, node: int) -> int:
    """From a part of a backward op, its forward op; from a forward one, its longest backward op."""
    if (forward := forward_op(trace, node)) is not None:
        return forward
    if not len(autograd.backward_spans(trace)):
        raise TraceError("This trace has no backward pass.")
    host = host_of(trace, node)
    # Only the op that makes the autograd node is linked, and that can lie above the selection.
    for candidate in (host, *reversed(trace.ancestors(host))):
        if candidate != host and trace.kind_of(candidate) not in CALLS | {Kind.OP}:
            break
        if len(backward := autograd.backward_of(trace, candidate)):
            return int(backward[trace.col.dur[backward].argmax()])
    raise TraceError(f"{short_name(trace.name(node))} has no forward or backward op in this trace.")


def _call(trace: RankTrace, frame: int, node: int) -> FrameCall | None:
    chain = [*trace.ancestors(node), node]
    below = chain[chain.index(frame) + 1 :] if frame in chain else []
    callee = next((each for each in below if trace.kind_of(each) not in ANNOTATIONS), None)
    if callee is None:
        return None
    name, callees = callee_name(trace.name(callee)), _callees(trace, frame)
    alike = [n for n in islice(callees, _MOST_CALLS) if callee_name(trace.name(n)) == name]
    if next(callees, None) is not None:
        return FrameCall(name, 0, 0)
    return FrameCall(name, alike.index(callee), len(alike))


def _callees(trace: RankTrace, frame: int) -> Iterator[int]:
    """What a frame called itself, in order, within its `record_function` blocks too."""
    size, at = trace.col.size.item, frame + 1
    while at < frame + size(frame):
        if trace.kind_of(at) in ANNOTATIONS:
            at += 1
        else:
            yield at
            at += size(at)
