"""Where the GPU's time goes, as lines with bars, for the command and the pane alike."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from rich.style import Style

from et_engine.base import units
from et_engine.base.words import other_ranks
from et_tui.toolkit import theme
from et_tui.toolkit.widgets import bars
from et_tui.toolkit.widgets.lines import Line, Span, cut, fit, width_of

if TYPE_CHECKING:
    import polars as pl

    from et_engine.analysis.gpu.breakdown import GpuTime

Row = dict[str, Any]


class _TimeUse(NamedTuple):
    key: str
    word: str
    fill: str
    style: Style


_COMPUTE = _TimeUse("compute_ns", "compute", theme.COMPUTE_FILL, theme.COMPUTE)
_COMM = _TimeUse("exposed_comm_ns", "comm", theme.COMM_FILL, theme.COMM)
_COPIES = _TimeUse("exposed_memory_ns", "copies", theme.MEMORY_FILL, theme.MEMORY)
_KNOWN = (_COMPUTE, _COMM, _COPIES, _TimeUse("idle_ns", "idle", theme.IDLE_FILL, theme.IDLE))
_USES = (*_KNOWN, _TimeUse("missing_ns", "not recorded", "?", theme.WARNING))
_CAUSES = (
    _TimeUse("host_wait_ns", "host wait", theme.HOST_FILL, theme.HOST),
    _TimeUse("kernel_wait_ns", "kernel wait", "━", theme.ACCENT),
    _TimeUse("other_wait_ns", "other wait", theme.IDLE_FILL, theme.IDLE),
)
_OF_STREAM = (_COMPUTE, _COMM._replace(key="comm_ns"), _COPIES._replace(key="memory_ns"), *_CAUSES)
_LABEL, _TIME = 11, 8
_NARROWEST_BAR, _WIDEST_BAR = 10, 48
_FIGURES = 56  # Cells right of the bars, if the width allows.


class GpuSection(NamedTuple):
    """A heading, and a line for each row. Only the lines that are shown get drawn."""

    heading: Line
    rows: "pl.DataFrame"
    draw: Callable[[Row], Line]


def overview(gpu: "GpuTime", width: int) -> list[Line]:
    """The window by use, its idle time by cause, and the overlap of its communication."""
    total, cells = gpu.total, _bar_cells(width)

    def split(label: str, ns: int, parts: tuple[_TimeUse, ...], row: Row) -> Line:
        left: Line = [_lead(label, ns), *_bar(row, parts, ns, cells), " "]
        words = {p: f" {units.share(row[p.key] / ns)} {p.word}" for p in parts if row[p.key]}
        legend: Line = [s for p, text in words.items() for s in (" ", (p.fill, p.style), text)]
        if width_of([*left, *legend]) > width:  # The parts keep their order in the bar.
            legend = [(text, part.style) for part, text in words.items()]
        return [*left, *legend]

    lines = [
        split("window", total["span_ns"], _USES, total),
        split("idle", total["idle_ns"], _CAUSES, total),
    ]
    if comm := total["comm_ns"]:
        total = total | {"hidden_ns": comm - total["exposed_comm_ns"]}
        hidden = _COMPUTE._replace(key="hidden_ns", word="overlaps compute")
        lines.append(split("comm", comm, (hidden, _COMM._replace(word="exposed")), total))
    if len(gpu.devices) > 1:
        lines.append([(f" Times are the mean of {len(gpu.devices)} GPUs, each alone:", theme.DIM)])
        for device in gpu.devices.iter_rows(named=True):
            lines.append(split(f"GPU {device['device']}", total["span_ns"], _USES, device))
    return lines


def streams(gpu: "GpuTime", width: int) -> GpuSection:
    cells, span = _bar_cells(width), gpu.total["span_ns"]
    several = gpu.streams["device"].n_unique() > 1
    titles = ("host wait", "kernel wait", "other wait", "queue", "events")

    def draw(row: Row) -> Line:
        label = f"{row['device']}:{row['stream']}" if several else str(row["stream"])
        waits = (units.duration(row[cause.key]) for cause in _CAUSES)
        figures = (*waits, units.count(row["peak_queue"]), units.count(row["events"]))
        bar = _bar(row, _OF_STREAM, span, cells)
        return _with_figures([_lead(label, row["busy_ns"]), *bar], figures, titles, width)

    return GpuSection(_heading("stream", "busy", titles, cells, width), gpu.streams, draw)


def steps(rows: "pl.DataFrame", width: int) -> GpuSection:
    """Each bar is as long as its step, so the slow ones stand out."""
    cells, longest = _bar_cells(width), bars.full_scale(rows["period_ns"])
    titles = ("compute", "comm", "copies", "idle", "host wait", "overlap")

    def draw(row: Row) -> Line:
        mark = {"slow": " ▲ slow", "fast": " ▼ fast"}.get(row["outlier"], "")
        mark = mark if row["is_finished"] else " partial"
        mark = " lost" if row["missing_ns"] else mark
        lead = _lead(f"{row['step']}{mark}", row["period_ns"])
        shares = (row[part.key] / max(1, row["period_ns"]) for part in (*_KNOWN, _CAUSES[0]))
        figures = tuple(map(units.share, (*shares, row["overlap"])))
        left = [(lead, theme.WARNING if mark else theme.PLAIN), *_bar(row, _USES, longest, cells)]
        return _with_figures(left, figures, titles, width)

    return GpuSection(_heading("step", "period", titles, cells, width), rows, draw)


def delays(gpu: "GpuTime", width: int) -> GpuSection:
    """A histogram of the time from a launch to its kernel."""
    cells, total = _bar_cells(width), gpu.total
    events = int(gpu.delays["events"].sum())

    def draw(row: Row) -> Line:
        sign, bound = ("<", row["to_ns"]) if row["to_ns"] else ("≥", row["from_ns"])
        label = f"{sign} {units.duration(bound).replace('.00', '').replace('.0', '')}"
        bar = bars.bar(row["events"] / events, cells)
        lead = f" {label:<{_LABEL}}{units.count(row['events']):>{_TIME}} "
        return [lead, (bar, theme.ACCENT), f" {units.share(row['events'] / events):>5}"]

    median, longest = (units.duration(total[f"{k}_delay_ns"]) for k in ("median", "longest"))
    facts = f"median {median}, longest {longest}, queue up to {total['peak_queue']:,}"
    if total["orphans"]:
        facts += f"; {total['orphans']:,} with no launch"
    heading: Line = [(f" {'launch delay':<{_LABEL + _TIME}} ", theme.BOLD), facts]
    return GpuSection(heading, gpu.delays.head(len(gpu.delays) if events else 0), draw)


def _bar_cells(width: int) -> int:
    return max(_NARROWEST_BAR, min(_WIDEST_BAR, width - _LABEL - _TIME - 2 - _FIGURES))


def _lead(label: str, ns: int) -> str:
    return f" {cut(label, _LABEL):<{_LABEL}}{units.duration(ns):>{_TIME}} "


def _bar(row: Row, parts: tuple[_TimeUse, ...], whole: int, cells: int) -> list[Span]:
    """The parts in `cells` that stand for `whole`; what they leave of it is blank."""
    amounts = [(row[part.key], part.fill, part.style) for part in parts]
    rest = max(0, whole - sum(amount for amount, _, _ in amounts))
    return fit(bars.stacked([*amounts, (rest, " ", theme.PLAIN)], cells), cells)


def _heading(label: str, time: str, titles: tuple[str, ...], cells: int, width: int) -> Line:
    lead = f" {label:<{_LABEL}}{time:>{_TIME}} {'':{cells}}"
    return [(str(text), theme.BOLD) for text in _with_figures([lead], titles, titles, width)]


def _with_figures(
    left: Line, figures: tuple[str, ...], titles: tuple[str, ...], width: int
) -> Line:
    """Add as many whole columns as fit."""
    line, room = list(left), width - width_of(left)
    for figure, title in zip(figures, titles, strict=True):
        size = max(len(title), 5) + 2
        if (room := room - size) >= 0:
            line.append(figure.rjust(size))
    return line


def among_ranks(ranks: "pl.DataFrame", rank: int, why: str) -> str:
    """Which rank is shown, and how the others in `gpu_time_by_rank` compare with it."""
    own, others = ranks.filter(rank=rank), ranks.filter(ranks["rank"] != rank)
    compute, idle = (
        units.extent(others[key].to_list(), units.duration) for key in ("compute_ns", "idle_ns")
    )
    return (
        f"This is rank {rank}, {why}. It computes for {units.duration(own['compute_ns'].item())} "
        f"and idles for {units.duration(own['idle_ns'].item())}; "
        f"{other_ranks(len(others))}: {compute} and {idle}. Pass --rank for another."
    )
