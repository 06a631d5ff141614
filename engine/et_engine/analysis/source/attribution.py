"""Rank modules and source lines. Every nanosecond is in the self time of exactly one row."""

import numpy as np
import polars as pl

from et_engine.analysis import call_paths
from et_engine.analysis.groups import NO_LAUNCH, OUTSIDE, Groups
from et_engine.analysis.source import autograd
from et_engine.analysis.source.origins import By, Owners, label, module_paths, owners
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.arrays.vectors import add_up
from et_engine.base.errors import NotRecorded
from et_engine.model.frames import MODULE_PREFIX
from et_engine.model.schema import CALLS, DEVICE_WORK, FRAMES, GPU_WORK, HOST, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.selection import of_kinds
from et_engine.model.trace import RankTrace

_WORK = CALLS | DEVICE_WORK | {Kind.OP, Kind.OTHER}


def by_module(trace: RankTrace, scope: Scope) -> Groups:
    """A row for each `nn.Module`, as `Linear_3`, with its `path`. See `by_source` for the rest."""
    return _grouped(trace, scope, "module")


def by_source(trace: RankTrace, scope: Scope) -> Groups:
    """A row for each function of the user's, as `model.py(41): forward`.

    `self_ns` and `device_ns` are the host and GPU time charged to the row, its backward ops
    included. `total_ns` and `device_total_ns` add the rows beneath it. `calls` counts its frames.
    The ids are those frames and the backward ops.
    """
    return _grouped(trace, scope, "source")


def by_library(trace: RankTrace, scope: Scope) -> Groups:
    """As `by_source`, with rows for the functions of installed packages too."""
    return _grouped(trace, scope, "library")


def row_names(trace: RankTrace, ids: Ints, by: By) -> pl.Series:
    """The name of the row that each node is charged to."""
    frames = owners(trace, by).charge(ids).frame
    names = pl.concat((trace.name_series, pl.Series([OUTSIDE[by], NO_LAUNCH])))
    leftover = len(trace.names) + _has_no_launch(trace, ids)
    codes = np.where(frames == NONE, leftover, trace.col.name[frames])
    return names.str.strip_prefix(MODULE_PREFIX).gather(codes)


def require_frames(trace: RankTrace, by: By) -> Owners:
    """Raise unless the trace has frames of this sort."""
    if len((found := owners(trace, by)).spans):
        return found
    if not trace.has_times:
        raise NotRecorded(
            "An Execution Trace has no Python frames or modules.",
            "Open it together with a Kineto trace that was recorded with with_stack=True.",
        )
    if not among(trace.col.kind, FRAMES).any():
        raise NotRecorded(
            "This trace has no Python frames or modules.",
            "Record it with torch.profiler.profile(with_stack=True, with_modules=True).",
        )
    raise NotRecorded(
        "No nn.Module was called while this trace was recorded."
        if by == "module"
        else "All of this trace's Python frames are in PyTorch or the standard library.",
        "A compiled or scripted model runs none, even under with_stack=True.",
    )


