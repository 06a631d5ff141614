"""The verdict under the header, and the Findings tab."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from et_engine.analysis.findings import Diagnosis, Verdict
from et_engine.analysis.findings.across import job_diagnosis
from et_engine.analysis.findings.finding import OUT_OF_MEMORY
from et_engine.base import units
from et_engine.base.words import counted
from et_engine.job.across import scope_in_job
from et_engine.model.scope import Scope
from et_tui.explorer.extend import Feature, Group
from et_tui.explorer.pane import AnalysisPane
from et_tui.explorer.state import State, has_times
from et_tui.subjects.findings.text import are_per_step, evidence, figures, outlook_text, promise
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
        self._outlook = diagnosis.outlook
        self.scope = _asked(state)
        self.findings = diagnosis.findings.rows(named=True)
        self._figures = figures(self.findings)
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
            rows = [_identity(row) for row in (None, *self.findings)]
            if (wanted := _identity(earlier.finding)) in rows:
                self.cursor, self.visited = rows.index(wanted), True

    def moved(self) -> None:
        self.visited = True
        if self.finding and (node := self._state.own_id(self.finding["node"])) is not None:
            if _is_overall(self._state) and not self._state.holds(node):
                self._state.reach(node)
            else:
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
            parts = promise(finding), evidence(finding), finding["suggestion"]
            return " ".join([f"{finding['title']}.", *filter(None, parts)])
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
            bound, outlook = self._verdict.headline.partition(":")[0], self._outlook
            if outlook and outlook.before_ns and outlook.after_ns is not None:
                gain = units.share(1 - outlook.after_ns / outlook.before_ns)
                return f" {bound}: {counted(outlook.findings, 'fix', 'fixes')} would gain {gain}"
            return f" {bound}: what would help"
        finding = self.findings[at - 1]
        time, share = self._figures[at - 1]
        if self._outlook is None and finding["cost_ns"]:
            time, share = units.duration(finding["cost_ns"]), units.share(finding["share"])
        lead = f"{time:>8} {share:>4}" if width >= _ROOM_FOR_SHARE else f"{time:>8}"
        return f"{lead}  {finding['title']}"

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
                *([(line, theme.BOLD)] for line in wrap(promise(finding), width) if line),
                *([line] for line in wrap(evidence(finding), width)),
                *([(line, theme.GOOD)] for line in suggestion),
            ]
        verdict = self._verdict
        words = f"{verdict.headline} {verdict.advice} {outlook_text(self._outlook)}".rstrip()
        if verdict.window_ns and not self.findings:
            words += " No rule found anything that costs 1% of this scope."
        return [*([line] for line in wrap(words, width)), *_picture(verdict, width)]


def _identity(finding: dict[str, Any] | None) -> tuple[str, int] | None:
    """What stays the same when the gains arrive."""
    return None if finding is None else (finding["rule"], finding["node"])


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
        """The verdict and the findings come first, and their gains afterwards."""
        state, scope = self.state, _asked(self.state)
        first = self.shell.compute(job_diagnosis, state.job, scope, False)
        if first.value and not first.value.verdict.ranks and first.value.verdict.rank != state.rank:
            scope = replace(scope, rank=state.rank)  # No path ties the ranks together.
            first = self.shell.compute(job_diagnosis, state.job, scope, False)
        if first.value is None:
            return first
        ranked = self.shell.compute(job_diagnosis, state.job, scope, True)
        return first if ranked.value is None else ranked

    def show(self, result: Diagnosis) -> None:
        self._latest = result
        earlier, self.body = self.body, _List(self.state, result)
        if earlier:
            self.body.take_cursor(earlier)

    def status(self) -> str:
        if not (self.result and len(self.result.findings)):
            return ""
        order = "by gain" if self.result.outlook else "by cost, until the gains are known"
        if not _is_overall(self.state):
            return order
        if self.result.outlook and self.body.findings:
            return "gain per step" if are_per_step(self.body.findings) else "gain over all steps"
        return f"all steps, {order}"

    @property
    def is_working(self) -> bool:
        return bool(self._working)

    def latest(self) -> Diagnosis | None:
        """The present scope's answer or, until that is there, the last one's."""
        self.follow()
        return self._latest if self._working else self.result


def _asked(state: State) -> Scope:
    """The scope that `et-tui summary` would be given, with the job's ids."""
    scope = scope_in_job(state.trace, state.scope)
    if not state.is_scope_chosen:
        scope = Scope(rank=state.rank)
    is_in_rank = state.is_rank_chosen or scope.node is not None or scope.annotation is not None
    return scope if is_in_rank else replace(scope, rank=None)


def _is_overall(state: State) -> bool:
    """Whether the findings are of all steps, while the other panes show one."""
    return not (state.is_scope_chosen or state.scope.is_whole)


@feature.verdict
def verdict_line(state: State, width: int) -> Line | None:
    if not state.trace.has_times:
        return None
    if (diagnosis := state.own(FindingsPane).latest()) is None:
        is_of_job = len(state.job.ranks) > 1 and state.own(FindingsPane).is_working
        return [(" Following the path through all ranks…", theme.DIM)] if is_of_job else []
    verdict, findings = diagnosis.verdict, diagnosis.findings
    bound, _, reason = verdict.headline.partition(":")
    if _is_overall(state) and verdict.bound != OUT_OF_MEMORY:
        bound += " overall"
    if len(findings):
        reason = _shortened(verdict, reason, width - len(f" {bound}:"))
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


def _shortened(verdict: Verdict, reason: str, room: int) -> str:
    """Without the last clauses, if they do not fit. A job's rank is kept, in fewer words."""
    clauses = reason.partition(" Of the path's ")[0].removesuffix(".").split("; ")
    end = f". Mostly in rank {verdict.rank}." if verdict.ranks and verdict.bound else "."
    while len(clauses) > (2 if verdict.also else 1) and len("; ".join(clauses) + end) > room:
        clauses.pop()
    return "; ".join(clauses) + end


@feature.command("!", "Show the next finding", when=has_times)
def next_finding(state: State) -> None:
    def advance(_: Diagnosis) -> None:
        pane = state.own(FindingsPane)
        state.open_tab(TITLE)
        if pane.latest() and pane.result and (rows := pane.body).findings:
            rows.go(rows.cursor % len(rows.findings) + 1 if rows.visited else 1)

    state.own(FindingsPane).task().then(advance)
