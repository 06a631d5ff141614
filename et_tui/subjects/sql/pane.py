"""The SQL tab and its prompt."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from et_engine.job.across import scope_in_job
from et_engine.sql import history
from et_engine.sql.across import job_query
from et_tui.explorer.extend import Feature
from et_tui.explorer.pane import TablePane, node_of
from et_tui.explorer.state import State
from et_tui.subjects.sql.text import columns_for
from et_tui.toolkit import theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.tasks import Task
from et_tui.toolkit.widgets.lines import Line, paragraph
from et_tui.toolkit.widgets.prompt import Choice
from et_tui.toolkit.widgets.table import Row

feature = Feature()

_MOST_ROWS = 100_000
_TABLES = "SHOW TABLES"
EXAMPLES = {
    "The slowest ops": "SELECT id, name, dur_ns, self_ns, device_total_ns FROM nodes "
    "WHERE kind = 'op' ORDER BY dur_ns DESC",
    "Where the host waits for the device": "SELECT o.id, o.name, s.name AS sync, s.dur_ns "
    "FROM nodes s JOIN nodes o ON o.id = s.parent WHERE s.kind = 'sync' ORDER BY s.dur_ns DESC",
    "Kernels whose time varies": "SELECT name, count(*) AS calls, median(dur_ns) AS median_ns, "
    "max(dur_ns) AS max_ns FROM nodes WHERE kind = 'kernel' GROUP BY name "
    "ORDER BY max(dur_ns) - median(dur_ns) DESC",
    "FLOPs by family": "SELECT family, sum(flops) AS flops, sum(work_ns) AS work_ns FROM ops "
    "WHERE counted GROUP BY family ORDER BY flops DESC",
    "The tables": _TABLES,
}


@feature.command(";", "Query the trace in SQL")
def ask(state: State) -> None:
    state.own(SqlPane).ask()


@feature.tab("SQL", key="S", order=120, wide=True)
class SqlPane(TablePane):
    """The last query's rows, worked out again when the scope changes. It opens on the tables."""

    if_empty = "No rows in this scope. Press u to widen it."

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self._text = _TABLES
        self._history = history.load()
        self._query_lines = 1

    def task(self) -> Task[pl.DataFrame]:
        job, scope = self.state.job, scope_in_job(self.state.trace, self.state.scope)
        return self.shell.compute(job_query, job, scope, self._text, _MOST_ROWS)

    def status(self) -> str:
        where = self.state.scope.describe(self.state.trace)
        is_cut = self.result is not None and len(self.result) == _MOST_ROWS
        return f"{where}, first {_MOST_ROWS:,} rows" if is_cut else where

    def show(self, result: pl.DataFrame) -> None:
        self.columns = columns_for(result)
        super().show(result)

    def draw(self, width: int, height: int) -> Sequence[Line]:
        asked = paragraph(self._text, width, theme.ACCENT)[:3]
        self._query_lines = len(asked)
        return [*asked, *super().draw(width, height - len(asked))]

    def click(self, x: int, y: int, double: bool) -> None:
        super().click(x, y - self._query_lines, double)

    def open(self, row: Row) -> None:
        if self._text == _TABLES:
            self.run(f"SELECT * FROM {row['name']}")
        elif (node := node_of(row)) is None:
            self.shell.say("Select an id column, and Enter jumps to that node.")
        else:
            self.state.jump_in_job(node)

    @key(";", "Write a query", hint="query")
    def ask(self) -> None:
        self._prompt("")

    @key(".", "Edit this query", hint="edit")
    def edit(self) -> None:
        self._prompt(self._text)

    @key("g", "Run an example", hint="examples")
    def choose_example(self) -> None:
        choices = [Choice(title, partial(self.run, text)) for title, text in EXAMPLES.items()]
        self.shell.choose("Examples", choices)

    def run(self, text: str) -> None:
        self._text = text.strip() or _TABLES
        self.state.open_tab("SQL")

    def _prompt(self, text: str) -> None:
        def done(answer: str) -> None:
            self.run(answer)
            history.add(answer)

        self.shell.ask("SQL:", done, text=text, history=self._history)
