"""The module and the line of the user's code that each node is charged to.

A node belongs to the innermost such frame around it. A kernel follows its launch, or the call that
was captured if a graph replayed it. A backward op follows its forward op.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.compiler_spans import compiler_spans, holder
from et_engine.analysis.source import autograd
from et_engine.analysis.source.cuda_graphs import captured_calls
from et_engine.analysis.source.enclosing import NestedSpans, named, with_names
from et_engine.arrays.types import NONE, Ints
from et_engine.model.frames import MODULE_PREFIX, short_line
from et_engine.model.own_code import code_names
from et_engine.model.schema import DEVICE, Kind, among
from et_engine.model.trace import RankTrace

By = Literal["module", "source", "library"]
"""`source` is the user's own functions, and `library` those of installed packages as well."""

_MOST_HOPS = 4  # A gradient of a gradient takes two.
_DEEPEST = 200  # Modules named in a path.


class Charge(NamedTuple):
    """Both are NONE for a node that belongs to no frame."""

    frame: Ints
    entry: Ints
    """Where the node's own thread entered that frame's work: the frame, or a backward op."""


class Owners:
    """The frames of one sort, and what belongs to them. Get one from `owners`."""

    def __init__(self, trace: RankTrace, by: By) -> None:
        self._trace, self._by = trace, by
        if by == "module":
            ids = named(trace, [Kind.MODULE], lambda name: name.startswith(MODULE_PREFIX))
        else:
            names = code_names(trace)
            ids = with_names(
                trace, [Kind.PYTHON], names.own if by == "source" else names.with_libraries
            )
            # The libraries that the compiler calls are not the program's code.
            ids = ids[holder(trace, ids, compiler_spans(trace)) == NONE] if len(ids) else ids
        self.spans = NestedSpans(trace, ids)

    def charge(self, ids: Ints) -> Charge:
        if not len(self.spans):
            return Charge(np.full(len(ids), NONE), np.full(len(ids), NONE))
        hosts = host_side(self._trace, ids)
        return self._through_backward(hosts, self.spans.around(hosts), _MOST_HOPS)

    def above(self, frames: Ints) -> Ints:
        """The frame that each of these frames is in turn charged to, or NONE."""
        outer = self.spans.above(frames)
        if self._by != "module":
            return self._through_backward(frames, outer, _MOST_HOPS).frame
        # A module that checkpointing runs again keeps the place that it had in the forward pass.
        again = autograd.backward_spans(self._trace).around(frames) > outer
        if again.any():
            names, first = self._first_calls
            found = first[np.searchsorted(names, self._trace.col.name[frames[again]])]
            outer[again] = self.spans.above(self.spans.ids[found])
        return outer

    @cached_property
    def _first_calls(self) -> tuple[Ints, Ints]:
        """The frames' names, ascending, and the position of the first frame with each."""
        return np.unique(self._trace.col.name[self.spans.ids], return_index=True)

    def _through_backward(self, nodes: Ints, frame: Ints, hops: int) -> Charge:
        """Correct `frame` for the nodes that lie more closely inside a backward op."""
        backward = autograd.backward_spans(self._trace).around(nodes)
        rows = np.flatnonzero(backward > frame)
        entry = frame.copy()
        if len(rows) and hops:
            ops, which = np.unique(backward[rows], return_inverse=True)
            cause = autograd.forward_of(self._trace, ops)
            # An op with no forward op, such as AccumulateGrad, belongs to whoever called backward.
            cause[cause == NONE] = autograd.engine_calls(self._trace, ops[cause == NONE])
            known = cause != NONE
            owner = np.full(len(ops), NONE)
            around = self.spans.around(cause[known])
            owner[known] = self._through_backward(cause[known], around, hops - 1).frame
            rows, which = rows[known[which]], which[known[which]]
            frame[rows] = owner[which]
            entry[rows] = np.where(owner[which] == NONE, NONE, ops[which])
        return Charge(frame, entry)


def owners(trace: RankTrace, by: By) -> Owners:
    if by == "library" and not code_names(trace).folds_libraries:
        by = "source"
    return trace.cached(("owners", by), lambda: Owners(trace, by))


def library_frames(trace: RankTrace, ids: Ints) -> Ints:
    """For each node, the installed package's frame that is nearer than the user's; else NONE."""
    nearest, own = (owners(trace, by).charge(ids).frame for by in ("library", "source"))
    return np.where(nearest == own, NONE, nearest)


def host_side(trace: RankTrace, ids: Ints) -> Ints:
    """Each host node itself; for a device event, the call that launched it or was captured."""
    hosts = ids.astype(np.int64)
    rows = np.flatnonzero(among(trace.col.kind[ids], DEVICE))
    captured = captured_calls(trace, hosts[rows])
    hosts[rows] = np.where(captured == NONE, trace.col.parent[hosts[rows]], captured)
    return hosts


def label(name: str) -> str:
    """A frame's name as rankings show it."""
    return name.removeprefix(MODULE_PREFIX)


def origins(trace: RankTrace, ids: Ints | Sequence[int]) -> pl.DataFrame:
    """Where each node comes from, in the order given. All but `id` are null where unknown.

    Columns: `id`, `module` (`Linear_3`), `module_path`, `source` (`model.py(41): forward`), `line`
    (`model.py:41`), and the frames behind them, `module_id` and `source_frame_id`.
    """
    nodes = np.asarray(ids, np.int64)
    module, source = (owners(trace, by).charge(nodes).frame for by in ("module", "source"))
    names = {
        frame: trace.name(frame) for frame in np.union1d(module, source).tolist() if frame != NONE
    }
    paths = module_paths(trace, np.unique(module[module != NONE]))
    lines = {frame: short_line(name) for frame, name in names.items()}

    def column(frames: Ints, texts: dict[int, str]) -> pl.Series:
        return pl.Series([texts.get(frame) for frame in frames.tolist()], dtype=pl.String)

    return pl.DataFrame(
        {
            "id": nodes,
            "module": column(module, names).str.strip_prefix(MODULE_PREFIX),
            "module_path": column(module, paths),
            "source": column(source, names),
            "line": column(source, lines),
            "module_id": pl.Series(module, dtype=pl.Int64).replace(NONE, None),
            "source_frame_id": pl.Series(source, dtype=pl.Int64).replace(NONE, None),
        }
    )


def module_paths(trace: RankTrace, modules: Ints) -> dict[int, str]:
    """For each module frame, its name after those around it: `Net_0/Block_1/Linear_3`."""
    paths = {module: label(trace.name(module)) for module in modules.tolist()}
    frames = modules
    for _ in range(_DEEPEST):
        if not len(modules):
            break
        frames = owners(trace, "module").above(frames)
        modules, frames = modules[frames != NONE], frames[frames != NONE]
        for module, outer in zip(modules.tolist(), frames.tolist(), strict=True):
            paths[module] = f"{label(trace.name(outer))}/{paths[module]}"
    return paths
