"""The snapshot screen: the history with a cursor, and what the allocator holds at that moment."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from et_engine.analysis.snapshot.failures import failed_request
from et_engine.analysis.snapshot.history import SITE_KEYS, DeviceHistory
from et_engine.analysis.snapshot.ranks import Snapshots
from et_engine.analysis.snapshot.segments import segment_map
from et_engine.base import units
from et_tui.subjects.memory import text as memory_text
from et_tui.subjects.memory.snapshot import text
from et_tui.subjects.memory.snapshot.flame import LiveFlame
from et_tui.subjects.memory.snapshot.moments import MomentChart
from et_tui.subjects.memory.snapshot.segments import SegmentRows
from et_tui.toolkit import theme
from et_tui.toolkit.keys import Command, key
from et_tui.toolkit.shell import Shell
from et_tui.toolkit.widgets.lines import Line, Span, block, paragraph, rule, spread, width_of
from et_tui.toolkit.widgets.page import Page
from et_tui.toolkit.widgets.table import Row, Table
from et_tui.toolkit.widgets.view import View


def snapshot_screen(snapshots: Snapshots, rank: int | None = None) -> Callable[[Shell], View]:
    """Do the slow part, off the screen's thread. The result makes the screen."""
    rank, device = snapshots.fullest(rank)["rank", "device"].row(0)
    history = _prepared(snapshots, rank, device)
    return lambda shell: SnapshotScreen(shell, snapshots, rank, history)


def _prepared(snapshots: Snapshots, rank: int, device: str) -> DeviceHistory:
    history = snapshots.history(rank, device)
    history.live(history.peak)
    return history


