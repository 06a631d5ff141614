"""Memory: a lane for each device, a key to the peak, and a tab of what is live there."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from et_engine.analysis.memory import allocations
from et_engine.analysis.memory.allocations import MemoryPool
from et_engine.analysis.memory.usage import (
    GROUPINGS,
    MemoryUse,
    Usage,
    allocated_during,
    memory,
    peak,
)
from et_engine.arrays.types import Ints
from et_engine.base import units
from et_engine.model.schema import HOST
from et_tui.explorer.extend import Feature, Field, Group, Lane
from et_tui.explorer.pane import AnalysisPane
from et_tui.explorer.state import State
from et_tui.subjects.memory import text as memory_text
from et_tui.subjects.memory.chart import AXIS, chart
from et_tui.toolkit import theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets import bars
from et_tui.toolkit.widgets.lines import Line, paragraph, wrap
from et_tui.toolkit.widgets.prompt import Choice
from et_tui.toolkit.widgets.table import Row, Table

feature = Feature()

_STEPS = "step"
_SNUG = 80  # Cells, in which all columns just fit.


@feature.tab(
    "Memory",
    key="M",
    order=90,
    group=Group.MEMORY,
    listed=lambda state: allocations.is_recorded(state.trace),
    short="Mem",
)
class MemoryPane(AnalysisPane[MemoryUse]):
    """Moving to a row selects the op that allocated its largest block."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.body = self._table = Table(on_open=self.open, on_move=self.move)
        self.device: str | None = None
        self._by, self._at = "site", "peak"
        self._wider = 0  # Cells that the module and the source each get beyond their least.
        self._above = 0  # Lines drawn above the table.

    def status(self) -> str:
        if self.result is None:
            return ""
        return "by step" if self._by == _STEPS else f"live at the {self._at} · by {self._by}"

    def task(self) -> Task[MemoryUse]:
        if self.device not in [pool.device for pool in _pools(self.state)]:
            self.device = None  # Each rank has a GPU of another name.
        by = "site" if self._by == _STEPS else self._by
        return self.state.analysis(memory, self.device, by, self._at)

    def show(self, result: MemoryUse) -> None:
        if self._by == _STEPS:
            columns, empty = memory_text.STEP_COLUMNS, "This trace marks no steps."
            self._table.show(result.steps, columns=columns, if_empty=empty)
        else:
            self._show_live(result)

    def _show_live(self, result: MemoryUse, cursor: int = 0) -> None:
        self._table.show(
            result.live,
            columns=memory_text.live_columns(self._by, brief=True, wider=self._wider),
            sorted_by="bytes",
            if_empty="Nothing that the trace saw allocated is live here.",
            cursor=cursor,
        )

    def paint(self, result: MemoryUse, width: int, height: int) -> Sequence[Line]:
        wider = max(0, width - _SNUG) // 3
        if wider != self._wider and self._by != _STEPS:
            self._wider = wider
            self._show_live(result, self._table.cursor)
        above = [*_summary(result, width), *_chart(result, width, min(5, (height - 6) // 3))]
        self._above = len(above)
        return [*above, *super().paint(result, width, height - len(above))]

    def click(self, x: int, y: int, double: bool) -> None:
        super().click(x, y - self._above, double)

    @key("g", "Group another way", hint="group", when=lambda self: self.result)
    def choose_grouping(self) -> None:
        names = [*GROUPINGS, _STEPS]
        choices = [Choice(name, partial(self._group, name)) for name in names]
        self.shell.choose("Group by", choices, (names.index(self._by) + 1) % len(names))

    @key(
        ".",
        "Switch between what is live at the peak and at the end",
        hint="peak/end",
        when=lambda self: self.result and self._by != _STEPS,
    )
    def switch_moment(self) -> None:
        self._at = "end" if self._at == "peak" else "peak"

    @key(
        ",",
        "Show the next device",
        hint="device",
        when=lambda self: self.result and len(self.result.devices) > 1,
    )
    def next_device(self) -> None:
        if found := self.result:
            after = found.devices.index(found.usage) + 1
            self.device = found.devices[after % len(found.devices)].device

    def _group(self, by: str) -> None:
        self._by = by
        if self.result and self.task().value is self.result:  # Steps come with any grouping.
            self.show(self.result)

    def open(self, row: Row) -> None:
        if "step" in row:
            self.state.switch_rank(self.state.rank, row["step"])
        else:
            super().open(row)


@feature.command("p", "Go to the peak of memory")
def go_to_peak(state: State) -> None:
    def arrive(usage: Usage) -> None:
        words = f"Peak on {usage.device}: {units.size(usage.peak_bytes)}"
        if usage.node is None:
            state.shell.say(f"{words}, from the start of this scope or outside any op.")
        elif state.trace is trace:
            state.jump(usage.node)
            state.shell.say(f"{words}, reached here. M lists what is live.")

    trace = state.trace
    state.analysis(peak, state.own(MemoryPane).device).then(arrive)


@feature.lanes
def lanes(state: State) -> Iterator[Lane]:
    for at, pool in enumerate(_pools(state)):
        yield Lane(f"{pool.device} mem", partial(_lane, pool, False), brief=at == 0)
        if pool.has_reserved:
            yield Lane("  reserved", partial(_lane, pool, True), brief=False)


@feature.details
def allocation_fields(state: State, node: int) -> Iterator[Field]:
    if state.trace.kind_of(node) in HOST and _pools(state):
        for device, taken, net in allocated_during(state.trace, node):
            text = units.size(taken)
            if net != taken:
                text += f", net {memory_text.signed(net)}"
            yield Field(f"allocates on {device}", text, 55)


def _pools(state: State) -> list[MemoryPool]:
    """Empty until the events have been read."""
    if not allocations.is_recorded(state.trace):
        return []
    return state.shell.compute(allocations.pools, state.trace).value or []


def _lane(pool: MemoryPool, reserved: bool, edges: Ints) -> Line:
    text = bars.sparkline(pool.highs(edges, reserved).tolist(), pool.ceiling)
    return [(text, theme.DIM if reserved else theme.MEMORY)]


def _summary(found: MemoryUse, width: int) -> list[Line]:
    usage = found.usage
    head = f"{usage.device}: peak {units.size(usage.peak_bytes)}"
    notes = [
        f"{units.size(usage.reserved_bytes)} reserved" if usage.reserved_bytes else "",
        memory_text.earlier(found),
        memory_text.growth(found),
    ]
    first, *rest = wrap(" · ".join([head, *filter(None, notes)]), width - 2)
    lines: list[Line] = [[" ", (first[: len(head)], theme.BOLD), first[len(head) :]]]
    lines += [[" ", line] for line in rest]
    lines += paragraph(memory_text.split_line(found.split), width, theme.DIM)
    lines += paragraph(memory_text.failures(usage), width, theme.ERROR)
    return lines + paragraph("\n".join(found.warnings), width, theme.WARNING)


def _chart(found: MemoryUse, width: int, height: int) -> list[Line]:
    """Allocated bytes over the scope, solid, under the reserved ones, shaded."""
    cells, (start, end) = width - AXIS - 2, found.window
    top = max(found.usage.peak_bytes, found.usage.reserved_bytes or 0)
    if height < 2 or cells < 4 or top <= 0:
        return []
    edges = start + (np.linspace(0, 1, cells + 1) * (end - start)).astype(np.int64)
    return chart(found.pool.highs(edges), found.pool.highs(edges, True), top, height)
