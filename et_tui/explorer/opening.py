"""From a job to the main screen."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress

import numpy as np

from et_engine.analysis.gpu.missing import missing_records
from et_engine.analysis.memory.failed_rank import in_failed_rank
from et_engine.arrays.types import NONE
from et_engine.job.across import one_rank
from et_engine.job.job import Job
from et_engine.model.details import OUT_OF_MEMORY_EVENT
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_tui.explorer.extend import features
from et_tui.explorer.screen import Explorer
from et_tui.explorer.state import State, ready
from et_tui.toolkit.shell import Shell


def load(
    job: Job, scope: Scope, previewed: Callable[[], int] = lambda: NONE
) -> Callable[[Shell], Explorer]:
    """Do the slow part of opening, off the screen's thread. The result makes the screen.

    `previewed` gives the position in the file of the event that the user has moved to meanwhile.
    """
    trace, own = one_rank(job, in_failed_rank(job, scope))
    features()
    ready(trace)

    def build(shell: Shell) -> Explorer:
        nodes = []
        if own.is_whole and len(job.sources) == 1 and (event := previewed()) != NONE:
            nodes = np.flatnonzero(trace.col.event == event).tolist()
        first = replace(own, node=nodes[0]) if nodes else own
        return explore(shell, job, trace, first, scope.rank is not None)

    return build


def explore(
    shell: Shell, job: Job, trace: RankTrace, scope: Scope, is_rank_chosen: bool = False
) -> Explorer:
    """The main screen: on the node or the part that `scope` names, else on a typical step.

    A rank that ran out of memory opens whole, so that the verdict says so.
    `trace` is one rank of `job`, and `scope` holds that rank's own ids.
    """
    scope = replace(scope, rank=trace.rank)
    state = State(shell, job, trace, Scope(rank=trace.rank))
    state.is_rank_chosen = is_rank_chosen
    if scope.node is not None and scope.annotation is None:
        state.select(scope.node)
        step = int(trace.col.step[scope.node])
        state.scope = Scope(rank=trace.rank, step=None if step == NONE else step)
        state.reach(scope.node)
    else:
        is_chosen = scope != state.scope
        if not is_chosen and OUT_OF_MEMORY_EVENT not in trace.names:
            scope = replace(scope, step=_typical_step(trace))
        state.set_scope(scope, remember=False)
        state.is_scope_chosen = is_chosen
    return Explorer(state)


def _typical_step(trace: RankTrace) -> int | None:
    """The step of median period. Never the first, which warms up, nor one that is not whole."""
    steps = [step for step in trace.table.steps if step.is_finished]
    if steps and (missing := missing_records(trace)):
        starts, periods = np.array([(step.period_start_ns, step.period_ns) for step in steps]).T
        steps = list(compress(steps, missing.are_whole(starts, starts + periods)))
    lengths = [(step.period_ns or 0, step.step) for step in sorted(steps, key=lambda s: s.step)]
    lengths = sorted(lengths[1:] or lengths)
    return lengths[len(lengths) // 2][1] if lengths else None
