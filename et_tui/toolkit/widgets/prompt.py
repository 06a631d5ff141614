"""Questions asked at the foot of the screen: a line of text, or one of a list."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from et_tui.toolkit import theme
from et_tui.toolkit.widgets.lines import Line, cells, plain, rule, spread

_LISTED = 10  # Choices shown at once.


def typed_path(text: str) -> Path:
    """A file's name as it was typed into a prompt. As in a shell, an unknown `~user` stays."""
    return Path(os.path.expanduser(text.strip()))  # noqa: PTH111 - `Path`'s raises for that user.


class Prompt:
    """One line being typed, with the usual keys of a shell, and earlier answers on the arrows."""

    def __init__(
        self, label: str, done: Callable[[str], object], text: str = "", history: Sequence[str] = ()
    ) -> None:
        self.label, self.text, self._caret = label, text, len(text)
        self._done = done
        self._history = [*history, text]
        self._recalled = len(history)

    def accept(self) -> None:
        self._done(self.text)

    def insert(self, text: str) -> None:
        self._replace(self._caret, self._caret, text)

    def press(self, key: str) -> None:
        caret, end = self._caret, len(self.text)
        match key:
            case "left" | "ctrl+b":
                self._caret = max(0, caret - 1)
            case "right" | "ctrl+f":
                self._caret = min(end, caret + 1)
            case "home" | "ctrl+a":
                self._caret = 0
            case "end" | "ctrl+e":
                self._caret = end
            case "backspace":
                self._replace(max(0, caret - 1), caret)
            case "delete" | "ctrl+d":
                self._replace(caret, caret + 1)
            case "ctrl+u":
                self._replace(0, caret)
            case "ctrl+k":
                self._replace(caret, end)
            case "ctrl+w":
                self._replace(len(re.sub(r"\S*\s*$", "", self.text[:caret])), caret)
            case "up" | "ctrl+p":
                self._step(-1)
            case "down" | "ctrl+n":
                self._step(1)
            case "space":
                self.insert(" ")
            case _ if len(key) == 1:
                self.insert(key)

    def draw(self, width: int) -> list[Line]:
        label = f" {self.label} "
        before, rest = self.text[: self._caret], self.text[self._caret :] or " "
        room = max(1, width - cells(label) - 4)
        before = before[-room:]
        while cells(before) > room:
            before = before[1:]
        return [[(label, theme.TITLE), before, (rest[0], theme.REVERSE), rest[1:]]]

    def _replace(self, start: int, stop: int, text: str = "") -> None:
        self.text = self.text[:start] + text + self.text[stop:]
        self._caret = start + len(text)

    def _step(self, by: int) -> None:
        self._history[self._recalled] = self.text
        self._recalled = max(0, min(self._recalled + by, len(self._history) - 1))
        self._replace(0, len(self.text), self._history[self._recalled])


class Choice(NamedTuple):
    """One entry of a picker."""

    title: str
    run: Callable[[], object]
    note: str = ""  # shown at the right


class Picker(Prompt):
    """A list that typing narrows."""

    def __init__(self, title: str, choices: Sequence[Choice], cursor: int = 0) -> None:
        super().__init__(">", lambda _: None)
        self._title, self._choices = title, choices
        self._matches, self._cursor = list(choices), cursor

    def accept(self) -> None:
        if self._matches:
            self._matches[self._cursor].run()

    def draw(self, width: int) -> list[Line]:
        height = min(_LISTED, max(1, len(self._choices)))
        top = max(0, min(self._cursor - height // 2, len(self._matches) - height))
        rows: list[Line] = []
        for index, choice in enumerate(self._matches[top : top + height], top):
            row = spread([" ", choice.title], [" ", (choice.note, theme.ACCENT), " "], width)
            rows.append([(plain(row), theme.CURSOR)] if index == self._cursor else row)
        rows = rows or [[(" Nothing matches.", theme.DIM)]]
        count = f"{len(self._matches)} of {len(self._choices)}"
        head = rule([(self._title, theme.TITLE)], width, [(count, theme.DIM)])
        return [head, *rows, *[()] * (height - len(rows)), *super().draw(width)]

    def _replace(self, start: int, stop: int, text: str = "") -> None:
        super()._replace(start, stop, text)
        query = self.text.lower()
        found = [c for c in self._choices if all(w in c.title.lower() for w in query.split())]
        self._matches = sorted(found, key=lambda c: not c.title.lower().startswith(query))
        self._cursor = 0

    def _step(self, by: int) -> None:
        self._cursor = (self._cursor + by) % max(1, len(self._matches))
