"""A phase's time against the size of its batch, drawn in characters."""

import polars as pl

from et_engine.base import units
from et_tui.subjects.steps.text import phase_style
from et_tui.toolkit import theme
from et_tui.toolkit.widgets.lines import Line

_MARGIN = 9  # Cells left of the axis.


def plots(batches: pl.DataFrame, width: int, height: int) -> dict[str, list[Line]]:
    """From the rows of `by_batch`, a plot for each phase whose batches differ in size."""
    found = {}
    timed = batches.drop_nulls(["phase", "p50_ns"])
    for (phase,), own in timed.group_by("phase", maintain_order=True):
        size = "requests" if own["tokens"].has_nulls() else "tokens"
        if (points := own.drop_nulls(size))[size].n_unique() > 1:
            found[phase] = _plot(phase, size, points[size, "p50_ns"].rows(), width, height)
    return found


def _plot(
    phase: str, size: str, points: list[tuple[int, int]], width: int, height: int
) -> list[Line]:
    """Both axes begin at 0, so a time in proportion to the batch is a line through the corner."""
    columns, rows = max(2, width - _MARGIN - 2), max(2, height - 3)
    most, longest = (max(1, *values) for values in zip(*points, strict=True))
    cells = [[" "] * columns for _ in range(rows)]
    for batch, ns in points:
        cells[round((rows - 1) * (1 - ns / longest))][round((columns - 1) * batch / most)] = "●"
    labels = {0: units.duration(longest), rows - 1: "0"}
    lines: list[Line] = [[(f" {phase}: median time against {size} in the batch", theme.BOLD)]]
    for at, row in enumerate(cells):
        edge = f"{labels[at]:>{_MARGIN}}┤" if at in labels else f"{'':{_MARGIN}}│"
        lines.append([(edge, theme.DIM), ("".join(row).rstrip(), phase_style(phase))])
    axis = f"{'':{_MARGIN}}└{'─' * columns}", f"{'':{_MARGIN}} 0{most:>{columns - 1},}"
    return [*lines, *([(each, theme.DIM)] for each in axis)]
