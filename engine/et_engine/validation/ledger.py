"""The checks, and the tally of what each has looked at and found."""

from collections import Counter
from enum import Enum
from typing import NamedTuple

from et_engine.base.problems import with_count


class Check(Enum):
    """Each has a title, and a word for one of the things that it looks at."""

    SYNTAX = "syntax and times", "file"
    VERSION = "schema version", "file"
    PARENTS = "missing parents", "node"
    IDS = "duplicate ids", "node"
    CYCLES = "cycles", "node"
    OPS = "op schemas", "op"
    COLLECTIVES = "collective arguments", "call"
    TRITON = "Triton kernels", "call"
    KERNELS = "unlinked kernels", "device event"
    RANKS = "ranks agree", "collective"

    def __init__(self, title: str, unit: str) -> None:
        self.title, self.unit = title, unit


class CheckResult(NamedTuple):
    check: Check
    text: str
    fails: bool


class Ledger:
    """Findings of one kind are counted together, over all files, with the first as the example."""

    def __init__(self) -> None:
        self.seen: Counter[Check] = Counter()
        self._times: Counter[CheckResult] = Counter()
        self._first: dict[CheckResult, str] = {}
        self._stated: list[CheckResult] = []

    def count(
        self, check: Check, text: str, where: str, times: int = 1, *, fails: bool = True
    ) -> None:
        if times:
            found = CheckResult(check, text, fails)
            self._times[found] += times
            self._first.setdefault(found, where)

    def state(self, check: Check, sentence: str, *, fails: bool = True) -> None:
        self._stated.append(CheckResult(check, sentence, fails))

    def entries(self) -> list[CheckResult]:
        """In the order of the checks."""
        counted = [
            found._replace(text=with_count(found.text, times, self._first[found]))
            for found, times in self._times.items()
        ]
        return sorted(counted + self._stated, key=lambda entry: list(Check).index(entry.check))
