"""What to replay: from a scope, some nodes, a hotspot or the critical path, to a list of ops."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from et_engine.arrays.types import Ints, Mask
from et_engine.base.errors import TraceError
from et_engine.job.job import Job
from et_engine.model.collective_names import PARAMS
from et_engine.model.schema import CALLS, DEVICE, Kind
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_engine.replay.arguments import calls_at
from et_engine.replay.comms_metadata import describes_collective
from et_engine.replay.protocol import CASTABLE, MESSAGES, Lost, Tensor
from et_engine.replay.run import Run, frame_of
from et_engine.replay.store import located

MOST_OPS = 200_000
MOST_RANKS = 64

# Functional collectives only wrap a `c10d::` call, which is what gets replayed.
_FOREIGN = re.compile(r"(?!_?c10d_functional|profiler::)\w+::\w+|triton_\w*")
# The span of a send or a receive stays open until it is waited for, over ops that are not its own.
_COLLECTIVE_SPAN = re.compile(r"(gloo|nccl):(?!send|recv)\w+")


@dataclass(frozen=True)
class RankSelection:
    """The selected nodes of one rank, ascending, with all that is beneath them."""

    trace: RankTrace
    rank: int
    ids: Ints


@dataclass(frozen=True)
class ReplaySelection:
    label: str
    shares: list[RankSelection]
    files: Mapping[int, list[Path]] = field(default_factory=dict)
    """By rank, the files of the whole job, where they are known."""

    @property
    def paths(self) -> list[Path]:
        return list(dict.fromkeys(path for paths in self.files.values() for path in paths))

    def within(self, job: Job) -> "ReplaySelection":
        """The same with its files, which a run needs to be repeated and to find saved inputs."""
        files = {
            rank: [s.indexed.path.absolute() for r in group for s in r.sources]
            for rank, group in job.recordings.items()
        }
        return replace(self, files=files)


def of_scope(trace: RankTrace, scope: Scope) -> ReplaySelection:
    if scope.node is not None and scope == Scope(rank=scope.rank, node=scope.node):
        scope.rows(trace)  # Refuses a node of another rank.
        return of_nodes(trace, [scope.node])
    if scope.annotation is not None and scope.rank is None and scope.node is None:
        ranks = [replace(scope, rank=rank).ids(trace) for rank in trace.ranks]
        return _by_rank(trace, scope.describe(trace), np.concatenate(ranks))
    return _by_rank(trace, scope.describe(trace), scope.ids(trace))


def of_job(job: Job, scope: Scope) -> ReplaySelection:
    """As `of_scope`, and over all ranks even if the job is too large for one table."""
    if job.is_joined or scope.rank is not None or scope.node is not None:
        return of_scope(job.joined(scope.rank), scope)
    _check_ranks(len(job.ranks))
    each = [of_scope(job.joined(rank), scope) for rank in job.ranks]
    return ReplaySelection(each[0].label, [share for one in each for share in one.shares])


def of_nodes(
    trace: RankTrace, nodes: Ints | Sequence[int], label: str | None = None
) -> ReplaySelection:
    """These subtrees. A kernel or a launch stands for the op that made it."""
    for node in (min(nodes), max(nodes)) if len(nodes) else ():
        if not 0 <= node < len(trace):
            raise TraceError(f"{trace.label} has no node {node}.", "`et-tui tree` lists the ids.")
    roots = np.unique([_op_of(trace, int(node)) for node in nodes]).astype(np.int64)
    if label is None:
        names = {trace.name(root) for root in roots[:1000].tolist()}
        label = f"{len(roots):,} nodes" if len(names) != 1 else names.pop()
        label += f" ×{len(roots):,}" if len(roots) > 1 and not names else ""
    messages = roots[_are_messages(trace, roots)]  # What lies beneath one only overlaps it.
    roots = np.setdiff1d(roots, messages)
    roots = roots[_outermost(trace, roots)]
    sizes = trace.col.size[roots].astype(np.int64)
    ids = np.repeat(roots - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
    ids = np.union1d(ids, messages)
    return _by_rank(trace, label, ids)


def of_hotspot(trace: RankTrace, scope: Scope, by: str, name: str) -> ReplaySelection:
    """Every call of one row of the hotspots."""
    from et_engine.analysis.hotspots.ranking import calls_of

    calls = calls_of(trace, scope, by, name)
    if not len(calls):
        fix = f"`et-tui hotspots --by {by}` lists the names."
        raise TraceError(f"There is no call of {name} in this scope.", fix)
    return of_nodes(trace, calls, f"{name} ×{len(calls):,}")


def of_critical_path(trace: RankTrace, scope: Scope) -> ReplaySelection:
    """The outermost ops that the critical path runs through, on the host or by their kernels."""
    from et_engine.analysis.critical_path import critical_path

    scope = scope.one_rank(trace)
    on_path = critical_path(trace, scope).segments["node"].drop_nulls().to_numpy()
    ids = scope.ids(trace)
    ops = ids[named(trace, ids, lambda name: name.startswith(("aten::", "c10d::")))]
    messages = ops[_are_messages(trace, ops)]
    ops = np.setdiff1d(ops, messages)
    ops = np.union1d(ops[_outermost(trace, ops)], messages)
    crossed = contain(trace, ops, np.sort(on_path))
    return of_nodes(trace, ops[crossed], f"critical path of {scope.describe(trace)}")


def of_run(job: Job, run: Run) -> ReplaySelection:
    """The ops of a stored run, if the job still has them all."""
    shares = []
    for (rank,), ops in frame_of(run.calls + run.left_out).group_by("rank", maintain_order=True):
        trace = job.joined(rank)
        nodes = located(trace, ops)["node"]
        if nodes.has_nulls():
            cause = f"{trace.label} lacks {nodes.null_count():,} of the ops of run {run.id}."
            raise TraceError(cause, f"That run is of {run.trace}.")
        shares += of_nodes(trace, nodes.to_numpy(), run.selection).shares
    return ReplaySelection(run.selection, shares)


def ops_of(share: RankSelection, custom_ops: Collection[str] = ()) -> Ints:
    """The ops to account for, in the order that they ran.

    These are the outermost ATen ops, collectives and allowed custom ops, whose children run by
    themselves. Any other op is listed so that it can be reported, and so are the ops within it.
    """
    trace, ids = share.trace, share.ids
    ops = ids[trace.col.kind[ids] == Kind.OP]
    runs = named(trace, ops, lambda n: n.startswith(("aten::", "c10d::")) or n in custom_ops)
    is_message = _are_messages(trace, ops)
    messages, whole = ops[is_message], ops[runs & ~is_message]
    _check_size(int(_outermost(trace, whole).sum()) + len(messages))
    whole = whole[~contain(trace, whole, _under_autocast(trace, whole))]
    covering = whole
    if trace.has_times:  # An ET alone can show the main thread's ops beneath a gloo thread's span.
        covering = np.union1d(whole, ids[named(trace, ids, _COLLECTIVE_SPAN.fullmatch)])
    covering = covering[_outermost(trace, covering)]
    foreign = ops[~runs & named(trace, ops, _FOREIGN.fullmatch)]
    foreign = foreign[~beneath(trace, foreign, covering)]
    found = np.union1d(np.intersect1d(covering, whole), foreign[_outermost(trace, foreign)])
    others = np.union1d(messages, _bare_collectives(trace, ops))
    found = np.union1d(found, others[~beneath(trace, others, np.intersect1d(covering, whole))])
    order = trace.col.start if trace.has_times else trace.col.source_id
    return found[np.argsort(order[found], kind="stable")]


def _are_messages(trace: RankTrace, ids: Ints) -> Mask:
    return named(trace, ids, lambda name: name in MESSAGES)


def _bare_collectives(trace: RankTrace, ops: Ints) -> Ints:
    """The collectives, sends and receives that have their metadata but no `c10d::` op."""
    notes = ops[named(trace, ops, lambda name: name == PARAMS)]
    parents = trace.col.parent[notes]
    notes = notes[~named(trace, parents, lambda n: n.startswith("c10d::") or n == PARAMS)]
    return notes[np.array([describes_collective(trace, n) for n in notes.tolist()], np.bool_)]


def _under_autocast(trace: RankTrace, ops: Ints) -> Ints:
    """Those that autocast ran again, on inputs of another type, as a child of the same name.

    Replayed whole, they would run in the wrong type. Their children are the casts and the real op.
    """
    col = trace.col
    parents = col.parent[ops]
    inner = ops[(col.name[parents] == col.name[ops]) & np.isin(parents, ops)]
    outer = col.parent[inner].astype(np.int64)
    pairs = zip(calls_at(trace, outer), calls_at(trace, inner), strict=True)
    recast = [a.overload == b.overload and _only_types_differ(a.args, b.args) for a, b in pairs]
    return np.unique(outer[np.array(recast, np.bool_)])


def _only_types_differ(outer: list[object], inner: list[object]) -> bool:
    if len(outer) != len(inner):
        return False
    differs = False
    for before, after in zip(outer, inner, strict=True):
        if isinstance(before, Tensor) and isinstance(after, Tensor) and before.shape == after.shape:
            differs |= before.dtype != after.dtype and {before.dtype, after.dtype} <= {*CASTABLE}
        elif isinstance(before, list) and isinstance(after, list):
            differs |= _only_types_differ(before, after)
        elif before in (None, Lost("")) and type(after) is int:
            differs = True  # Such as the `dtype` that autocast gives to softmax.
        elif before != after:
            return False
    return differs


def _op_of(trace: RankTrace, node: int) -> int:
    if trace.kind_of(node) not in DEVICE | CALLS:
        return node
    return next((up for up in trace.ancestors(node)[::-1] if trace.kind_of(up) == Kind.OP), node)


def _by_rank(trace: RankTrace, label: str, ids: Ints) -> ReplaySelection:
    ranks = trace.ranks_of(ids)
    present = np.unique(ranks).tolist()
    _check_ranks(len(present))
    return ReplaySelection(
        label, [RankSelection(trace, rank, ids[ranks == rank]) for rank in present]
    )


def _check_ranks(count: int) -> None:
    if count > MOST_RANKS:
        cause = f"{count:,} ranks are selected, and a replay takes at most {MOST_RANKS}."
        raise TraceError(cause, "Pass --rank, or open fewer files.")


def _check_size(count: int) -> None:
    if count > MOST_OPS:
        cause = f"{count:,} ops are selected, and a replay takes at most {MOST_OPS:,} a rank."
        raise TraceError(cause, "Select one step, or a subtree.")


def named(trace: RankTrace, ids: Ints, test: Callable[[str], object]) -> Mask:
    codes = trace.col.name[ids]
    return np.isin(codes, [code for code in np.unique(codes).tolist() if test(trace.names[code])])


def _outermost(trace: RankTrace, ids: Ints) -> Mask:
    """Which of these ascending ids lie beneath none of the others."""
    reach = np.maximum.accumulate(ids + trace.col.size[ids])
    return ids >= np.concatenate(([0], reach))[:-1]


def contain(trace: RankTrace, ids: Ints, others: Ints) -> Mask:
    """Which of `ids` have one of the ascending `others` in their subtree."""
    return np.searchsorted(others, ids + trace.col.size[ids]) > np.searchsorted(others, ids)


def beneath(trace: RankTrace, ids: Ints, roots: Ints) -> Mask:
    """Which of `ids` lie in the subtree of one of `roots`."""
    roots = np.sort(roots)
    ends = np.concatenate(([0], np.maximum.accumulate(roots + trace.col.size[roots])))
    return ids < ends[np.searchsorted(roots, ids, side="right")]
