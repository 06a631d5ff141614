"""How a verdict and its advice differ for a model that is served, and not trained."""

from et_engine.model.phases import is_serving, time_by_phase, work_of_steps
from et_engine.model.scope import Scope
from et_engine.model.serving import DECODE, DRAFT, MIXED, PREFILL, SPECULATIVE, VERIFY
from et_engine.model.trace import RankTrace

_FEWER_LAUNCHES = (
    "Replay this batch size from a CUDA graph, schedule the next batch while this one runs, or "
    "batch more requests."
)
_FEWER_DRAFTS = "Every drafted token is computed, accepted or not: draft fewer if many are lost."
_ON_GPU = {
    "host": _FEWER_LAUNCHES,
    "launch": _FEWER_LAUNCHES,
    "communication": "Look for a slow rank first, then try less tensor parallelism.",
    "input": "Copy less to the device for each batch, and from pinned memory.",
}
_COMPUTE = {
    DECODE: "Each token reads all the weights and the cache: batch more requests, quantize either, "
    "or decode speculatively.",
    PREFILL: "Fewer prompt tokens or faster products would help: prefix caching, lower precision.",
    MIXED: "Prompts hold up the requests that are decoding: use smaller chunks of prefill for a "
    "shorter time between tokens, or larger ones for throughput.",
    DRAFT: "Try a smaller draft model, or fewer drafted tokens if many are rejected.",
    VERIFY: _FEWER_DRAFTS,
    SPECULATIVE: _FEWER_DRAFTS,
}


def chief_phase(trace: RankTrace) -> str | None:
    """Of a server's several phases, the one that takes longest. None if it has not several."""
    times = time_by_phase(trace)
    return max(times, key=times.__getitem__) if len(times) > 1 else None


def phase_of(trace: RankTrace, scope: Scope) -> str | None:
    """The one phase of serving that a scope is about, if any."""
    if not is_serving(trace):
        return None
    if scope.step is not None:
        return work_of_steps(trace)[scope.step].phase
    if scope.is_whole and len(phases := time_by_phase(trace)) == 1:
        return next(iter(phases))
    return scope.phase


def serving_advice(phase: str, bound: str, on_gpu: bool) -> str | None:
    if bound == "compute":
        kind = next((each for each in (DRAFT, VERIFY) if each in phase), phase)  # `target_verify`
        return _COMPUTE.get(kind)
    return _ON_GPU.get(bound) if on_gpu else None


def other_phases(trace: RankTrace, scope: Scope) -> str:
    """A sentence on the phases that the verdict on one leaves out, or nothing."""
    others = [phase for phase in time_by_phase(trace) if phase != scope.phase]
    if not (others and scope.runs(trace)):
        return ""
    return f"Each phase has its own verdict: see --phase {' or '.join(others)}."


def loop_thread(trace: RankTrace) -> str:
    return "thread that runs the model" if is_serving(trace) else "training thread"
