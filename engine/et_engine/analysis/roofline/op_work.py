"""Which ops stand for a piece of work, and how long that work took."""

import re

import numpy as np

from et_engine.analysis.gpu.missing import missing_records
from et_engine.analysis.roofline.costs import OPS
from et_engine.analysis.roofline.variants import Variant, variants
from et_engine.arrays.blocks import gather
from et_engine.arrays.types import Ints, Mask
from et_engine.arrays.vectors import are_outermost
from et_engine.base.errors import NotRecorded
from et_engine.model.schema import CALLS, DEVICE_WORK, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.selection import where
from et_engine.model.trace import RankTrace

_TRANSFER = re.compile(r"HtoD|DtoH|PtoP|Host_?To_?Device|Device_?To_?Host", re.IGNORECASE)
_PROBES = 32


def ops_in(trace: RankTrace, scope: Scope, *, modelled: bool = False) -> Ints:
    """The ops in a scope, or only those whose name has a model."""
    rows = scope.rows(trace)
    wanted = trace.col.kind[rows] == Kind.OP
    if modelled:
        wanted &= gather(_modelled_names(trace), trace.col.name[rows])
    return where(rows, wanted)


def require_shapes(trace: RankTrace, ids: Ints) -> None:
    """Raise if a spread of these ops has no shapes, which spares decoding them all."""
    modelled = ids[_modelled_names(trace)[trace.col.name[ids]]]
    probes = modelled[:: max(1, len(modelled) // _PROBES)] if len(modelled) else ids[:10_000]
    if len(ids) and not any(each.shapes for each in variants(trace, probes)[1]):
        raise NotRecorded(
            "These ops have no shapes.",
            "Profile with record_shapes=True, or add the run's Execution Trace.",
        )


def counted(trace: RankTrace, ids: Ints, codes: Ints, found: list[Variant]) -> Mask:
    """Which of these ascending ops stand for their work, so that none of it is counted twice.

    A wrapper such as `linear` gives way to any op inside it, and so does an op that calls itself,
    as under autocast, where the inner call has the true types. Of the rest, the outermost counts:
    `convolution`, not the `cudnn_convolution` and the `add_` that it is made of.
    """
    at = np.flatnonzero(np.array([each.work is not None for each in found], np.bool_)[codes])
    nodes, col = ids[at], trace.col
    ends, names = nodes + col.size[nodes], col.name[nodes]
    wrappers = trace.cached(
        "wrapper names", lambda: np.array([n in OPS and OPS[n].is_wrapper for n in trace.names])
    )
    gives_way = np.zeros(len(at), np.bool_)
    gives_way[:-1] = wrappers[names[:-1]] & (nodes[1:] < ends[:-1])
    order = np.argsort(names, kind="stable")
    this, following = order[:-1], order[1:]
    gives_way[this] |= (names[this] == names[following]) & (nodes[following] < ends[this])
    at, nodes, ends = at[~gives_way], nodes[~gives_way], ends[~gives_way]
    result = np.zeros(len(ids), np.bool_)
    result[at[are_outermost(nodes, ends)]] = True
    return result


def work_time(trace: RankTrace, ids: Ints) -> Ints:
    """The nanoseconds in which each op's work was done; 0 where the trace does not tell.

    That is the device time of all that it launched, or its duration in a run with no device.
    An op that lost one of its kernels would look faster than it was, so it has none.
    """
    if not trace.has_times:
        return np.zeros(len(ids), np.int64)
    if runs_on_host(trace):
        return trace.col.dur[ids].astype(np.int64)
    lost, stops = np.sort(missing_records(trace).launches), ids + trace.col.size[ids]
    is_whole = np.searchsorted(lost, ids) == np.searchsorted(lost, stops)
    return np.where(is_whole, trace.col.device_total[ids], 0).astype(np.int64)


def runs_on_host(trace: RankTrace) -> bool:
    """With a GPU present, an op's duration may be only the time to launch its work."""
    return trace.cached(
        "runs on host",
        lambda: (
            not (
                trace.tracks["is_stream"].any()
                or trace.metadata.devices
                or among(trace.col.kind, CALLS | DEVICE_WORK).any()
            )
        ),
    )


def leaves_device(trace: RankTrace, ids: Ints) -> Mask:
    """Which ops copy to or from the device or communicate, and so are not bound by its memory."""

    def find() -> Ints:
        work = trace.table.by_stream
        is_transfer = np.zeros(len(trace.names), np.bool_)
        copies = np.unique(trace.col.name[work[trace.col.kind[work] == Kind.MEMCPY]])
        is_transfer[[code for code in copies if _TRANSFER.search(trace.names[code])]] = True
        return np.sort(
            work[is_transfer[trace.col.name[work]] | (trace.col.kind[work] == Kind.COMM)]
        )

    transfers = trace.cached("transfers", find)
    return np.searchsorted(transfers, ids) < np.searchsorted(transfers, ids + trace.col.size[ids])


def _modelled_names(trace: RankTrace) -> Mask:
    return trace.cached(
        "modelled names", lambda: np.array([n in OPS for n in trace.names], np.bool_)
    )
