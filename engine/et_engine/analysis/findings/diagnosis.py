"""A scope's verdict and findings, cached beside the index."""

import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from et_engine.analysis.findings.finding import FINDINGS, Diagnosis, Outlook, Verdict
from et_engine.model.details import ALLOCATION_EVENT, OUT_OF_MEMORY_EVENT
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

_NO_TIMES = Verdict(
    None,
    "No verdict: this Execution Trace has no times.",
    "Open it together with its Kineto trace, or replay it to time its ops.",
    None,
    None,
    None,
)
_GROWTH_SCHEMA = pl.Schema(
    {
        "device": pl.String(),
        "step_bytes": pl.Int64(),
        "end_bytes": pl.Int64(),
        "steps": pl.List(pl.Int64),
        "node": pl.Int64(),
    }
)


def findings(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    """What slows the rank; the greatest gain first. Empty with no times.

    Columns: `rule`, `title`, `cost_ns`, `node` (the worst instance), `evidence`, `suggestion`,
    `share` (of the window), `source` (`train.py:88`, or null) and `rank`. Then `gain_ns` and
    `gain_share`, if `change` were made; and what that takes `of` (such as the step) from
    `before_ns` to `after_ns`. Those are null where no change can be modelled. Costs overlap, and
    so do gains.
    """
    return diagnose(trace, scope).findings


def verdict(trace: RankTrace, scope: Scope) -> Verdict:
    """What limits the rank; or why that cannot be told."""
    return diagnose(trace, scope, gains=False).verdict


def diagnose(
    trace: RankTrace, scope: Scope, folders: Sequence[Path] = (), gains: bool = True
) -> Diagnosis:
    """The verdict and the findings, which share most of their work. Without `gains`, by cost.

    Those about memory are not cached, since their lines depend on the source in `folders`.
    """
    return add_memory(trace, scope, _of_time(trace, scope, gains), folders)


def add_memory(
    trace: RankTrace, scope: Scope, found: Diagnosis, folders: Sequence[Path]
) -> Diagnosis:
    if not (trace.has_times and {ALLOCATION_EVENT, OUT_OF_MEMORY_EVENT}.intersection(trace.names)):
        return found
    judged, rows, growth = found.verdict, found.findings, _growth(trace, scope)
    if len(growth) or OUT_OF_MEMORY_EVENT in trace.names:
        from et_engine.analysis.findings.memory import with_memory  # Slow to import.

        judged, rows = with_memory(trace, scope, judged, rows, growth, folders)
    if rows["gain_ns"].is_null().all() and found.outlook:
        return Diagnosis(judged, rows, Outlook())
    return Diagnosis(judged, rows, found.outlook)


def _growth(trace: RankTrace, scope: Scope) -> pl.DataFrame:
    def compute() -> pl.DataFrame:
        from et_engine.analysis.memory.growth import steady_growth  # Slow to import.

        return pl.DataFrame(steady_growth(trace), _GROWTH_SCHEMA, orient="row")

    if scope.node is not None or scope.annotation is not None:
        return _GROWTH_SCHEMA.to_frame()
    return trace.cached_on_disk("steady growth", compute)


def kept(
    cached: Callable[[str, Callable[[], pl.DataFrame]], pl.DataFrame],
    key: str,
    compute: Callable[[], Diagnosis | None],
) -> Diagnosis | None:
    """`compute()`, through a cache of frames."""

    def packed() -> pl.DataFrame:
        found = compute()
        fields = found and (found.verdict, found.findings.rows(), found.outlook)
        return pl.DataFrame({"json": [json.dumps(fields)]})

    if (fields := json.loads(cached(key, packed).item())) is None:
        return None
    judged, rows, outlook = fields
    frame = pl.DataFrame(rows, FINDINGS, orient="row")
    return Diagnosis(Verdict(*judged), frame, outlook and Outlook(*outlook))


def _of_time(trace: RankTrace, scope: Scope, gains: bool) -> Diagnosis:
    scope = replace(scope, rank=trace.rank)

    def examined() -> Diagnosis | None:
        from et_engine.analysis.findings.examine import examine  # A cached answer needs none of it.

        return examine(trace, scope, gains) if trace.has_times else None

    is_common = scope.node is None and scope.annotation is None
    key = f"diagnosis {scope} {gains} {trace.place.job_size > 1}"
    found = kept(trace.cached_on_disk if is_common else trace.cached, key, examined)
    return found or Diagnosis(_NO_TIMES, FINDINGS.to_frame(), Outlook() if gains else None)
