"""torch.compile at work, at work again, or falling back to Python."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from et_engine.analysis.compiler_spans import REGION, holder
from et_engine.analysis.compiles.frames import by_frame, frame_name, steps_of
from et_engine.analysis.compiles.history import Compilation, DynamoFrame, compilations
from et_engine.analysis.findings.case import Costs
from et_engine.analysis.findings.causes import Causes
from et_engine.analysis.findings.change import HALF, Change
from et_engine.analysis.findings.finding import Finding
from et_engine.arrays.types import Ints
from et_engine.base.text import inert
from et_engine.base.units import duration
from et_engine.base.words import counted, some, spell

_RESUMED = r"torch_dynamo_resume_in_"
_GRAPH = r"^CompiledFunction|^## Call CompiledFxGraph|^triton_|^<eval_with_key>"
_RECORD_STACKS = "Record with et-tui record, or with_stack=True, for its function and line."
_GUARDS = (
    "TORCH_LOGS=recompiles names the guard that fails. For a changing shape, use dynamic=True or "
    "torch._dynamo.mark_dynamic, or pad to a few sizes; pass a changing number as a tensor."
)


def compilation(case: Causes) -> Iterator[Finding]:
    """First compilations, and those of which the trace does not say."""
    first = case.compiling.only(~np.isin(case.compiling.ids, case.recompiling.ids))
    if not case.matters(first.total):
        return
    yield Finding(
        "compilation",
        "Code is compiled during the profile",
        first.total,
        first.worst,
        f"{counted(int((first.ns > 0).sum()), 'compilation')}{_in_steps(case, first.ids)}, the "
        f"longest {duration(int(first.ns.max()))} in {case.label(first.worst)}.",
        "If this is the first run, profile after it. If it recurs, TORCH_LOGS=recompiles names "
        "the guard that fails; for changing shapes, use torch._dynamo.mark_dynamic.",
        Change("all is compiled beforehand", events=case.inside(first.ids), is_once=True),
    )


def recompilation(case: Causes) -> Iterator[Finding]:
    """Named for the frame that is compiled again most often, or else for longest."""
    again = case.recompiling
    if not case.matters(again.total):
        return
    history = compilations(case.trace)
    rows: dict[DynamoFrame, list[int]] = {}
    roots = np.array([each.node for each in history])
    spans = [history[at] for at in holder(case.trace, again.ids, roots).tolist()]
    for row, each in enumerate(spans):
        rows.setdefault(each.frame, []).append(row)
    times = Counter(each.frame for each in spans if each.traces)
    costs = {frame: Costs(again.ids[own], again.ns[own]) for frame, own in rows.items()}
    chief, *others = sorted(rows, key=lambda frame: (-times[frame], -costs[frame].total))

    name, own = _name(chief), costs[chief]
    steps = steps_of(case.trace, own.ids)
    is_constant = 1 < len(steps) == len(case.trace.steps)
    evidence = _how_often(case, [spans[row] for row in rows[chief]], own)
    if others:
        also = [f"{_name(frame)}{_in_steps(case, costs[frame].ids)}" for frame in others]
        evidence += f" Also compiled again: {some(also, 3, '; ')}."
    yield Finding(
        "recompilation",
        f"torch.compile recompiles {name}{' in every step' if is_constant else ''}",
        again.total,
        own.worst,
        evidence,
        _GUARDS if chief.source else f"{_GUARDS} {_RECORD_STACKS}",
        Change("nothing is compiled twice", events=case.inside(again.ids)),
    )


def graph_breaks(case: Causes) -> Iterator[Finding]:
    """After a break Dynamo calls the rest of the function, so one region nests in another."""
    regions = case.find(REGION)
    outer = case.outermost(regions)
    inner = np.setdiff1d(regions, outer)
    breaks = max(inner, case.find(_RESUMED), key=len)
    breaks = breaks[case.is_within(breaks, outer)]
    if not len(breaks):
        return
    broken = case.host_time(np.unique(outer[np.searchsorted(outer, breaks, side="right") - 1]))
    compiled = case.outermost(np.union1d(case.find(_GRAPH), case.compiling.ids))
    spent = case.host_time(compiled[case.is_within(compiled, broken.ids)])
    between = Costs(broken.ids, broken.ns - case.beneath(broken.ids, spent).ns)
    if case.matters(between.total):
        frames = dict.fromkeys(_name(f) for f, _ in by_frame(case.trace, inner) if f.source or f.id)
        where = f" It goes on in {some(list(frames), 3)}." if frames else ""
        yield Finding(
            "graph_break",
            "Graph breaks split the compiled code",
            between.total,
            between.worst,
            f"{counted(len(breaks), 'break')} in {counted(len(broken.ids), 'call')} of compiled "
            f"code.{where} The cost is the host's time between the graphs: guards, Python and "
            "eager ops.",
            "TORCH_LOGS=graph_breaks names the lines; fullgraph=True makes each an error.",
            Change(
                "the time between the graphs is halved",
                HALF,
                lambda ids: case.inside(broken.ids)(ids) & ~case.is_within(ids, spent.ids),
            ),
        )


def _name(frame: DynamoFrame) -> str:
    return inert(frame_name(frame))


def _in_steps(case: Causes, ids: Ints) -> str:
    steps = steps_of(case.trace, ids)
    return f" in {spell('step', steps)}" if steps else ""


def _how_often(case: Causes, spans: list[Compilation], costs: Costs) -> str:
    frame, count = spans[0].frame, sum(each.traces for each in spans)
    subject = "It" if frame.id is None else f"Frame {frame.id}"
    often = f" {count:,} times" if count > 1 else ""
    total = max(each.earlier or 0 for each in spans) + 1
    return (
        f"{subject} is compiled again{often}{_in_steps(case, costs.ids)}, for "
        f"{duration(costs.total)}. That makes {counted(total, 'compilation')} of it so far."
    )
