"""What to replay: from a scope, some nodes, a hotspot or the critical path, to a list of ops."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
import numpy as np
import polars as pl

from et_engine.analysis.critical_path import critical_path
from et_engine.analysis.hotspots.ranking import calls_of
from et_engine.arrays.types import Ints, Mask
from et_engine.arrays.vectors import distinct, ranges
from et_engine.base.errors import TraceError
from et_engine.job.across import split
from et_engine.job.job import Job
from et_engine.model.collective_names import ON_DEVICE, ON_HOST, PARAMS
from et_engine.model.keys import StoredFile
from et_engine.model.landmarks import landmarks
from et_engine.model.nodes import named, outermost
from et_engine.model.schema import CALLS, DEVICE, Kind
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_engine.replay import locate
from et_engine.replay.arguments import calls_at
from et_engine.replay.comms_metadata import describes_collective
from et_engine.replay.protocol import CASTABLE, MESSAGES, Lost, Tensor
from et_engine.replay.run import OpResult, Run, frame_of

MOST_OPS = 200_000
MOST_RANKS = 64

_FEWER_RANKS = "Pass --rank, or open fewer files."
# Functional collectives only wrap a `c10d::` call, which is what gets replayed.
_FOREIGN = re.compile(r"(?!_?c10d_functional|profiler::)\w+::\w+|triton_\w*")
# The span of a send or a receive stays open until it is waited for, over ops that are not its own.
_COLLECTIVE_SPAN = re.compile(rf"({'|'.join(ON_HOST + ON_DEVICE)})(?!send|recv)\w+")


@dataclass(frozen=True)
class RankSelection:
    """The selected nodes of one rank, ascending, with all that is beneath them."""

    trace: RankTrace
    ids: Ints

    @property
    def rank(self) -> int:
        return self.trace.rank

    @property
    def files(self) -> tuple[StoredFile, ...]:
        """Where its files lie among the job's ids."""
        return self.trace.keys.placed(self.trace.place.first_id)

    def in_job(self, ops: list[OpResult]) -> list[OpResult]:
        """Its results, with the job's ids and with what it takes to find them again."""
        first_id, ids = self.trace.place.first_id, np.array([op.node for op in ops], np.int64)
        marks = landmarks(self.trace, ids).select("start_ns", "dur_ns", "thread").rows()
        return [
            msgspec.structs.replace(
                op, node=op.node + first_id, landmark=mark if self.trace.has_times else None
            )
            for op, mark in zip(ops, marks, strict=True)
        ]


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
        return of_nodes(trace, [scope.node])
    return _of_ids(trace, scope.describe(trace), scope.ids(trace))


def of_job(job: Job, scope: Scope) -> ReplaySelection:
    """As `of_scope`, in each rank that a scope covers. Each has its instance of an annotation."""
    parts = split(job, replace(scope, annotation=None))
    _check_ranks(len(parts))
    each = []
    for files, own in parts:
        own = replace(own, rank=scope.rank, annotation=scope.annotation)
        each.append(of_scope(job.trace(files.place.rank), own))
    return _together(each[0].label, each)


def of_nodes(
    trace: RankTrace, nodes: Ints | Sequence[int], label: str | None = None
) -> ReplaySelection:
    """These subtrees. A kernel or a launch stands for the op that made it."""
    roots = _roots(trace, nodes)
    label = label or _label([(trace, roots)])
    messages = roots[_are_messages(trace, roots)]  # What lies beneath one only overlaps it.
    roots = outermost(trace, np.setdiff1d(roots, messages))
    ids, _ = ranges(roots, roots + trace.col.size[roots])
    return _of_ids(trace, label, distinct(ids, messages))


def of_job_nodes(job: Job, nodes: Sequence[int]) -> ReplaySelection:
    """As `of_nodes`, for the job's ids."""
    if (stray := next((node for node in nodes if not 0 <= node < job.size), None)) is not None:
        raise TraceError(f"{job.label} has no node {stray}.", "`et-tui tree` lists the ids.")
    ids = np.asarray(nodes, np.int64)
    by_rank = {
        rank: own - files.ids.start
        for rank, files in job.files.items()
        if len(own := ids[(ids >= files.ids.start) & (ids < files.ids.stop)])
    }
    _check_ranks(len(by_rank))
    roots = [(trace := job.trace(rank), _roots(trace, own)) for rank, own in by_rank.items()]
    return _together(_label(roots), [of_nodes(trace, own) for trace, own in roots])


def of_hotspot(job: Job, scope: Scope, by: str, name: str) -> ReplaySelection:
    """Every call of one row of the hotspots, in each rank that a scope covers."""
    each, count = [], 0
    for files, own in split(job, scope):
        trace = job.trace(files.place.rank)
        if len(calls := calls_of(trace, own, by, name)):
            each.append(of_nodes(trace, calls))
            count += len(calls)
        if len(each) > MOST_RANKS:
            cause = f"Over {MOST_RANKS} ranks call {name}, and a replay takes no more."
            raise TraceError(cause, _FEWER_RANKS)
    if not count:
        fix = f"`et-tui hotspots --by {by}` lists the names."
        raise TraceError(f"There is no call of {name} in this scope.", fix)
    return _together(f"{name} ×{count:,}", each)


