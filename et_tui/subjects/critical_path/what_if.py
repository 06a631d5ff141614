"""Ask for a factor, and say what it would do to the window."""

import glob
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from et_engine.analysis.critical_path import CriticalPath
from et_engine.analysis.critical_path.solve import Prediction, Target, parse_factor
from et_engine.base.errors import TraceError
from et_engine.base.text import short_name
from et_tui.subjects.critical_path import text as path_text
from et_tui.toolkit.shell import Shell
from et_tui.toolkit.widgets.lines import cut
from et_tui.toolkit.widgets.table import Row

_LONGEST_NAME = 40


class Subject(NamedTuple):
    """What is to be scaled."""

    which: str  # "this", "every"
    name: str
    target: Callable[[], Target]  # Called off the screen's thread.

    def __str__(self) -> str:
        return f"{self.which} {cut(short_name(self.name), _LONGEST_NAME)}"


def of_row(row: Row, by_rank: bool) -> Subject:
    """Every event with a grouped row's name, in its rank if `by_rank`; or a segment's own."""
    if "critical_ns" in row and by_rank:
        target = glob.escape(row["name"]), row["rank"]
        return Subject(f"rank {row['rank']}'s", row["name"], lambda: target)
    if "critical_ns" in row:
        return Subject("every", row["name"], lambda: glob.escape(row["name"]))
    return Subject("this", row["name"], lambda: row["node"] or ())


def ask(
    shell: Shell, path: Callable[[], CriticalPath], subject: Subject, keep: Callable[[str], object]
) -> None:
    """Scale the subject with the device work that it launched. `keep` gets the answer in words."""

    def predict(text: str) -> None:
        factor = parse_factor(text.strip() or "0.5")
        shell.say("Recomputing the graph…")
        task = shell.spawn(lambda: path().what_if({subject.target(): factor}, launched=True))
        task.then(partial(tell, factor))

    def tell(factor: float, prediction: Prediction) -> None:
        if not any(prediction.matches.values()):
            raise TraceError(f"Nothing to scale: {subject.name} is not an event in this window.")
        keep(f"{path_text.outcome(prediction)} if {subject} ×{factor:g}")
        shell.say(f"If {subject} took {factor:g}× as long: {path_text.outcome(prediction)}")

    shell.ask(f"{subject} × factor (0.5):", predict)
