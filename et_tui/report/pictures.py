"""A report's pictures, as SVG. Their colours are classes of page.css."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from rich.cells import set_cell_size

from et_engine.analysis.critical_path import CriticalPath
from et_engine.analysis.critical_path.coverage import PathCoverage
from et_engine.analysis.critical_path.pieces import SEGMENT_KINDS
from et_engine.arrays.types import NONE
from et_engine.base import units
from et_engine.base.text import inert, short_name
from et_engine.browse.window import Cells, Timeline, TimelineTrack, Window
from et_engine.model.frames import MODULE_PREFIX
from et_engine.model.schema import ANNOTATIONS, DEVICE_WORK, Kind
from et_engine.model.trace import RankTrace
from et_tui.report.blocks import Picture
from et_tui.report.html import escape
from et_tui.subjects.roofline import text as roofline_text
from et_tui.subjects.roofline.chart import Chart
from et_tui.subjects.roofline.plot import LEGEND, plot
from et_tui.toolkit import theme
from et_tui.toolkit.widgets.bars import sparkline, stacked
from et_tui.toolkit.widgets.lines import cut, plain

MOST_TRACKS = 12
PATH_COLOURS = {
    "cpu": "host",
    "cpu_comm": "comm",
    "gpu_compute": "compute",
    "gpu_comm": "comm",
    "gpu_memory": "memory",
    "launch_delay": "delay",
    "kernel_gap": "delay",
    "untraced": "idle",
}
_WIDTH, _ROW, _LETTER = 960, 16, 6.7  # pixels
_TEXT_WIDTH, _TEXT_LABELS = 78, 22  # characters
_LABELS = 150  # Pixels left of a timeline.
_DEPTHS = 6
_KIND_COLOURS = {
    **dict.fromkeys(DEVICE_WORK, "compute"),
    **dict.fromkeys(ANNOTATIONS, "annotation"),
    **dict.fromkeys((Kind.MEMCPY, Kind.MEMSET), "memory"),
    Kind.COMM: "comm",
    Kind.SYNC: "delay",
}
_FILLS = {
    "compute": theme.COMPUTE_FILL,
    "comm": theme.COMM_FILL,
    "memory": theme.MEMORY_FILL,
    "host": theme.HOST_FILL,
    "delay": "╌",
    "idle": theme.IDLE_FILL,
}


class BarPart(NamedTuple):
    label: str
    ns: int
    colour: str


def shares(parts: Sequence[BarPart], about: str) -> Picture:
    """One bar, divided among `parts`, with a legend."""
    parts = [part for part in parts if part.ns > 0]
    total, left, marks = sum(part.ns for part in parts), 0.0, []
    labels = [f"{part.label} {units.share(part.ns / total)}" for part in parts]
    for part in parts:
        width = _WIDTH * part.ns / total
        marks.append(
            _box(left, 0, width, 22, part.colour, f"{part.label}: {units.duration(part.ns)}")
        )
        left += width
    marks += _legend(dict(zip(labels, (part.colour for part in parts), strict=True)), 0, 30)
    fills = [_FILLS[part.colour] for part in parts]
    bar = stacked([(p.ns, f, theme.PLAIN) for p, f in zip(parts, fills, strict=True)], _TEXT_WIDTH)
    legend = "  ".join(map(" ".join, zip(fills, labels, strict=True)))
    return Picture(_svg(46, about, marks), [plain(bar), legend])


def step_bars(
    bars: Sequence[tuple[str, Sequence[BarPart]]], about: str, lines: list[str]
) -> Picture:
    """A labelled bar for each step, on one scale. `lines` are the same in characters."""
    longest = max(1, *(sum(part.ns for part in parts) for _, parts in bars))
    marks, colours = [], {}
    for at, (label, parts) in enumerate(bars):
        left, top = float(_LABELS), at * _ROW
        marks.append(_text(0, top + 11, _fitted(label, _LABELS)))
        for part in parts:
            width = (_WIDTH - _LABELS) * part.ns / longest
            tip = f"{part.label}: {units.duration(part.ns)}"
            marks.append(_box(left, top, width, _ROW - 2, part.colour, tip))
            left += width
            colours[part.label] = part.colour
    marks += _legend(colours, _LABELS, len(bars) * _ROW + 6)
    return Picture(_svg((len(bars) + 2) * _ROW, about, marks), lines)


def timeline(
    trace: RankTrace, lanes: Timeline, path: CriticalPath, shown: Callable[[str], str]
) -> Picture:
    """The busiest threads and streams, a pixel to a cell, above the critical path.

    Each name passes through `shown` before it is cut to fit.
    """
    window = Window(lanes.start, lanes.end - lanes.start, _WIDTH - _LABELS)
    busiest = sorted(lanes.tracks, key=lambda track: -track.busy)[:MOST_TRACKS]
    tracks = [track for track in lanes.tracks if track in busiest]
    marks, top = [], _ROW + 4
    for track in tracks:
        marks.append(_text(0, top + 12, _fitted(shown(track.name), _LABELS)))
        for row in lanes.stack(track, window, 1 if track.is_stream else _DEPTHS):
            marks += _events(trace, row, top, shown)
            top += _ROW
        top += 6
    marks.append(_text(0, top + 12, "critical path"))
    for part, left, width in _runs(PathCoverage(path.batches()).commonest(window.edges).tolist()):
        marks.append(
            _box(
                _LABELS + left,
                top,
                width,
                _ROW,
                PATH_COLOURS[SEGMENT_KINDS[part]],
                SEGMENT_KINDS[part],
            )
        )
    top += _ROW + 4
    ruler = []
    for fifth in range(5):
        x = _LABELS + window.cells * fifth / 5
        ruler += [_line(x, 0, x, top), _text(x + 3, 11, units.duration(window.length * fifth / 5))]
    names = {"annotation": "annotation", "op or module": "host", "untraced": "idle"}
    names |= {"wait or delay": "delay", "kernel": "compute", "collective": "comm", "copy": "memory"}
    marks += _legend(names, _LABELS, top + 6)
    return Picture(_svg(top + 22, "Timeline", ruler + marks), _busy_lines(tracks, window, shown))


def _busy_lines(
    tracks: list[TimelineTrack], window: Window, shown: Callable[[str], str]
) -> list[str]:
    """How busy each thread and stream is, in characters."""
    cells = _TEXT_WIDTH - _TEXT_LABELS
    edges = window._replace(cells=cells).edges
    lines = [" " * _TEXT_LABELS + "0" + units.duration(window.length).rjust(cells - 1)]
    for track in tracks:
        name = set_cell_size(inert(shown(track.name)).replace("`", "'"), _TEXT_LABELS - 1)
        lines.append(f"{name} {sparkline(track.spans.cut(edges).busy, 1)}".rstrip())
    return lines


def roofline(chart: Chart) -> Picture:
    """A point's area is its time, and its tooltip names it."""
    left, width, height = 50, _WIDTH - 100, 300

    def place(x: float, y: float) -> tuple[float, float]:
        return left + x * width, 20 + (1 - y) * height

    marks = [_text(0, 11, "TFLOP/s"), _text(left + width + 6, 20 + height, "FLOP/B")]
    for share, label in chart.x.ticks():
        x, y = place(share, 0)
        marks += [_line(x, y, *place(share, 1)), _text(x - len(label) * _LETTER / 2, y + 14, label)]
    for share, label in chart.y.ticks():
        x, y = place(0, share)
        marks += [_line(x, y, *place(1, share)), _text(x - 6 - len(label) * _LETTER, y + 4, label)]
    for precision, peak in chart.roofs.items():
        roof = [(x, chart.roof(peak, x)) for x in np.linspace(0, 1, 200).tolist()]
        corners = [place(x, y) for x, y in roof if 0 <= y <= 1]
        marks.append(f'<polyline points="{" ".join(f"{x:.1f},{y:.1f}" for x, y in corners)}"/>')
        marks += [_text(x + 6, y + 4, precision) for x, y in corners[-1:]]
    for point in chart.points:
        x, y = place(point.x, point.y)
        marks.append(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{max(2.5, 11 * point.weight**0.5):.1f}" '
            f'class="{point.bound or "host"}" stroke="#1f2328" stroke-width=".5">'
            f"<title>{escape(roofline_text.label(point.name))}</title></circle>"
        )
    if chart.roofs:
        marks += _legend({"compute-bound": "compute", "memory-bound": "memory"}, left, height + 42)
    lines = [*plot(chart, _TEXT_WIDTH, 14)]
    if chart.roofs:
        lines.append([" " * 7, *LEGEND])
    return Picture(_svg(height + 58, "Roofline", marks), [plain(line).rstrip() for line in lines])


