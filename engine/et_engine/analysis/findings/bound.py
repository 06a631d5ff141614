"""The verdict: which resource holds most of the critical path."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from et_engine.analysis.compiles.frames import steps_of
from et_engine.analysis.compiles.history import compilations
from et_engine.analysis.findings.case import LEAST_SHARE, SATURATED_SHARE
from et_engine.analysis.findings.causes import LONG_NS, Causes
from et_engine.analysis.findings.culprit import Culprit, culprit
from et_engine.analysis.findings.finding import Verdict
from et_engine.analysis.findings.practice import SEE_INTO_GRAPH, WHOLE_GRAPH, either
from et_engine.analysis.findings.rules.recording import RECORD_AGAIN
from et_engine.analysis.findings.serving import other_phases, phase_of, serving_advice
from et_engine.analysis.gpu.missing import missing_records
from et_engine.analysis.how_to_add import how_to_add
from et_engine.base.units import duration, share
from et_engine.model.metadata import Metadata
from et_engine.model.schema import CALLS, Kind
from et_engine.model.serving import MIXED

_LAUNCH_SHARE = 1 / 3  # Of the host's side. In eager code, launching takes less than this.
_RUNNER_UP_SHARE = 0.25
_TIE = 0.85  # Of the largest part. Another step or run could put these two the other way round.
_CULPRIT_SHARE = 0.1

_ADVICE_WITHOUT_GPU = {
    "compute": "Less work or faster ops would help: start from the costliest.",
    "host": "Look at what runs between the ops.",
    "communication": "Look for a slow rank first, then send less or less often.",
    "input": "Feed it faster: more loader workers, or less work for each batch.",
}
_FOR_COLLECTIVES = "Look for a slow rank first, then overlap or shrink the collectives."
_FOR_TRANSFERS = (
    "That is transfer, not waiting for a rank: send less, less often, or beside compute."
)
_FOR_COPIES = "Feed it faster: copy less, from pinned memory, and a step ahead."
_FOR_PINNED_COPIES = (
    "The copies are from pinned memory already, so copy less, keep the data on the GPU, or copy "
    "on a stream of its own while compute runs."
)
_FOR_PAUSES = "The host's time is mostly long stretches, not launching: look at what it does there."
_ONE_OFF = (
    "Most of the host's time is paid once, in start-up or compilation. Profile again after a "
    "warm-up."
)
_RECOMPILING = (
    "Most of the host's time is compiling the same code again, which recurs with each new shape "
    "or value. Stop that first: it hides the rest."
)
_MAY_RECUR = "It compiles in several steps. TORCH_LOGS=recompiles tells whether that will go on."
_MISSING = "The GPU probably ran work that the trace lacks."
_SATURATED = (
    "The path runs through the host, which only just keeps up, or waits in a call that the trace "
    "lacks. With the GPU this full, a faster host alone would help little."
)
_UNREAD = "The time of the host alone would pass for the whole. The warnings name the events."
_CAPTURE = "This captures a CUDA graph, so its kernels do not run here. Profile the replay."
_COUNTERS = "The trace collects CUPTI counters, which slow kernels many times over."
_UNLINKED = "Some collectives lack their other ranks here, so their time may be a wait for those."
_STACKS = "The trace records Python stacks, which add host time of their own."


def without_verdict(case: Causes) -> Verdict | None:
    """Why the trace cannot tell what limits the scope, if it cannot."""
    if case.trace.has_unread_device_work:
        reason, advice = "the device's work is of a kind that cannot be read", _UNREAD
    elif case.missing.length and not _has_whole_part(case):
        whole = duration(case.length + case.missing.length)
        lacking = share(case.missing.length / (case.length + case.missing.length))
        reason = f"the GPU's records are missing for {lacking} of {whole}"
        advice = f"In this rank {missing_records(case.trace).cause}. {RECORD_AGAIN}"
    elif not case.length:
        reason, advice = "no time passes here", ""
    else:
        return None
    return Verdict(None, f"No verdict: {reason}.", advice, case.scope.rank, case.length, None)


def _has_whole_part(case: Causes) -> bool:
    """Scraps between lost kernels are mostly the host's, and must not decide against it."""
    if case.missing.length < LEAST_SHARE * case.length:
        return True
    steps = case.trace.steps.filter("is_finished")
    start = steps["period_start_ns"].to_numpy()
    end = start + steps["period_ns"].to_numpy()
    inside = (start >= case.start) & (end <= case.end)
    if (inside & missing_records(case.trace).are_whole(start, end)).any():
        return True
    if not case.busy_ns or case.length < LEAST_SHARE * case.missing.length:
        return False
    host_lead = case.length - 2 * case.running.total
    return host_lead <= 0 or host_lead > case.missing.length


