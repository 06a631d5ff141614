"""How to record what a trace lacks, in the words of the profiler that wrote it."""

from et_engine.formats.registry import all_formats
from et_engine.model.trace import RankTrace

_WITH_TORCH = {
    "gpu": "ProfilerActivity.CUDA",
    "ops": "ProfilerActivity.CPU",
    "functions": "with_stack=True",
    "warm_up": "schedule(wait=1, warmup=2, active=3)",
}


def how_to_add(trace: RankTrace, what: str) -> str:
    """Words that can follow "profile with"."""
    own = next((each.how_to_add for each in all_formats() if each.name == trace.kind), {})
    return own.get(what, _WITH_TORCH[what])
