"""The roofline of a job: each rank against its own device, added up."""

from collections.abc import Mapping

from et_engine.analysis.roofline.bounds import RankRoofline, Roofline, combined, rank_roofline
from et_engine.analysis.roofline.peaks import Peaks, peaks_of
from et_engine.job.across import across
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace


def job_roofline(
    job: Job,
    scope: Scope,
    device: Peaks | None = None,
    tflops: Mapping[str, float] | None = None,
    tb_per_s: float | None = None,
) -> Roofline:
    """As `roofline`. The other arguments take the place of each rank's own device and peaks."""
    each = across(job, scope, _of_rank, device, dict(tflops or {}), tb_per_s)
    return combined(part for _, part in each)


def _of_rank(
    trace: RankTrace,
    scope: Scope,
    device: Peaks | None,
    tflops: Mapping[str, float],
    tb_per_s: float | None,
) -> RankRoofline:
    peaks = (device or peaks_of(trace)).overridden(tflops, tb_per_s)
    part = rank_roofline(trace, scope, peaks)
    first_id = trace.place.first_id
    return part._replace(rows=[row | {"node": row["node"] + first_id} for row in part.rows])
