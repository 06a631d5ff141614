"""Ask for a change, and say what it would do to the window."""

import glob
import re
from collections.abc import Callable
from typing import NamedTuple

from et_engine.analysis.critical_path import CriticalPath
from et_engine.analysis.critical_path.solve import (
    Prediction,
    Target,
    parse_change,
    parse_factor,
)
from et_engine.base.errors import TraceError
from et_engine.base.text import short_name
from et_tui.subjects.critical_path import text as path_text
from et_tui.subjects.critical_path.question import Named, Question
from et_tui.toolkit.shell import Shell
from et_tui.toolkit.widgets.lines import cut
from et_tui.toolkit.widgets.table import Row

_LONGEST_NAME = 40
_RANK = re.compile(r"[0-9]{1,18}")
_FORMS = "GLOB=FACTOR[@RANK]; like-median RANK; transfers FACTOR"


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


class WhatIf(NamedTuple):
    """Changes in words, and how to work them out."""

    words: str
    predict: Callable[[CriticalPath], Prediction]


def scaling(subject: Subject, factor: float) -> WhatIf:
    """The subject, with the device work that it launched."""

    def predict(path: CriticalPath) -> Prediction:
        prediction = path.what_if({subject.target(): factor}, launched=True)
        if not any(prediction.matches.values()):
            raise TraceError(f"Nothing to scale: {subject.name} is not an event in this window.")
        return prediction

    return WhatIf(f"{subject} took {factor:g}× as long", predict)


def typed(text: str) -> WhatIf:
    """Changes as the command's flags spell them, with semicolons between."""
    factors: dict[Named, float] = {}
    mended, transfers, words = [], None, []
    for change in filter(None, map(str.strip, text.split(";"))):
        word, _, value = change.removeprefix("--").partition(" ")
        if "=" in change:
            target, factor = parse_change(change.strip("'\""))
            factors[target] = factor
            name = target if isinstance(target, str) else f"rank {target[1]}'s {target[0]}"
            words.append(f"{cut(name, _LONGEST_NAME)} took {factor:g}× as long")
        elif word == "like-median" and _RANK.fullmatch(value.strip()):
            mended.append(int(value))
            words.append(f"rank {mended[-1]} kept the others' pace")
        elif word == "transfers":
            transfers = parse_factor(value)
            words.append(f"transfers took {transfers:g}× as long")
        else:
            raise TraceError(f"{change!r} is not a change.", f"Type {_FORMS}.")
    if not words:
        raise TraceError("No change was named.", f"Type {_FORMS}.")
    question = Question(factors, False, mended, transfers)

    def predict(path: CriticalPath) -> Prediction:
        prediction = question.put_to(path)
        assert prediction is not None
        if unmatched := question.unmatched(prediction):
            raise TraceError(unmatched[0])
        return prediction

    return WhatIf(" and ".join(words), predict)


def answer(
    shell: Shell, path: Callable[[], CriticalPath], keep: Callable[[str], object], asked: WhatIf
) -> None:
    """`keep` gets the answer in words."""

    def tell(prediction: Prediction) -> None:
        keep(f"{path_text.outcome(prediction)} if {asked.words}")
        shell.say(f"If {asked.words}: {path_text.outcome(prediction)}")

    shell.say("Recomputing the graph…")
    shell.spawn(lambda: asked.predict(path())).then(tell)


def ask(shell: Shell, subject: Subject | None, then: Callable[[WhatIf], object]) -> None:
    """For the subject's factor. Any other change may be typed in its place."""

    def entered(text: str) -> None:
        if subject is None or "=" in text or " " in text.strip():
            then(typed(text))
        else:
            then(scaling(subject, parse_factor(text.strip() or "0.5")))

    shell.ask(f"{subject} × factor (0.5):" if subject else f"what if ({_FORMS}):", entered)
