"""The counts, steps and GPU time of a scope, as the summary and the report put them."""

from typing import Any

from et_engine.analysis.link_coverage import LinkCoverage
from et_engine.base import units
from et_engine.base.words import spell
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace

_MOST_STEPS = 8


def overview(facts: dict[str, Any], trace: RankTrace, scope: Scope) -> dict[str, str]:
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
        lengths = steps.filter("is_finished")["period_ns"].drop_nulls()
        lines["steps"] = spell("step", sorted(set(steps["step"])))
        if len(lengths) > (_MOST_STEPS if len(facts["ranks"]) == 1 else 0):
            low, middle, high = map(
                units.duration, (lengths.min(), lengths.median(), lengths.max())
            )
            lines["steps"] += f": median {middle}, from {low} to {high}"
        elif len(lengths):
            lines["steps"] += ": " + ", ".join(map(units.duration, lengths))
    if device:
        parts = ("compute", "exposed_comm", "exposed_memory", "idle")
        lines["GPU"] = f"{units.duration(device['span_ns'])}, first to last event: " + ", ".join(
            f"{units.share(device[f'{part}_ns'] / device['span_ns'])} {part.replace('_', ' ')}"
            for part in parts
            if device[f"{part}_ns"]
        )
    if not facts["has_times"]:
        lines["times"] = "none in this file: add its Kineto trace, or replay it"
    return lines