class _Path:
    """All of a path: one rank's, or what a job's spends in each rank, the longest first."""

    def __init__(self, cases: Sequence[Causes]) -> None:
        self.cases, self.on_gpu = cases, cases[0].on_gpu
        self.by_case = [_parts(case) for case in cases]
        self.parts: dict[str, int] = {}
        for part, ns in (item for own in self.by_case for item in own.items()):
            self.parts[part] = self.parts.get(part, 0) + ns
        self.length = sum(self.parts.values())
        self.sides = _sides(self.parts)

    def total(self, of: Callable[[Causes], int]) -> int:
        return sum(map(of, self.cases))

    def share(self, ns: int) -> str:
        return share(ns / self.length)

    def matters(self, ns: int) -> bool:
        return ns > 0 and ns >= LEAST_SHARE * self.length

    def name_of(self, side: str) -> str:
        """The host's side is called `launch` if much of it is that."""
        is_launch = side == "host" and self.parts["launch"] > _LAUNCH_SHARE * self.sides["host"]
        return "launch" if is_launch else side

    def most_of(self, part: str) -> tuple[Causes, dict[str, int]]:
        """The case with the most of a part's side, and its own sides."""
        pairs = zip(self.cases, map(_sides, self.by_case), strict=True)
        return max(pairs, key=lambda pair: pair[1][_side_of(part)])


class _Ruling(NamedTuple):
    chief: str | None
    reason: str
    advice: str
    tied: str | None = None


def judge(cases: Sequence[Causes]) -> Verdict:
    """On one rank's path, or on the parts of a job's, the longest first."""
    path = _Path(cases)
    chief, reason, advice, tied = _decide(path)
    case = path.most_of(chief)[0] if chief else cases[0]
    worst = culprit(case, chief) if chief else None
    if path.matters(missing := path.total(lambda each: each.missing.length)):
        reason += f"; another {duration(missing)} lacks GPU records"
    if phase := phase_of(case.trace, case.scope):
        reason = f"in {'mixed batches' if phase == MIXED else phase}, {reason}"
    bound = chief and f"{chief}-bound"
    lead = f"{chief}- and {tied}-bound" if tied else bound or "no verdict"
    headline = f"{lead.capitalize()}: {reason}."
    if chief and case.part:
        headline += f" {_where(path, chief, worst)}"
    advice = " ".join([advice, *_caveats(path, case, chief)])
    return Verdict(
        bound,
        case.practice.worded(headline),
        case.practice.worded(advice),
        case.scope.rank,
        path.length,
        path.parts,
        tied and f"{tied}-bound",
        worst.node if worst else None,
        worst.line if worst else None,
        sorted(each.trace.rank for each in cases) if case.part else None,
    )


def _decide(path: _Path) -> _Ruling:
    """The part that limits the scope, the figures that say so, and what would help."""
    sides, length = path.sides, duration(path.length)
    unexplained, stalled = path.parts["unexplained"], path.parts.get("profiler", 0)
    first, second = sorted(sides, key=lambda side: -sides[side])[:2]
    chief = path.name_of(first)
    advice, subject = _advice(path, chief), _subject(path, chief)
    if stalled and not path.matters(path.length - stalled):
        return _Ruling(None, f"the profiler's own stalls take nearly all of {length}", "")
    if unexplained > sides[first]:
        shown = path.length - unexplained
        if not path.matters(shown):
            reason = f"gaps with no recorded cause take nearly all of {length}"
            return _Ruling(None, reason, _MISSING)
        reason = f"{subject} {share(sides[first] / shown)} of the {duration(shown)} that is "
        return _Ruling(chief, f"{reason}explained, out of {length}", f"{_MISSING} {advice}")
    computing = path.total(lambda case: case.computing_ns)
    if first == "host" and computing >= SATURATED_SHARE * path.length:
        reason = f"the GPU computes for {path.share(computing)} of {length}"
        return _Ruling("compute", reason, _SATURATED)
    reason = f"{subject} {path.share(sides[first])} of {length}"
    compiling = path.total(lambda case: case.compiling.total)
    if first == "host" and 2 * compiling > sides["host"]:
        reason = f"compiling takes {path.share(compiling)} of {length}"
    other = path.name_of(second)
    runner_up = f"{_subject(path, other)} {path.share(sides[second])}"
    if sides[second] >= max(_TIE * sides[first], _RUNNER_UP_SHARE * path.length):
        both = f"{advice} {_advice(path, other)}"
        return _Ruling(chief, f"{reason}; {runner_up}", both, other)
    if path.on_gpu and first in ("host", "input"):
        busiest = "busiest " if len(path.cases[0].gpus.work) > 1 else ""
        busy = path.share(path.total(lambda case: case.busy_ns))
        reason += f"; the {busiest}GPU is busy for {busy}"
    elif stalled >= max(unexplained, sides[second], _RUNNER_UP_SHARE * path.length):
        reason += f"; the profiler's own stalls take {path.share(stalled)}"
    elif unexplained >= max(sides[second], _RUNNER_UP_SHARE * path.length):
        reason += f"; {path.share(unexplained)} is unexplained"
    elif sides[second] >= _RUNNER_UP_SHARE * path.length:
        reason += f"; {runner_up}"
    return _Ruling(chief, reason, advice)


