"""Run a function of one rank on all the ranks that a scope covers.

A scope that is given with a job holds the job's ids. The scope that a rank's function receives has
its rank filled in, and holds that rank's own ids.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from et_engine.base.errors import NotRecorded, TraceError
from et_engine.base.words import spell
from et_engine.job.job import Job
from et_engine.job.rank import RankFiles
from et_engine.model.place import RankPlace
from et_engine.model.scope import Scope
from et_engine.model.selection import instances, no_such_instance, no_such_node, no_such_step
from et_engine.model.trace import RankTrace
from et_engine.workers.tasks import executor_for, map_in_order

T = TypeVar("T")
P = ParamSpec("P")

_SECONDS_A_RANK = 0.01
_NODES_A_SECOND = 3e6


class RankScope(NamedTuple):
    files: RankFiles
    scope: Scope


def across(
    job: Job,
    scope: Scope,
    function: Callable[Concatenate[RankTrace, Scope, P], T],
    *args: P.args,
    **kwargs: P.kwargs,
) -> Iterator[tuple[RankPlace, T]]:
    """Yield each rank's place and `function(trace, scope, ...)`, in order of rank.

    Long work runs on the pool, or on the job's cluster, so `function` must be a module's own. Only
    a few ranks are open at once. Ranks that did not record what is asked for are left out with a
    warning, unless none did.
    """
    parts = split(job, scope)
    call = partial(_call, function, args, kwargs)
    seconds = [_SECONDS_A_RANK + len(part.files.ids) / _NODES_A_SECOND for part in parts]
    lacking: dict[int, NotRecorded] = {}
    with executor_for(seconds, job.cluster) as executor:
        task = partial(_on_worker, call) if executor else partial(_here, job, call)
        answers = map_in_order(task, parts, executor, "adding up ranks", job.progress)
        for part, (answer, warnings) in zip(parts, answers, strict=True):
            place = part.files.place
            job.note_opened(place.rank, warnings)
            if isinstance(answer, NotRecorded):
                lacking[place.rank] = answer
            else:
                yield place, answer
    if lacking:
        error = lacking[min(lacking)]
        if len(lacking) == len(parts):
            raise error
        job.warn(f"This leaves out {spell('rank', list(lacking))}. {error.message}")


def one_rank(job: Job, scope: Scope) -> tuple[RankTrace, Scope]:
    """The lowest rank that a scope covers, open, and the scope within it."""
    files, own = split(job, scope)[0]
    trace = job.trace(files.place.rank)
    own.rows(trace)  # Refuses a scope that does not exist.
    return trace, own


def split(job: Job, scope: Scope) -> list[RankScope]:
    """The part of a scope in each rank that it covers. Only an annotation opens any rank."""
    ranks = list(job.files.values()) if scope.rank is None else [job.files_of(scope.rank)]
    if scope.node is not None:
        holders = [files for files in ranks if scope.node in files.ids]
        if not holders:
            ids = range(ranks[0].ids.start, ranks[-1].ids.stop)
            raise no_such_node(job.label, scope.node, scope.rank, ids)
        ranks, scope = holders, replace(scope, node=scope.node - holders[0].ids.start)
    if scope.step is not None:
        if not (holders := [files for files in ranks if scope.step in files.steps]):
            raise no_such_step(job.label, scope.step, {n for files in ranks for n in files.steps})
        ranks = holders
    parts = [RankScope(files, replace(scope, rank=files.place.rank)) for files in ranks]
    if scope.annotation is not None and len(parts) > 1:
        return [_with_instance(job, parts, scope.annotation, scope.instance)]
    return parts


def scope_in_job(trace: RankTrace, scope: Scope) -> Scope:
    """The reverse of `split`, for a scope within one rank."""
    return replace(scope, rank=trace.place.rank, node=trace.place.id_in_job(scope.node))


def _with_instance(job: Job, parts: list[RankScope], name: str, instance: int) -> RankScope:
    """Instances are counted through one rank after another."""
    before = 0
    for files, scope in parts:
        count = 0
        with suppress(TraceError):
            count = len(instances(job.trace(files.place.rank), scope))
        if 0 <= instance - before < count:
            return RankScope(files, replace(scope, instance=instance - before))
        before += count
    if before:
        raise no_such_instance(job.label, name, instance, before)
    return parts[0]  # Which then says what it holds instead.


_Call = Callable[[RankTrace, Scope], tuple[Any, list[str]]]


def _call(
    function: Callable[..., Any], args: Any, kwargs: Any, trace: RankTrace, scope: Scope
) -> tuple[Any, list[str]]:
    try:
        scope.rows(trace)
        return function(trace, scope, *args, **kwargs), trace.warnings
    except NotRecorded as error:
        return error.with_traceback(None), trace.warnings  # Its frames would hold the rank open.


def _on_worker(call: _Call, part: RankScope) -> tuple[Any, list[str]]:
    trace = part.files.open()
    try:
        return call(trace, part.scope)
    finally:
        trace.clear_cache()


def _here(job: Job, call: _Call, part: RankScope) -> tuple[Any, list[str]]:
    return call(job.trace(part.files.place.rank), part.scope)


def step_of(job: Job, scope: Scope) -> int | None:
    """The step of the scope's node or annotation: ranks have no smaller part in common."""
    if scope.rank is not None:
        job.files_of(scope.rank)  # Refuses a rank that is not there.
    if scope.node is None and scope.annotation is None:
        return scope.step
    trace, own = one_rank(job, scope)
    step: int | None = trace.frame([own.anchor(trace) or 0])["step"].item()
    return step