def _grouped(trace: RankTrace, scope: Scope, by: By) -> Groups:
    col, found = trace.col, require_frames(trace, by)
    ids = of_kinds(trace, scope, HOST | DEVICE_WORK)
    frame, entry = found.charge(ids)
    # A thread that runs neither ops nor the user's code, such as a progress bar's, only sleeps.
    is_awake = np.zeros(len(trace.tracks), np.bool_)
    is_awake[col.track[ids[(frame != NONE) | among(col.kind[ids], _WORK)]]] = True
    awake = is_awake[col.track[ids]]
    ids, frame, entry = ids[awake], frame[awake], entry[awake]

    frames, above = _with_those_above(trace, found, frame)
    name_codes, codes = np.unique(col.name[frames], return_inverse=True)
    names = [label(trace.names[code]) for code in name_codes.tolist()] + [OUTSIDE[by], NO_LAUNCH]
    # Each of the two leftover rows is given a frame of its own, at the end.
    codes = np.append(codes, [len(names) - 2, len(names) - 1])
    paths = call_paths.merge(np.append(above, [NONE, NONE]), codes)
    outermost = paths.outermost(np.arange(len(paths.code)))
    slot, loose = np.searchsorted(frames, frame), ids[frame == NONE]
    slot[frame == NONE] = len(frames) + _has_no_launch(trace, loose)
    columns = {"calls": np.bincount(codes, minlength=len(names))}
    for own, total, values in (
        ("self_ns", "total_ns", _host_times(trace, ids)),
        ("device_ns", "device_total_ns", np.where(among(col.kind[ids], GPU_WORK), col.dur[ids], 0)),
    ):
        by_path = paths.sums(add_up(slot, values, len(codes)))
        columns[own] = add_up(paths.code, by_path, len(names))
        columns[total] = add_up(
            paths.code[outermost], paths.inclusive(by_path)[outermost], len(names)
        )

    orphans = loose[_has_no_launch(trace, loose)]
    loose = np.append(_outermost_work(trace, np.setdiff1d(loose, orphans, True)), orphans)
    columns["calls"][-2:] = len(loose) - len(orphans), len(orphans)
    table = pl.DataFrame(columns)
    if by == "module":
        first = frames[np.unique(codes[:-2], return_index=True)[1]]
        texts = [*module_paths(trace, first).values(), None, None]
        table = table.with_columns(path=pl.Series(texts, dtype=pl.String))
    others = np.append(ids[(entry == ids) & (entry != frame)], loose)
    listed = np.append(frames, others)
    listed_codes = np.append(codes[:-2], codes[slot[np.searchsorted(ids, others)]])
    order = np.argsort(listed)
    return Groups(listed[order], listed_codes[order], names, table)


def _with_those_above(trace: RankTrace, found: Owners, charged: Ints) -> tuple[Ints, Ints]:
    """These frames and all above them, ascending; and the position of the one above each."""
    seen = np.zeros(len(trace) + 1, np.bool_)  # NONE falls on the extra slot.
    seen[charged] = seen[NONE] = True
    fresh = np.flatnonzero(seen[:-1])
    frames, above = [fresh[:0]], [fresh[:0]]
    while len(fresh):
        frames.append(fresh)
        above.append(outer := found.above(fresh))
        fresh = np.unique(outer[~seen[outer]])
        seen[fresh] = True
    ids = np.concatenate(frames)
    order = np.argsort(ids)
    ids, outer = ids[order], np.concatenate(above)[order]
    return ids, np.where(outer == NONE, NONE, np.searchsorted(ids, outer))


def _host_times(trace: RankTrace, ids: Ints) -> Ints:
    """Self times, less what `backward()` only waited while the autograd thread did the work."""
    col, spans = trace.col, autograd.backward_spans(trace)
    times: Ints = np.where(among(col.kind[ids], HOST), col.self_time[ids], 0)
    ops = spans.ids[np.isin(spans.ids, ids)]
    ops = ops[spans.above(ops) == NONE]
    calls = autograd.engine_calls(trace, ops)
    waited = np.isin(calls, ids)
    np.subtract.at(times, np.searchsorted(ids, calls[waited]), col.dur[ops[waited]])
    return times.clip(min=0)


def _has_no_launch(trace: RankTrace, ids: Ints) -> Mask:
    return among(trace.col.kind[trace.col.parent[ids]], [Kind.STREAM])


def _outermost_work(trace: RankTrace, ids: Ints) -> Ints:
    """The ops, calls and kernels among `ids` that lie in no other; or else the longest of `ids`."""
    work = ids[among(trace.col.kind[ids], _WORK)]
    outermost = work[~np.isin(trace.col.parent[work], work)]
    return outermost if len(outermost) or not len(ids) else ids[[trace.col.dur[ids].argmax()]]