def of_critical_path(trace: RankTrace, scope: Scope) -> ReplaySelection:
    """The outermost ops that the critical path runs through, on the host or by their kernels."""
    on_path = critical_path(trace, scope).segments["node"].drop_nulls().to_numpy()
    ids = scope.ids(trace)
    ops = ids[named(trace, ids, lambda name: name.startswith(("aten::", "c10d::")))]
    messages = ops[_are_messages(trace, ops)]
    ops = np.union1d(outermost(trace, np.setdiff1d(ops, messages)), messages)
    crossed = contain(trace, ops, np.sort(on_path))
    return of_nodes(trace, ops[crossed], f"critical path of {scope.describe(trace)}")


def of_run(job: Job, run: Run) -> ReplaySelection:
    """The ops of a stored run, if the job has them all."""
    ops = frame_of(run.calls + run.left_out)
    each, lacking = [], pl.repeat(True, len(ops), eager=True)
    for rank, files in job.files.items():
        if locate.pairs_by_key(files.keys, run) or locate.needs_ops(files.keys, run):
            nodes = locate.located(trace := job.trace(rank), run, ops).filter(lacking)
            lacking = lacking.scatter(lacking.arg_true().filter(nodes.is_not_null()), False)
            each.append(of_nodes(trace, nodes.drop_nulls().to_numpy(), run.selection))
    if lacking.all():  # Another recording of the same program may have them too.
        each, lacking = [], lacking.clear()
        for (rank,), own in ops.group_by("rank", maintain_order=True):
            nodes = _alike(trace := job.trace(rank), own)
            lacking = lacking.append(nodes.is_null())
            each.append(of_nodes(trace, nodes.drop_nulls().to_numpy(), run.selection))
    if lacking.any():
        cause = f"{job.label} lacks {lacking.sum():,} of the ops of run {run.id}."
        raise TraceError(cause, f"That run is of {run.trace}.")
    return _together(run.selection, each)


def _alike(trace: RankTrace, ops: pl.DataFrame) -> pl.Series:
    if ops["source_id"].has_nulls():
        return locate.by_id(trace, ops, -trace.place.first_id)
    return locate.by_source_id(trace, ops, range(len(trace)))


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
    _check_size(len(outermost(trace, whole)) + len(messages))
    whole = whole[~contain(trace, whole, _under_autocast(trace, whole))]
    covering = whole
    if trace.has_times:  # An ET alone can show the main thread's ops beneath a gloo thread's span.
        covering = distinct(whole, ids[named(trace, ids, _COLLECTIVE_SPAN.fullmatch)])
    covering = outermost(trace, covering)
    foreign = ops[~runs & named(trace, ops, _FOREIGN.fullmatch)]
    foreign = foreign[~beneath(trace, foreign, covering)]
    running = np.intersect1d(covering, whole, assume_unique=True)
    others = distinct(messages, _bare_collectives(trace, ops))
    found = distinct(running, outermost(trace, foreign), others[~beneath(trace, others, running)])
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


def _roots(trace: RankTrace, nodes: Ints | Sequence[int]) -> Ints:
    return np.unique([_op_of(trace, int(node)) for node in nodes]).astype(np.int64)


def _label(roots: Sequence[tuple[RankTrace, Ints]]) -> str:
    count = sum(len(ids) for _, ids in roots)
    names = {trace.name(root) for trace, ids in roots for root in ids[:1000].tolist()}
    if len(names) != 1:
        return f"{count:,} nodes"
    return f"{names.pop()} ×{count:,}" if count > 1 else names.pop()


def _of_ids(trace: RankTrace, label: str, ids: Ints) -> ReplaySelection:
    return ReplaySelection(label, [RankSelection(trace, ids)] if len(ids) else [])


def _together(label: str, each: Sequence[ReplaySelection]) -> ReplaySelection:
    return ReplaySelection(label, [share for one in each for share in one.shares])


def _check_ranks(count: int) -> None:
    if count > MOST_RANKS:
        cause = f"{count:,} ranks are selected, and a replay takes at most {MOST_RANKS}."
        raise TraceError(cause, _FEWER_RANKS)


def _check_size(count: int) -> None:
    if count > MOST_OPS:
        cause = f"{count:,} ops are selected, and a replay takes at most {MOST_OPS:,} a rank."
        raise TraceError(cause, "Select one step, or a subtree.")


def contain(trace: RankTrace, ids: Ints, others: Ints) -> Mask:
    """Which of `ids` have one of the ascending `others` in their subtree."""
    return np.searchsorted(others, ids + trace.col.size[ids]) > np.searchsorted(others, ids)


def beneath(trace: RankTrace, ids: Ints, roots: Ints) -> Mask:
    """Which of `ids` lie in the subtree of one of `roots`."""
    roots = np.sort(roots)
    ends = np.concatenate(([0], np.maximum.accumulate(roots + trace.col.size[roots])))
    return ids < ends[np.searchsorted(roots, ids, side="right")]