def _where(path: _Path, chief: str, worst: Culprit | None) -> str:
    """The rank, the op and the line behind a job's verdict."""
    case, own = path.most_of(chief)
    side = _side_of(chief)
    held = share(own[side] / max(1, path.sides[side]))
    where = f"Of the path's {side} time, {held} is in rank {case.trace.rank}"
    if worst is None or worst.ns < _CULPRIT_SHARE * own[side]:
        return f"{where}."
    line = f" at {worst.line}" if worst.line and worst.line.split(":")[0] not in worst.name else ""
    return f"{where}, the most in {worst.name}{line}."


def _side_of(part: str) -> str:
    return "host" if part == "launch" else part


def _sides(parts: dict[str, int]) -> dict[str, int]:
    """The parts that compete for the verdict."""
    sides = {part: parts[part] for part in ("compute", "communication", "input")}
    return sides | {"host": parts["host"] + parts["launch"]}


def _parts(case: Causes) -> dict[str, int]:
    host = case.host_ns - case.on_workers.total - case.inline_comm.total - case.loading.total
    if case.on_gpu:
        calls = case.own_time(CALLS)
        working = min(host, case.unclaimed(calls.only(calls.ns < LONG_NS)).total)
    else:
        working = min(host, case.unclaimed(case.own_time({Kind.OP, Kind.OTHER})).total)
    short_delays = case.delays.only(case.delays.ns < LONG_NS).total
    parts = {
        "communication": case.exposed_comm.total + case.exposed_host_comm.total,
        "input": case.loading.total + case.uploading.total,
        "host": host - working,
        "launch": short_delays + working if case.on_gpu else short_delays,
        "unexplained": case.unexplained.total,
    }
    if case.stalled.length:
        parts["profiler"] = case.stalled.length
    # The rest is kernels, copies within the device, and whatever was hidden behind them.
    return {"compute": case.length - sum(parts.values()), **parts}


def _subject(path: _Path, part: str) -> str:
    on_gpu = path.on_gpu
    if part == "input" and _is_copying(path.most_of(part)[0]):
        return "copies to the GPU take"
    if part == "host" and not path.cases[0].has_ops:
        return "the host takes"
    return {
        "compute": "GPU work takes" if on_gpu else "ops on the CPU take",
        "communication": "collectives take",
        "input": "getting the data takes",
        "host": "the host takes" if on_gpu else "code between the ops takes",
        "launch": "launching kernels takes",
    }[part]


def _advice(path: _Path, chief: str) -> str:
    case, own = path.most_of(chief)
    host_ns = own["host"]
    advice = _with_gpu(case, chief, host_ns) if case.on_gpu else _ADVICE_WITHOUT_GPU[chief]
    if phase := phase_of(case.trace, case.scope):
        advice = serving_advice(phase, chief, case.on_gpu) or advice
    if chief == "input" and _is_copying(case) and _is_pinned(case):
        advice = _FOR_PINNED_COPIES
    if chief == "host" and not (case.on_gpu or case.has_ops):
        return f"No op is recorded. Add {how_to_add(case.trace, 'ops')} to see what the host does."
    if chief == "communication" and all(each.knows_waits for each in path.cases):
        advice = _FOR_TRANSFERS
    other = "host" if chief == "compute" else "compute"
    if path.sides[other] < _RUNNER_UP_SHARE * path.length and (case.on_gpu or chief == "host"):
        faster = "Faster kernels" if case.on_gpu else "Faster ops"
        advice += f" {'A faster host' if other == 'host' else faster} would help little."
    if chief not in ("host", "launch"):
        return advice
    if 2 * (case.starting_up.total + case.compiling.total) > host_ns:
        return _on_compiling(case)
    if len(case.find("StreamBeginCapture", CALLS)):
        return _CAPTURE
    if case.on_gpu and 2 * case.idle_ns < host_ns:
        idle = share(case.idle_ns / case.length)
        return f"{advice} The GPU is idle for only {idle}, about the most that the host can gain."
    return advice


