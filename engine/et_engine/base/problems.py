"""What can be wrong with a file, and the count of what was repaired, dropped or guessed.

Decisions go by a problem's code and severity. Its text is only for people to read.
"""

from enum import StrEnum

import msgspec

from et_engine.base.errors import TraceError


class Severity(StrEnum):
    NOTE = "note"
    """An oddity for which the file is not at fault."""
    DAMAGE = "damage"
    """The file is at fault: strict reading refuses it, and validation fails."""


class ProblemKind(msgspec.Struct, frozen=True):
    code: str
    severity: Severity
    text: str
    """What is wrong, and what was done about it."""

    @property
    def is_damage(self) -> bool:
        return self.severity is Severity.DAMAGE


def damage(code: str, text: str) -> ProblemKind:
    return ProblemKind(code, Severity.DAMAGE, text)


def oddity(code: str, text: str) -> ProblemKind:
    return ProblemKind(code, Severity.NOTE, text)


CUT_OFF = damage("cut-off", "The file is cut off; every whole entry before the cut was kept")
UNREAD_DEVICE_WORK = oddity(
    "unread-device-work",
    "A device's work is recorded in a form that et-tui cannot read, so it is in no device figure",
)


class Problem(msgspec.Struct):
    """One kind of problem in one file: how often it showed, and where first."""

    kind: ProblemKind
    count: int
    where: str

    def __str__(self) -> str:
        return with_count(self.kind.text, self.count, self.where)


def with_count(text: str, count: int, where: str) -> str:
    if count > 1:
        return f"{text} ({count:,} times, first {where})."
    return f"{text} (once, {where})."


class Problems:
    """Collects one `Problem` for each code."""

    def __init__(self) -> None:
        self._by_code: dict[str, Problem] = {}

    def __contains__(self, kind: ProblemKind) -> bool:
        return kind.code in self._by_code

    def add(self, kind: ProblemKind, where: str, count: int = 1) -> None:
        if count:
            self._by_code.setdefault(kind.code, Problem(kind, 0, where)).count += count

    def all(self) -> list[Problem]:
        return list(self._by_code.values())


class Unreadable(TraceError):
    """A file gave no trace. With `Severity.DAMAGE` it was meant as one, unlike a log beside it."""

    def __init__(self, kind: ProblemKind, fix: str = "") -> None:
        super().__init__(kind.text, fix)
        self.kind = kind
        self.args = kind, fix
