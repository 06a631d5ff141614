"""The verdict under the header, and the Findings tab."""

from collections.abc import Sequence
from typing import Any

from et_engine.analysis.findings import Diagnosis, Verdict, diagnose
from et_engine.base import units
from et_tui.explorer.extend import Feature
from et_tui.explorer.pane import AnalysisPane
from et_tui.explorer.state import State, has_times
from et_tui.toolkit import theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets import bars
from et_tui.toolkit.widgets.lines import Line, Span, cut, fit, flowed, rule, spread, width_of, wrap
from et_tui.toolkit.widgets.rows import Rows

feature = Feature(order=10)

TITLE = "Findings"
_PARTS = {
    "compute": (theme.COMPUTE_FILL, theme.COMPUTE),
    "communication": (theme.COMM_FILL, theme.COMM),
    "input": (theme.MEMORY_FILL, theme.MEMORY),
    "host": (theme.HOST_FILL, theme.HOST),
    "launch": ("━", theme.ACCENT),
    "unexplained": (theme.IDLE_FILL, theme.IDLE),
}
_FEWEST_ROWS = 3  # Of the list, however long the text beneath it is.
_ROOM_FOR_SHARE = 56
_ROOM_FOR_FINDING = 30


class _List(Rows):
    """The verdict, then a row for each finding; beneath them, the cursor's row in full."""

    heading = 0

    def __init__(self, state: State, diagnosis: Diagnosis) -> None:
        super().__init__()
        self._state, self._verdict = state, diagnosis.verdict
        self.findings = diagnosis.findings.rows(named=True)
        self.cursor = min(1, len(self.findings))
        self.visited = False

    @property
    def count(self) -> int:
        return 1 + len(self.findings)

    @property
    def finding(self) -> dict[str, Any] | None:
        return self.findings[self.cursor - 1] if self.cursor else None

    def moved(self) -> None:
        self.visited = True
        if finding := self.finding:
            self._state.select(finding["node"])

    @key("enter", "Go to the worst instance", hint="go there", when=lambda self: self.finding)
    def activate(self) -> None:
        self.visited = True
        if finding := self.finding:
            self._state.jump(finding["node"])

    def position(self) -> str:
        return f"{self.cursor}/{len(self.findings)}" if self.cursor else ""

    def copy_text(self) -> str:
        if finding := self.finding:
            return f"{finding['title']}. {finding['evidence']} {finding['suggestion']}"
        return f"{self._verdict.headline} {self._verdict.advice}"

    def draw(self, width: int, height: int) -> Sequence[Line]:
        text = self._in_full(width - 2)
        listed = min(self.count, max(_FEWEST_ROWS, height - 1 - len(text)))
        lines = [self._row(at, width) for at in self.visible(listed)]
        is_cut = len(lines) + 1 + len(text) > height
        note: Line = [("z shows all", theme.DIM)] if is_cut and self.focused else []
        return [*lines, rule([], width, note), *([" ", *line] for line in text)]

    def _text(self, at: int, width: int) -> str:
        if not at:
            return f" {(self._verdict.bound or 'no verdict').capitalize()}: what would help"
        finding = self.findings[at - 1]
        cost = f"{units.duration(finding['cost_ns']):>8} "
        cost += f"{units.share(finding['share']):>4} " * (width >= _ROOM_FOR_SHARE)
        return f"{cost} {finding['title']}"

    def _row(self, at: int, width: int) -> Line:
        text = self._text(at, width)
        if at != self.cursor:
            return [text]
        style = theme.CURSOR if self.focused else theme.CURSOR_AWAY
        return [(part, style) for part, _ in fit([text], width)]

    def _in_full(self, width: int) -> list[Line]:
        if finding := self.finding:
            suggestion = wrap(f"Try: {finding['suggestion']}", width)
            is_cut = width_of([self._text(self.cursor, width + 2)]) > width + 2
            return [
                *([(line, theme.BOLD)] for line in wrap(finding["title"], width) if is_cut),
                *([line] for line in wrap(finding["evidence"], width)),
                *([(line, theme.GOOD)] for line in suggestion),
            ]
        verdict = self._verdict
        words = f"{verdict.headline} {verdict.advice}"
        if verdict.window_ns and not self.findings:
            words += " No rule found anything that costs 1% of this scope."
        return [*([line] for line in wrap(words, width)), *_picture(verdict, width)]


def _picture(verdict: Verdict, width: int) -> list[Line]:
    """The critical path as one bar, and its legend."""
    if not (verdict.parts and verdict.window_ns):
        return []
    parts = [(ns, *_PARTS[part], part) for part, ns in verdict.parts.items()]
    legend: list[Line] = [
        [(fill, style), f" {units.share(ns / verdict.window_ns)} {part}  "]
        for ns, fill, style, part in parts
        if 100 * ns >= verdict.window_ns
    ]
    return [bars.stacked([part[:3] for part in parts], width), *flowed(legend, width)]


@feature.tab(TITLE, key="F", order=10, short="Find", first=has_times)
class FindingsPane(AnalysisPane[Diagnosis]):
    """Moving to a finding selects its worst instance."""

    body: _List

    def task(self) -> Task[Diagnosis]:
        return self.state.analysis(diagnose)

    def show(self, result: Diagnosis) -> None:
        self.body = _List(self.state, result)

    def status(self) -> str:
        return "by cost on the path" if self.result and len(self.result.findings) else ""

    def latest(self) -> Diagnosis | None:
        """The present scope's answer or, until that is there, the last one's."""
        self._catch_up()
        return self.result


@feature.verdict
def verdict_line(state: State, width: int) -> Line | None:
    if not state.trace.has_times:
        return None
    if (diagnosis := state.own(FindingsPane).latest()) is None:
        return []
    verdict, findings = diagnosis.verdict, diagnosis.findings
    bound, _, reason = verdict.headline.partition(":")
    line: list[str | Span] = [(f" {bound}:", theme.BOLD + theme.WARNING), reason]
    if findings.is_empty():
        return line
    count = f"  {len(findings)} finding{'s' * (len(findings) > 1)} (!) "
    if width_of(line) + len(count) > width:
        count = " (!) "
    room = width - width_of(line) - len(count)
    if room >= _ROOM_FOR_FINDING:
        title, source = findings["title", "source"].row(0)
        line.append((cut(f" {title}" + f" ({source})" * bool(source), room), theme.WARNING))
    return spread(line, [(count, theme.DIM)], width) if room >= 0 else line


@feature.command("!", "Show the next finding", when=has_times)
def next_finding(state: State) -> None:
    def advance(_: Diagnosis) -> None:
        pane = state.own(FindingsPane)
        state.open_tab(TITLE)
        if pane.latest() and (rows := pane.body).findings:
            rows.go(rows.cursor % len(rows.findings) + 1 if rows.visited else 1)

    state.analysis(diagnose).then(advance)
