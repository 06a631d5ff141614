"""The counts, steps and GPU time of a scope, as the summary and the report put them."""

import math
from typing import Any

import polars as pl

from et_engine.analysis.gpu.device import devices_in_use
from et_engine.analysis.link_coverage import LinkCoverage
from et_engine.base import units
from et_engine.base.words import spell
from et_engine.model.trace import RankTrace
from et_engine.model.tracks import FOUND_BY

_MOST_STEPS = 8
_NOTABLE = 0.05


def overview(facts: dict[str, Any], trace: RankTrace) -> dict[str, str]:
    """A line for each title, from what `summary` gives."""
    counts, steps, device = facts["counts"], facts["steps"], facts["device"]
    lines = {
        "counts": ", ".join(
            f"{count:,} {key.replace('_', ' ')}" for key, count in counts.items() if count
        )
    }
    if len(facts["ranks"]) > 1:
        lines["ranks"] = spell("rank", facts["ranks"]) + "; times and counts are summed over them"
    if facts["link"]:
        lines["linked"] = str(LinkCoverage(**facts["link"]))
    if len(steps):
        lines["steps"] = (
            f"{_steps(steps, len(facts['ranks']))}; found {FOUND_BY[facts['steps_by']]}"
        )
    if device:
        parts = ("compute", "exposed_comm", "exposed_memory", "idle")
        lines["GPU"] = f"{units.duration(device['span_ns'])}, first to last event: " + ", ".join(
            f"{units.share(device[f'{part}_ns'] / device['span_ns'])} {part.replace('_', ' ')}"
            for part in parts
            if device[f"{part}_ns"]
        )
        if (count := len(devices_in_use(trace))) > 1:
            lines["GPUs"] = f"{count} in one process, each judged alone; times are summed over them"
    if not facts["has_times"]:
        lines["times"] = "none in this file: add its Kineto trace, or replay it"
    return lines


def _steps(steps: pl.DataFrame, ranks: int) -> str:
    """Their periods. A step that any rank left unfinished is named apart, unless all are."""
    is_whole = pl.col("is_finished").all().over("step")
    finished, partial = steps.filter(is_whole), steps.filter(~is_whole)
    shown = finished if len(finished) else partial
    text, lengths = spell("step", sorted(set(shown["step"]))), shown["period_ns"].drop_nulls()
    if len(lengths) > (_MOST_STEPS if ranks == 1 else 0):
        low, middle, high = (units.duration(_quantile(lengths, at)) for at in (0, 0.5, 1))
        text += f": median {middle}, from {low} to {high}"
    elif len(lengths):
        text += ": " + ", ".join(map(units.duration, lengths))
    if len(lengths):
        host, period = _quantile(shown["dur_ns"], 0.5), _quantile(lengths, 0.5)
        if abs(host - period) > _NOTABLE * period:
            text += f" ({units.duration(host)} on the host)"
    if len(partial):
        which = f" {spell('step', sorted(set(partial['step'])))}" if len(finished) else ""
        text += f";{which} unfinished"
    return text


def _quantile(times: pl.Series, at: float) -> float:
    """Not with numpy, which would import its masked arrays for this."""
    found = times.quantile(at, "linear")
    return math.nan if found is None else found
