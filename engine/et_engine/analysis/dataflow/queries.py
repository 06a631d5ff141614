"""Questions about the dataflow: an op's neighbours, and the tensors of a scope."""

import numpy as np
import polars as pl

from et_engine.analysis.dataflow.graph import Dataflow, dataflow
from et_engine.arrays.types import Ints
from et_engine.base.errors import TraceError
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace


def producers(trace: RankTrace, node: int) -> pl.DataFrame:
    """Where a node's inputs come from: `position`, `label`, `tensor`, `node` and `name`.

    The last two are null for a tensor from before the trace. A node within an operator answers
    for that operator; one that holds operators answers for what enters it from outside.
    """
    flow = dataflow(trace)
    first, last = _extent(trace, flow, node)
    found = flow.uses.filter(
        pl.col("node").is_between(first, last),
        pl.col("access").is_in(["read", "view"]),
        ~pl.col("producer").is_between(first, last).fill_null(False),
    )
    found = found.select("position", "label", "tensor", node="producer")
    return _named(trace, found.unique(["tensor", "node"], keep="first", maintain_order=True))


def consumers(trace: RankTrace, node: int) -> pl.DataFrame:
    """The ops that read what a node made or wrote, in order. The columns of `producers`."""
    flow = dataflow(trace)
    first, last = _extent(trace, flow, node)
    found = flow.edges.filter(
        pl.col("producer").is_between(first, last), ~pl.col("node").is_between(first, last)
    )
    found = found.select("position", "label", "tensor", "node")
    return _named(trace, found.unique(["tensor", "node"], keep="first", maintain_order=True))


def edges(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    """Each tensor passed to or from an op of the scope, in the order of reading.

    Columns: `tensor`, `label`, `producer` and `producer_name`, then the reader's `node`, `name`
    and the `position` of its argument.
    """
    flow = dataflow(trace)
    inside = pl.Series(operators_in(trace, scope, flow), dtype=pl.Int64).implode()
    found = flow.edges.filter(pl.col("node").is_in(inside) | pl.col("producer").is_in(inside))
    found = found.select(
        *("tensor", "label", "producer"),
        _names(trace, found["producer"]).alias("producer_name"),
        *("node", _names(trace, found["node"]), "position"),
    )
    return found.unique(maintain_order=True)


def uses(trace: RankTrace, scope: Scope, tensor: int) -> pl.DataFrame:
    """Every op that touched a tensor: `node`, `name`, `access`, `label`."""
    flow = dataflow(trace)
    if not 0 <= tensor < len(flow.buffers):
        raise TraceError(f"There is no tensor {tensor}.", "`et-tui tensors` lists their numbers.")
    found = flow.uses.filter(tensor=tensor).unique("node", keep="last", maintain_order=True)
    return _named(trace, found.select("node", "access", "label"))


def tensors(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    """One row for each allocation that the scope's ops touch, largest first.

    Columns: `tensor`, `label`, `dtype`, `shape`, `device`, `bytes`, `producer` (an op's name; null
    if it was not recorded), `node` (the scope's first op to touch it), and over the whole trace:
    `first_node`, `last_node`, `reads`, `writes`, `lifetime_ops` and `lifetime_ns`.
    """
    flow, col = dataflow(trace), trace.col
    inside = np.isin(flow.uses["node"].to_numpy(), operators_in(trace, scope, flow))
    touched = flow.uses.filter(inside).group_by("tensor").agg(pl.first("node"))
    found = flow.buffers.join(touched, "tensor")
    first, last = (flow.ops[found[key].to_numpy()] for key in ("first", "last"))
    lifetime = pl.Series(col.start[last] + col.dur[last] - col.start[first], dtype=pl.Int64)
    dims = pl.col("shape").cast(pl.List(pl.String)).list.join(",").fill_null("?")
    return found.select(
        "tensor",
        pl.format("{}[{}]", "dtype", dims).alias("label"),
        *("dtype", "shape", "device", "bytes"),
        producer=pl.when(pl.col("made").is_not_null()).then(
            trace.name_series.gather(col.name[first])
        ),
        node="node",
        first_node=pl.Series(first, dtype=pl.Int64),
        last_node=pl.Series(last, dtype=pl.Int64),
        reads="reads",
        writes="writes",
        lifetime_ops=pl.col("last") - pl.col("first") + 1,
        lifetime_ns=lifetime if trace.has_times else lifetime.clear(len(found)),
    ).sort("bytes", "tensor", descending=[True, False], nulls_last=True)


def operators_in(trace: RankTrace, scope: Scope, flow: Dataflow) -> Ints:
    """The operators of a scope, in the order that they began."""
    if scope.node is not None and scope.step is None and scope.annotation is None:
        first, last = _extent(trace, flow, scope.node)
        return flow.ops[(flow.ops >= first) & (flow.ops <= last)]
    return flow.ops if scope.is_whole else flow.ops[np.isin(flow.ops, scope.ids(trace))]


def _extent(trace: RankTrace, flow: Dataflow, node: int) -> tuple[int, int]:
    """The first and last id of the operators that answer for `node`."""
    outward = np.array([node, *reversed(trace.ancestors(node))])
    holders = outward[np.isin(outward, flow.ops)]
    last = node + int(trace.col.size[node]) - 1
    holds_some = ((flow.ops > node) & (flow.ops <= last)).any()
    if len(holders) and (holders[0] == node or not holds_some):
        return int(holders[0]), int(holders[0])
    return node, last


def _named(trace: RankTrace, frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(_names(trace, frame["node"]))


def _names(trace: RankTrace, nodes: pl.Series) -> pl.Series:
    codes = pl.Series(trace.col.name[nodes.fill_null(0).to_numpy()])
    return trace.name_series.gather(codes.set(nodes.is_null(), None))