def _with_gpu(case: Causes, chief: str, host_ns: int) -> str:
    practice = case.practice
    if chief == "compute":
        graphs = case.running.only(case.is_named(case.running.ids, WHOLE_GRAPH))
        if 2 * graphs.total > case.running.total:
            return f"Less work or faster kernels would help. {SEE_INTO_GRAPH}"
        remedies = either(
            practice.lower_precision(practice.usual_bits), "fusion", "tuning the heaviest"
        )
        return f"Less work or faster kernels would help: {remedies}."
    if chief == "communication":
        return _FOR_COLLECTIVES
    if chief == "input":
        return _FOR_COPIES if _is_copying(case) else _ADVICE_WITHOUT_GPU[chief]
    if chief == "launch":
        return f"Fewer, larger kernels would help, by {practice.fewer_launches}."
    ops = case.own_time(CALLS | {Kind.OP})
    starts, ends = case.host_pauses(ops.ids[case.col.self_time[ops.ids] < LONG_NS], LONG_NS)
    fetching = case.loading.total + case.on_workers.total + case.inline_comm.total
    slow_calls = case.unclaimed(ops.only(ops.ns >= LONG_NS)).total
    if 2 * max((ends - starts).sum() - fetching, slow_calls) > host_ns:
        return _FOR_PAUSES
    return f"Fewer launches would help, by {practice.fewer_launches}, as would less Python."


def _is_copying(case: Causes) -> bool:
    """Whether the input's time is mostly copies to the device, and not fetching."""
    return case.uploading.total > case.loading.total


def _is_pinned(case: Causes) -> bool:
    copies = case.uploading
    return 2 * copies.only(case.is_named(copies.ids, "Pinned")).total > copies.total


def _on_compiling(case: Causes) -> str:
    """The advice where start-up and compilation are most of the host's time."""
    if 2 * case.recompiling.total > case.starting_up.total + case.compiling.total:
        return _RECOMPILING
    unsure = [
        each.node for each in compilations(case.trace) if each.traces and each.earlier is None
    ]
    steps = steps_of(case.trace, np.intersect1d(case.compiling.ids, np.array(unsure, int)))
    return _MAY_RECUR if len(steps) > 1 else _ONE_OFF


def _may_have_gpu(stated: Metadata) -> bool:
    """PyTorch's profiler lists the machine's GPUs, whether it records them or not."""
    is_torch = stated.profiler == Metadata().profiler
    return bool(stated.devices) or "nccl" in (stated.backend or "") or not is_torch


def _caveats(path: _Path, case: Causes, chief: str | None) -> list[str]:
    """How the way that the trace was recorded bends the verdict."""
    unrecorded = path.total(lambda each: each.unrecorded.length)
    when = "in which a rank was not recording" if case.part else "between this rank's files"
    left_out = f"The {duration(unrecorded)} {when} is left out."
    lacking = (
        f"Only the {duration(case.length)} with whole records is judged: "
        f"{missing_records(case.trace).cause}."
    )
    others = other_phases(case.trace, case.scope)
    busy = [share(each.length / case.length) for each in case.gpus.busy.values()]
    option = how_to_add(case.trace, "gpu")
    no_gpu = f"The trace has no GPU events: if the job uses a GPU, add {option}."
    applies = {
        lacking: case.missing.length,
        f"Each GPU is judged alone; they are busy for {', '.join(busy)}.": len(busy) > 1,
        left_out: (path.matters(unrecorded) if case.part else unrecorded)
        and case.scope.phase is None,
        _UNLINKED: case.part and not all(each.knows_waits for each in path.cases),
        others: others,
        _STACKS: chief in ("host", "launch") and "python_function" in case.trace.categories,
        _COUNTERS: (case.col.kind[case.running.ids] == Kind.RANGE).any(),
        no_gpu: not case.on_gpu and _may_have_gpu(case.trace.metadata),
    }
    return [caveat for caveat, holds in applies.items() if holds]