def _events(trace: RankTrace, row: Cells, top: int, shown: Callable[[str], str]) -> Iterator[str]:
    for node, left, width in _runs(row.owner.tolist()):
        name = short_name(shown(trace.name(node)).removeprefix(MODULE_PREFIX))
        colour = _KIND_COLOURS.get(trace.kind_of(node), "host")
        is_wide = width > 4 * _LETTER
        tip, gap = "", 0.0
        if width > 2:
            length = units.duration(trace.col.dur.item(node))
            tip, gap = f"{name}: {length}, id {trace.place.id_in_job(node)}", 0.5
        # Events thinner than a pixel are as faint as they are sparse.
        busy = max(0.25, float(row.busy[left : left + width].mean()))
        yield _box(_LABELS + left, top, width - gap, _ROW - 1, colour, tip, busy)
        if is_wide:
            yield _text(_LABELS + left + 2, top + 11, _fitted(name, width - 3), "on")


def _runs(cells: list[int]) -> Iterator[tuple[int, int, int]]:
    """Each stretch of one value but NONE, with its start and length."""
    left = 0
    for value, run in groupby(cells):
        width = len(list(run))
        if value != NONE:
            yield value, left, width
        left += width


def _legend(colours: dict[str, str], left: float, top: float) -> Iterator[str]:
    for label, colour in colours.items():
        yield _box(left, top, 11, 11, colour) + _text(left + 15, top + 10, label)
        left += 30 + len(label) * _LETTER


def _fitted(text: str, width: float) -> str:
    return cut(text, int(width / _LETTER))


def _svg(height: int, about: str, marks: list[str]) -> str:
    head = f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(about)}">'
    return "\n".join([head, *marks, "</svg>"])


def _box(
    x: float, y: float, width: float, height: int, colour: str, tip: str = "", opacity: float = 1
) -> str:
    faint = f' opacity="{opacity:.2f}"' if opacity < 0.95 else ""
    head = f'<rect x="{x:g}" y="{y:g}" width="{width:g}" height="{height}" class="{colour}"{faint}'
    return f"{head}><title>{escape(tip)}</title></rect>" if tip else f"{head}/>"


def _line(x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<line x1="{x1:.1f}" y1="{y1:.1f}" x2="{x2:.1f}" y2="{y2:.1f}"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    styled = f' class="{style}"' if style else ""
    return f'<text x="{x:.1f}" y="{y:.1f}"{styled}>{escape(text)}</text>'
