"""A report's account of the phases, and of how each step divides."""

from collections.abc import Iterator, Sequence

from et_engine.analysis.steps.phases import by_batch, by_phase
from et_engine.analysis.steps.table import step_table
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_tui.report.blocks import Block, Paragraph, table
from et_tui.report.pictures import BarPart, step_bars
from et_tui.subjects.steps import text
from et_tui.toolkit import columns
from et_tui.toolkit.widgets.lines import plain

_MOST_ROWS = 30
_LABEL, _BAR = 18, 60  # characters
_COLOURS = {
    "data": "memory",
    "forward": "compute",
    "backward": "annotation",
    "recompute": "recompute",
    "optimizer": "host",
    "communication": "comm",
    "other": "delay",
    "idle": "idle",
}
_BATCHES = (
    text.PHASE,
    *(columns.number(key, key) for key in ("requests", "tokens", "steps")),
    columns.time("p50_ns", "median"),
)


def step_blocks(trace: RankTrace, scope: Scope) -> Iterator[Block]:
    rows = step_table(trace, scope)
    if rows["phase"].is_null().all():
        return
    phases, batches = by_phase(rows), by_batch(rows)
    yield table(phases, text.phase_columns(phases))
    if len(batches) > len(phases):
        commonest = batches.top_k(_MOST_ROWS, by="steps")
        yield table(commonest.sort("phase", "tokens", "requests"), _BATCHES)
    shown = rows.head(_MOST_ROWS).to_dicts()
    which = f"The first {_MOST_ROWS} steps" if len(rows) > _MOST_ROWS else "Each step"
    sides = {" on the host": text.has_host(rows), " on the device": text.has_device(rows)}
    for side in [side for side, is_known in sides.items() if is_known] or [""]:
        yield Paragraph(f"{which}{side}:")
        yield _picture(shown, "device" in side, f"{which}{side}")


def _picture(rows: Sequence[text.Row], on_device: bool, about: str) -> Block:
    longest = max(row["period_ns"] for row in rows)
    bars, lines, seen = [], [], set[str]()
    for row in rows:
        label, times = f"{row['step']} {row['phase'] or ''}", text.parts_of(row, on_device)
        parts = [BarPart(part, ns, _COLOURS[part]) for part, ns in times.items()]
        bars.append((label, parts or [BarPart("period", row["period_ns"], "compute")]))
        lines.append(f"{label:<{_LABEL}}{plain(text.bar(row, on_device, longest, _BAR))}")
        seen.update(times)
    legend = "  ".join(f"{fill} {part}" for part, (fill, _) in text.FILLS.items() if part in seen)
    return step_bars(bars, about, [*lines, *filter(None, [legend])])
