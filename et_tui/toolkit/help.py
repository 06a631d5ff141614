"""The keys that work now, taken from the commands themselves."""

from collections.abc import Callable, Sequence

from et_tui.toolkit import theme
from et_tui.toolkit.keys import Command, key
from et_tui.toolkit.widgets.lines import Line, rule, width_of
from et_tui.toolkit.widgets.page import Page
from et_tui.toolkit.widgets.view import View

_MOST_ACROSS = 3


class Help(View):
    """The commands of the screen beneath, the focused pane's first."""

    def __init__(self, commands: Sequence[Command], close: Callable[[], None]) -> None:
        self._commands = [command for command in commands if command.keys]
        self._close = close
        self.body = self._page = Page(self._lines)

    def draw(self, width: int, height: int) -> Sequence[Line]:
        lines = self._page.draw(width, height - 1)
        position = self._page.position()
        note: Line = [(f"{position}, ↓ for more", theme.DIM)] if position else []
        return [rule([("Keys", theme.TITLE)], width, note), *lines]

    @key("escape ? q", "Close the help", hint="back")
    def close(self) -> None:
        self._close()

    def _lines(self, width: int) -> list[Line]:
        lines: list[Line] = []
        for section in dict.fromkeys(command.section for command in self._commands):
            commands = [command for command in self._commands if command.section == section]
            lines += [[(f" {section}", theme.BOLD)], *_in_columns(commands, width)]
        return lines


def _in_columns(commands: Sequence[Command], width: int) -> list[Line]:
    """As few rows as hold the commands uncut, read down and then across."""
    for down in range(1, len(commands) + 1):
        columns = [_column(commands[at : at + down]) for at in range(0, len(commands), down)]
        if sum(width_of(column[0]) for column in columns) <= width and len(columns) <= _MOST_ACROSS:
            break
    return [[span for c in columns if row < len(c) for span in c[row]] for row in range(down)]


def _column(commands: Sequence[Command]) -> list[Line]:
    keys = [" ".join(command.shown_keys[:2]) for command in commands]
    left, right = max(map(len, keys)), max(len(command.title) for command in commands)
    return [
        ["   ", (shown.rjust(left), theme.TITLE), " ", command.title.ljust(right)]
        for shown, command in zip(keys, commands, strict=True)
    ]
