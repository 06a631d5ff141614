"""The compiled frames of a job."""

import polars as pl

from et_engine.analysis.compiles.frames import compiled_frames, longest_first
from et_engine.job.across import across
from et_engine.job.job import Job
from et_engine.model.scope import Scope


def job_compiled_frames(job: Job, scope: Scope) -> pl.DataFrame:
    """Each process numbers its frames for itself, so every rank keeps its own rows."""
    ranks = across(job, scope, compiled_frames)
    return longest_first(pl.concat(place.in_job(frames) for place, frames in ranks))