class SnapshotScreen(View):
    def __init__(
        self, shell: Shell, snapshots: Snapshots, rank: int, history: DeviceHistory
    ) -> None:
        self._shell, self._snapshots = shell, snapshots
        self._live, self._pools = Table(on_open=self._show_stack), Table(*text.POOL_COLUMNS)
        self._flame, self._segments = LiveFlame(), SegmentRows()
        self._tabs: dict[str, View] = {
            "Live": self._live,
            "Flame": self._flame,
            "Segments": self._segments,
            "Pools": self._pools,
        }
        if len(snapshots.peaks) > 1:
            ranks = Table(*text.RANK_COLUMNS, on_open=self._switch)
            shown = snapshots.peaks["rank", "device"].rows().index((rank, history.device))
            ranks.show(snapshots.peaks, cursor=shown)
            self._tabs["Ranks" if len(snapshots.ranks) > 1 else "Devices"] = ranks
        self._by = "site"
        self._shown: tuple[int, View | None, str] | None = None
        self._chart_y = self._tabs_y = 0
        self._tab_ends: list[tuple[int, str]] = []
        self._adopt(rank, history)

    def update(self, width: int) -> None:
        history, moment = self._history, self._chart.moment
        if self._shown == (moment, self.body, self._by):
            return
        self._shown = moment, self.body, self._by
        self._split = memory_text.split_line(history.split(moment))
        if self.body is self._live:
            self._live.show(
                history.live(moment, self._by),
                columns=text.live_columns(self._by),
                sorted_by="bytes",
                if_empty="Nothing is live now.",
                cursor=self._live.cursor,
            )
        elif self.body is self._flame:
            self._flame.show(history.by_stack(moment))
        elif self.body is self._segments:
            self._segments.show(segment_map(history, moment))
        elif self.body is self._pools:
            pools = segment_map(history, moment).pools()
            self._pools.show(pools, if_empty="The allocator holds no segment now.")

    def draw(self, width: int, height: int) -> Sequence[Line]:
        history, moment = self._history, self._chart.moment
        top = self._heading(width)[: max(1, height // 3)]
        self._chart_y = len(top)
        if history.has_history and height >= 16:
            top += self._chart.draw(width, max(3, min(8, (height - len(top)) // 4)))
        allocated, reserved = (
            units.size(each.item(moment)) for each in (history.allocated, history.reserved)
        )
        title = (
            f"At {text.moment_name(history, moment)}: {allocated} allocated, {reserved} reserved"
        )
        top.append(rule([(title, theme.TITLE)], width))
        top += block(paragraph(self._split, width), width, 2)
        self._tabs_y = len(top)
        room = max(1, height - len(top) - 1)
        body = block(super().draw(width, room), width, room)
        return [*top, self._tab_bar(width), *body]

    def commands(self) -> list[Command]:
        found = (self._chart.commands() if self._history.has_history else []) + super().commands()
        return sorted(found, key=lambda each: "tab" not in each.keys)  # For the footer.

    def click(self, x: int, y: int, double: bool) -> None:
        if y > self._tabs_y:
            super().click(x, y - self._tabs_y - 1, double)
        elif y == self._tabs_y:
            self.body = next(
                (self._tabs[name] for end, name in self._tab_ends if x < end), self.body
            )
        elif self._chart_y <= y < self._tabs_y - 3:
            self._chart.click(x, y, double)

    @key("tab", "Show the next tab", hint="next")
    def next_tab(self) -> None:
        self._walk_tabs(1)

    @key("shift+tab", "Show the previous tab")
    def previous_tab(self) -> None:
        self._walk_tabs(-1)

    @key("g", "Group by site, op or line", hint="group", when=lambda self: self.body is self._live)
    def next_grouping(self) -> None:
        ways = list(SITE_KEYS)
        self._by = ways[(ways.index(self._by) + 1) % len(ways)]

    @key("y", "Copy what is under the cursor")
    def copy(self) -> None:
        self._shell.copy(self.copy_text() or "")

    @key("W", "Show the warnings", when=lambda self: self._warnings)
    def show_warnings(self) -> None:
        self._page("Warnings", self._warnings)

    def _adopt(self, rank: int, history: DeviceHistory) -> None:
        self._rank, self._history, self._chart = rank, history, MomentChart(history)
        self._shown = None
        self.body, self._split = self._live, ""
        self._failure = lru_cache(maxsize=1)(partial(failed_request, history))
        self._headline, fullest = text.headline(history), self._snapshots.fullest()
        self._among = text.among_ranks(fullest) if len(fullest) > 1 else ""
        self._warnings = self._snapshots.warnings + (
            [] if history.is_consistent else [text.INCONSISTENT]
        )

    def _heading(self, width: int) -> list[Line]:
        history = self._history
        first: list[str | Span] = [
            (" et-tui", theme.TITLE),
            f"  {self._snapshots.label(self._rank)}",
        ]
        if self._among:
            first.append(f"  rank {self._rank}")
        if count := len(self._warnings):
            first.append((f"  {count} warning{'s' if count > 1 else ''} (W)", theme.WARNING))
        lines: list[Line] = [first]
        if len(rows := history.failures):
            request = self._failure(
                rows.item(min(int(rows.searchsorted(self._chart.moment - 1)), len(rows) - 1))
            )
            lines += paragraph(text.failure(request, len(rows)), width, theme.ERROR)
            lines += paragraph(f"{request.shortage.reason} {request.shortage.advice}", width)
        lines += paragraph(self._headline, width, theme.BOLD)
        lines += paragraph("" if history.has_history else text.NO_HISTORY, width, theme.DIM)
        return lines + paragraph(self._among, width, theme.DIM)

    def _tab_bar(self, width: int) -> Line:
        line: list[str | Span] = []
        self._tab_ends = []
        for name, view in self._tabs.items():
            line.append((f" {name} ", theme.CURSOR if view is self.body else theme.DIM))
            self._tab_ends.append((width_of(line), name))
        position = self.body.position() if isinstance(self.body, Table | SegmentRows) else ""
        return spread(line, [(f"{position} ", theme.DIM)], width)

    def _walk_tabs(self, by: int) -> None:
        views = list(self._tabs.values())
        self.body = views[(views.index(self.body or self._live) + by) % len(views)]

    def _show_stack(self, row: Row) -> None:
        stack = self._history.stacks.whole[row["stack"]] or ["The snapshot has no stack for it."]
        self._page("The stack of the row's largest block, innermost first", stack[::-1])

    def _page(self, title: str, texts: list[str]) -> None:
        def lines(width: int) -> list[Line]:
            return [rule([(title, theme.TITLE)], width), *paragraph("\n".join(texts), width)]

        self._shell.push(Page(lines))

    def _switch(self, row: Row) -> None:
        task = self._shell.spawn(partial(_prepared, self._snapshots, row["rank"], row["device"]))
        task.then(partial(self._adopt, row["rank"]))
