"""The Roofline tab, and each op's FLOPs and rate in the details."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

from et_engine.analysis.roofline.bounds import Roofline, place_node, roofline
from et_engine.analysis.roofline.op_work import ops_in, require_shapes
from et_engine.analysis.roofline.peaks import KNOWN, Peaks, peaks_of
from et_engine.base import units
from et_engine.base.errors import TraceError
from et_engine.model.schema import Kind
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_tui.explorer.extend import Feature, Field, Group
from et_tui.explorer.pane import AnalysisPane
from et_tui.explorer.state import State, has_times
from et_tui.subjects.roofline import text as roofline_text
from et_tui.subjects.roofline.chart import Chart, chart_of
from et_tui.subjects.roofline.plot import LEGEND, cell_of, plot
from et_tui.toolkit import theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets.lines import Line, block, flowed, notice
from et_tui.toolkit.widgets.prompt import Choice
from et_tui.toolkit.widgets.table import Table

feature = Feature()

_VIEWS = ("both", "table", "plot")
_TALL = 20  # Lines from which the plot goes above the table, not beside it.
_TABLE_WIDTH = 54
_place_node = lru_cache(maxsize=16)(place_node)


class _Chosen:
    """The peaks that the user put in place of the trace's own."""

    def __init__(self, state: State) -> None:
        self.peaks: Peaks | None = None


@feature.details
def work_and_rate(state: State, node: int) -> Iterator[Field]:
    if not (row := _place_node(state.trace, node, state.own(_Chosen).peaks)):
        return
    whose = "" if state.trace.kind_of(node) == Kind.OP else "op's "
    if "time_ns" in row:
        yield Field(f"{whose}rate", roofline_text.rate(row), 23, style=theme.BOLD)
    yield Field(f"{whose}work", roofline_text.work(row), 24)
    yield Field("FLOPs", f"{row['flops']:,}, over {row['bytes']:,} bytes", 25, brief=False)
    if "gain_ns" in row:
        least, gain = units.duration(row["ideal_ns"]), units.duration(row["gain_ns"])
        text = f"{least} at the {row['bound']} peak, which would gain {gain}"
        yield Field("at best", text, 26, brief=False)


def _has_shapes(trace: RankTrace) -> bool:
    ops = ops_in(trace, Scope())
    require_shapes(trace, ops)
    return len(ops) > 0


def _may_have_shapes(state: State) -> bool:
    task = state.shell.compute(_has_shapes, state.trace)
    return not task.done or bool(task.value)


@feature.tab(
    "Roofline",
    key="I",
    order=80,
    group=Group.TIME,
    listed=_may_have_shapes,
    short="Roof",
    wide=True,
    when=has_times,
)
class RooflinePane(AnalysisPane[Roofline]):
    """A table of shapes with its plot. A row selects its slowest call."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.body = self._table = Table(on_open=self.open, on_move=self.move)
        self._chart: Chart | None = None
        self._headline: list[str] = []
        self._view = _VIEWS[0]
        self._plot_size = self._table_corner = (0, 0)
        self._above = 0  # Lines of the headline.

    def task(self) -> Task[Roofline]:
        return self.state.analysis(roofline, self.state.own(_Chosen).peaks)

    def show(self, result: Roofline) -> None:
        rows = result.rows
        self._chart, self._headline = chart_of(result), roofline_text.headline(result)
        self._table.show(
            rows,
            columns=roofline_text.columns_of(rows),
            sorted_by="gain_ns" if rows["gain_ns"].is_not_null().any() else "time_ns",
        )
        if self.focused:
            self._table.moved()

    def paint(self, result: Roofline, width: int, height: int) -> Sequence[Line]:
        if (row := self._table.row) is None:
            return notice(roofline_text.NOTHING, width)
        device, *totals = self._headline
        hint = "" if result.peaks.tb_per_s else ", press . to give them"
        head = flowed(
            [[(f" {device}{hint} ", theme.BOLD)], *([(f" {t}", theme.DIM)] for t in totals)], width
        )
        self._above = len(head)
        height -= len(head)
        self._arrange(width, height)
        (plot_width, plot_height), (left, top) = self._plot_size, self._table_corner
        self._table.focused = self.focused
        table = self._table.draw(width - left, height - top) if top < height else []
        if not (self._chart and plot_width):
            return [*head, *table]
        if left:
            picture = block(plot(self._chart, plot_width, plot_height, row["name"]), left, height)
            beside = block(table, width - left, height)
            return [*head, *([*a, *b] for a, b in zip(picture, beside, strict=True))]
        legend = [("  ■ selected  ", theme.TITLE), *(LEGEND if self._chart.roofs else ())]
        return [*head, *plot(self._chart, plot_width, plot_height, row["name"]), legend, *table]

    def _arrange(self, width: int, height: int) -> None:
        if self._chart is None or self._view == "table":
            self._plot_size = self._table_corner = (0, 0)
        elif self._view == "plot" or height >= _TALL:
            lines = height if self._view == "plot" else height // 2 + 1
            self._plot_size, self._table_corner = (width - 1, lines - 1), (0, lines)
        else:
            cells = max(0, min(width * 36 // 100, width - _TABLE_WIDTH))
            self._plot_size, self._table_corner = (cells, height), (cells, 0)

    def click(self, x: int, y: int, double: bool) -> None:
        left, top = self._table_corner
        y -= self._above
        if x >= left and y >= top:
            super().click(x - left, y - top, double)
        elif self._chart and self.result:

            def distance(cell: tuple[int, int]) -> int:
                return 2 * abs(cell[0] - y) + abs(cell[1] - x)

            point = min(self._chart.points, key=lambda p: distance(cell_of(p, *self._plot_size)))
            self.show(self.result)  # Undoes any sorting, so that the row can be found.
            self._table.go(self.result.rows["name"].index_of(point.name) or 0)

    @key("g", "Show the table, the plot or both", hint="view", when=lambda self: self._chart)
    def next_view(self) -> None:
        self._view = _VIEWS[(_VIEWS.index(self._view) + 1) % len(_VIEWS)]

    @key(".", "Use other peaks", hint="peaks")
    def choose_peaks(self) -> None:
        use = partial(setattr, self.state.own(_Chosen), "peaks")
        ask = partial(self.shell.ask, "TFLOP/s and TB/s, as in 989 3.35:", self._type_peaks)
        own = peaks_of(self.state.trace).name
        choices = [Choice("Type the peaks", ask), Choice("As recorded", partial(use, None), own)]
        choices += [Choice(name, partial(use, peaks)) for name, peaks in KNOWN.items()]
        self.shell.choose("Hold against", choices)

    def _type_peaks(self, text: str) -> None:
        if len(figures := text.split()) < 2:
            raise TraceError(
                "Give the TFLOP/s and then the TB/s.", "As in 989 3.35, or bf16=800 3."
            )
        tflops, bandwidth = (
            roofline_text.parse_tflops(figures[:-1]),
            roofline_text.parse_peak(figures[-1]),
        )
        own = peaks_of(self.state.trace)
        self.state.own(_Chosen).peaks = own.overridden(tflops, bandwidth)
