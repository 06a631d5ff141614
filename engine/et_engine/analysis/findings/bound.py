"""The verdict: which resource holds most of the critical path."""

import numpy as np

from et_engine.analysis.compiles.frames import steps_of
from et_engine.analysis.compiles.history import compilations
from et_engine.analysis.findings.case import LEAST_SHARE
from et_engine.analysis.findings.causes import LONG_NS, Causes
from et_engine.analysis.findings.finding import Verdict
from et_engine.analysis.findings.rules.recording import RECORD_AGAIN
from et_engine.analysis.findings.serving import other_phases, phase_of, serving_advice
from et_engine.analysis.gpu.missing import missing_records
from et_engine.base.units import duration, share
from et_engine.model.schema import CALLS, Kind

_LAUNCH_SHARE = 1 / 3  # Of the host's side. In eager code, launching takes less than this.
_RUNNER_UP_SHARE = 0.25

_ADVICE = {
    "compute": "Less work or faster kernels would help: lower precision, fusion, better shapes.",
    "communication": "Look for a slow rank first, then overlap or shrink the collectives.",
    "input": "Feed it faster: more loader workers, pinned memory, prefetching.",
    "host": "Fewer launches would help (CUDA graphs, torch.compile, a larger batch), as would less "
    "Python between them.",
    "launch": "Fewer, larger kernels would help (CUDA graphs, fusion, a larger batch).",
}
_ADVICE_WITHOUT_GPU = {
    "compute": "Less work or faster ops would help: start from the costliest.",
    "host": "Look at what runs between the ops.",
    "communication": "Look for a slow rank first, then send less or less often.",
    "input": "Feed it faster: more loader workers, or less work for each batch.",
}
_ONE_OFF = "Most of that is paid once, in start-up or compilation. Profile again after a warm-up."
_RECOMPILING = (
    "Most of that is compiling the same code again, which recurs with each new shape or value. "
    "Stop that first: it hides the rest."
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
_NO_GPU = "The trace has no GPU events: if the job uses a GPU, add ProfilerActivity.CUDA."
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


def judge(case: Causes) -> Verdict:
    parts = _parts(case)
    chief, reason, advice = _decide(case, parts)
    bound = chief and f"{chief}-bound"
    if case.matters(case.missing.length):
        reason += f"; another {duration(case.missing.length)} lacks GPU records"
    if phase := phase_of(case.trace, case.scope):
        reason = f"in {phase}, {reason}"
    headline = f"{(bound or 'no verdict').capitalize()}: {reason}."
    advice = " ".join([advice, *_caveats(case, chief)])
    if case.on_gpu and (case.col.kind[case.work.ids] == Kind.ACCEL).any():
        headline, advice = (text.replace("GPU", "device") for text in (headline, advice))
    return Verdict(bound, headline, advice, case.scope.rank, case.length, parts)


def _decide(case: Causes, parts: dict[str, int]) -> tuple[str | None, str, str]:
    """The part that limits the scope, the figures that say so, and what would help."""
    sides = parts | {"host": parts["host"] + parts["launch"], "launch": 0}
    unexplained, stalled = sides.pop("unexplained"), sides.pop("profiler", 0)
    first, second = sorted(sides, key=lambda side: -sides[side])[:2]
    is_launch = first == "host" and parts["launch"] > _LAUNCH_SHARE * sides["host"]
    chief = "launch" if is_launch else first
    advice = _advice(case, chief, sides)
    subject, length = _subject(chief, case.on_gpu), duration(case.length)

    def of_window(ns: int) -> str:
        return share(ns / case.length)

    if stalled and not case.matters(case.length - stalled):
        return None, f"the profiler's own stalls take nearly all of {length}", ""
    if unexplained > sides[first]:
        shown = case.length - unexplained
        if not case.matters(shown):
            return None, f"gaps with no recorded cause take nearly all of {length}", _MISSING
        reason = f"{subject} {share(sides[first] / shown)} of the {duration(shown)} that is "
        return chief, f"{reason}explained, out of {length}", f"{_MISSING} {advice}"
    if first == "host" and case.is_saturated:
        reason = f"the GPU computes for {of_window(case.computing_ns)} of {length}"
        return "compute", reason, _SATURATED
    reason = f"{subject} {of_window(sides[first])} of {length}"
    if first == "host" and 2 * case.compiling.total > sides["host"]:
        reason = f"compiling takes {of_window(case.compiling.total)} of {length}"
    if case.on_gpu and first in ("host", "input"):
        return (
            chief,
            f"{reason}; the {'busiest ' if len(case.gpus.work) > 1 else ''}GPU is busy "
            f"for {of_window(case.busy_ns)}",
            advice,
        )
    if stalled >= max(unexplained, sides[second], _RUNNER_UP_SHARE * case.length):
        reason += f"; the profiler's own stalls take {of_window(stalled)}"
    elif unexplained >= max(sides[second], _RUNNER_UP_SHARE * case.length):
        reason += f"; {of_window(unexplained)} is unexplained"
    elif sides[second] >= _RUNNER_UP_SHARE * case.length:
        reason += f"; {_subject(second, case.on_gpu)} {of_window(sides[second])}"
    return chief, reason, advice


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


def _subject(part: str, on_gpu: bool) -> str:
    return {
        "compute": "GPU work takes" if on_gpu else "ops on the CPU take",
        "communication": "collectives take",
        "input": "getting the data takes",
        "host": "the host takes" if on_gpu else "code between the ops takes",
        "launch": "launching kernels takes",
    }[part]


def _advice(case: Causes, chief: str, sides: dict[str, int]) -> str:
    advice, host_ns = (_ADVICE if case.on_gpu else _ADVICE_WITHOUT_GPU)[chief], sides["host"]
    if phase := phase_of(case.trace, case.scope):
        advice = serving_advice(phase, chief, case.on_gpu) or advice
    other = "host" if chief == "compute" else "compute"
    if sides[other] < _RUNNER_UP_SHARE * case.length and (case.on_gpu or chief == "host"):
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


def _on_compiling(case: Causes) -> str:
    """The advice where start-up and compilation are most of the host's time."""
    if 2 * case.recompiling.total > case.starting_up.total + case.compiling.total:
        return _RECOMPILING
    unsure = [
        each.node for each in compilations(case.trace) if each.traces and each.earlier is None
    ]
    steps = steps_of(case.trace, np.intersect1d(case.compiling.ids, np.array(unsure, int)))
    return _MAY_RECUR if len(steps) > 1 else _ONE_OFF


def _caveats(case: Causes, chief: str | None) -> list[str]:
    """How the way that the trace was recorded bends the verdict."""
    left_out = f"The {duration(case.unrecorded.length)} between this rank's files is left out."
    lacking = (
        f"Only the {duration(case.length)} with whole records is judged: "
        f"{missing_records(case.trace).cause}."
    )
    others = other_phases(case.trace, case.scope)
    busy = [share(each.length / case.length) for each in case.gpus.busy.values()]
    applies = {
        lacking: case.missing.length,
        f"Each GPU is judged alone; they are busy for {', '.join(busy)}.": len(busy) > 1,
        left_out: case.unrecorded.length and case.scope.phase is None,
        others: others,
        _STACKS: chief in ("host", "launch") and "python_function" in case.trace.categories,
        _COUNTERS: (case.col.kind[case.running.ids] == Kind.RANGE).any(),
        _NO_GPU: not case.on_gpu,
    }
    return [caveat for caveat, holds in applies.items() if holds]
