"""The verdict under the header, and the Findings tab."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from et_engine.analysis.findings import Diagnosis, Verdict, diagnose
from et_engine.analysis.findings.across import job_diagnosis
from et_engine.base import units
from et_engine.base.words import counted
from et_engine.job.across import scope_in_job
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_tui.explorer.extend import Feature, Group
from et_tui.explorer.pane import AnalysisPane
from et_tui.explorer.state import State, has_ranks, has_times
from et_tui.explorer.survey import Survey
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
    "profiler": ("╌", theme.WARNING),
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
        self.scope = state.scope
        self.findings = diagnosis.findings.rows(named=True)
        self.cursor = min(1, len(self.findings))
        self.visited = False

    @property
    def count(self) -> int:
        return 1 + len(self.findings)

    @property
    def finding(self) -> dict[str, Any] | None:
        return self.findings[self.cursor - 1] if self.cursor else None

    def take_cursor(self, earlier: "_List") -> None:
        """Stay on the row that the user moved to in an earlier list of the same scope."""
        if earlier.visited and earlier.scope == self.scope:
            rows = [None, *self.findings]
            if earlier.finding in rows:
                self.cursor, self.visited = rows.index(earlier.finding), True

    def moved(self) -> None:
        self.visited = True
        if self.finding and (node := self._state.own_id(self.finding["node"])) is not None:
            self._state.select(node)

    @key("enter", "Go to the worst instance", hint="go there", when=lambda self: self.finding)
    def activate(self) -> None:
        self.visited = True
        if finding := self.finding:
            self._state.jump_in_job(finding["node"])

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
        if width >= _ROOM_FOR_SHARE:
            cost += f"{units.share(finding['share']):>4} "
        cost = cost if finding["cost_ns"] else "memory ".rjust(len(cost))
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


@feature.tab(
    TITLE, key="F", order=10, group=Group.FINDINGS, listed=has_times, short="Find", first=has_times
)
class FindingsPane(AnalysisPane[Diagnosis]):
    """Moving to a finding selects its worst instance. Only Enter goes to one in another rank."""

    body: _List
    _latest: Diagnosis | None = None

    def task(self) -> Task[Diagnosis]:
        """The rank's own findings come first, and the straggler once the ranks are compared."""
        state = self.state
        own = state.analysis(_rank_diagnosis, state.job.source_folders(state.rank))
        if own.value is None or not has_ranks(state) or state.own(Survey).task.value is None:
            return own
        whole = self.shell.compute(job_diagnosis, state.job, scope_in_job(state.trace, state.scope))
        is_awaited = not whole.done and self.result is not None  # The last answer fills the gap.
        return whole if whole.value is not None or is_awaited else own

    def show(self, result: Diagnosis) -> None:
        self._latest = result
        earlier, self.body = self.body, _List(self.state, result)
        if earlier:
            self.body.take_cursor(earlier)

    def status(self) -> str:
        return "by cost on the path" if self.result and len(self.result.findings) else ""

    def latest(self) -> Diagnosis | None:
        """The present scope's answer or, until that is there, the last one's."""
        self.follow()
        return self._latest if self._working else self.result


def _rank_diagnosis(trace: RankTrace, scope: Scope, folders: Sequence[Path]) -> Diagnosis:
    found = diagnose(trace, scope, folders)
    return found._replace(findings=trace.place.in_job(found.findings))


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
    count = f"  {counted(len(findings), 'finding')} (!) "
    if width_of(line) + len(count) > width:
        count = " (!) "
    room = width - width_of(line) - len(count)
    if room >= _ROOM_FOR_FINDING:
        title, source = findings["title", "source"].row(0)
        line.append((cut(f" {title} ({source})" if source else f" {title}", room), theme.WARNING))
    return spread(line, [(count, theme.DIM)], width) if room >= 0 else line


@feature.command("!", "Show the next finding", when=has_times)
def next_finding(state: State) -> None:
    def advance(_: Diagnosis) -> None:
        pane = state.own(FindingsPane)
        state.open_tab(TITLE)
        if pane.latest() and pane.result and (rows := pane.body).findings:
            rows.go(rows.cursor % len(rows.findings) + 1 if rows.visited else 1)

    state.own(FindingsPane).task().then(advance)
