"""What every screen stands on: a stack of screens, the footer, prompts and background work."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Protocol

from rich.style import Style

from et_engine.base.errors import TraceError
from et_tui.toolkit import theme
from et_tui.toolkit.help import Help
from et_tui.toolkit.keys import Command, commands_of, key
from et_tui.toolkit.tasks import Tasks
from et_tui.toolkit.widgets.lines import Line, Span, block, spread, width_of, wrap
from et_tui.toolkit.widgets.prompt import Choice, Picker, Prompt
from et_tui.toolkit.widgets.view import View

_LONGEST_MESSAGE = 4  # lines


class Host(Protocol):
    """The terminal, as far as a screen needs it."""

    def post(self, action: Callable[[], object]) -> None:
        """From any thread: run `action` on the screen's thread, then draw."""

    def copy_to_clipboard(self, text: str) -> None: ...

    def lend(self) -> AbstractContextManager[None]:
        """Hand the terminal to another program, such as an editor, for the length of the block."""

    def leave(self) -> None:
        """Close the app."""


class Shell:
    """Turns keys into commands and screens into lines."""

    def __init__(self, host: Host) -> None:
        self.screens: list[View] = []
        self.failure: TraceError | None = None
        """Why the app had to close, if it did."""
        self.height = 24
        """Of the terminal, in lines."""
        self.at_exit = ExitStack()
        """Clean-up for when the app closes, as in `shell.at_exit.callback(worker.stop)`."""
        self.tasks = Tasks(host.post, self.complain)
        self.compute, self.spawn = self.tasks.compute, self.tasks.spawn
        self.post, self.suspend = host.post, host.lend
        self._host = host
        self._message: tuple[str, Style] | None = None
        self._prompt: Prompt | None = None
        self._histories: dict[str, list[str]] = defaultdict(list)

    @property
    def is_asking(self) -> bool:
        """Whether a prompt or a list of choices is open."""
        return self._prompt is not None

    def push(self, screen: View) -> None:
        """Fill the terminal with `screen` until Escape."""
        self.screens.append(screen)

    def say(self, message: str, style: Style = theme.PLAIN) -> None:
        """Show `message` in the footer until the next key."""
        self._message = message, style

    def complain(self, error: TraceError | str) -> None:
        """Say why something could not be done."""
        self.say(str(error), theme.WARNING)

    def ask(
        self,
        label: str,
        done: Callable[[str], object],
        *,
        text: str = "",
        history: list[str] | None = None,
    ) -> None:
        """Prompt for a line of text. Answers join `history`; by default each label has its own."""
        earlier = self._histories[label] if history is None else history

        def accept(answer: str) -> None:
            if answer.strip() and earlier[-1:] != [answer]:
                earlier.append(answer)
            done(answer)

        self._prompt = Prompt(label, accept, text, earlier)

    def choose(self, title: str, choices: Sequence[Choice], cursor: int = 0) -> None:
        """Offer a list that typing narrows."""
        self._prompt = Picker(title, choices, cursor)

    def copy(self, text: str) -> None:
        """Put `text` on the clipboard of the user's own machine, through the terminal."""
        self._host.copy_to_clipboard(text)
        lines = text.splitlines()
        self.say(f"Copied {len(lines)} lines." if len(lines) > 1 else f"Copied: {text[:200]}")

    def commands(self) -> list[Command]:
        """All that can be done now. A key stays only with the first command that claims it."""
        taken: set[str] = set()
        found = []
        for command in self.screens[-1].commands() + commands_of(self):
            free = tuple(key for key in command.keys if key not in taken)
            taken.update(free)
            if free == command.keys:
                found.append(command)
            elif free:
                found.append(command._replace(keys=free))
        return found

    def press(self, key: str) -> None:
        """Act on a key: a character, or a name such as "enter"."""
        self._message = None
        if (prompt := self._prompt) is None:
            if command := next((c for c in self.commands() if key in c.keys), None):
                self.attempt(command.run)
        elif key in ("enter", "escape", "ctrl+c"):
            self._prompt = None
            if key == "enter":
                self.attempt(prompt.accept)
        else:
            prompt.press(key)

    def paste(self, text: str) -> None:
        if self._prompt:
            self._prompt.insert(" ".join(text.splitlines()))

    def click(self, x: int, y: int, double: bool) -> None:
        self._message = self._prompt = None
        self.attempt(lambda: self.screens[-1].click(x, y, double))

    def wheel(self, x: int, y: int, rows: int) -> None:
        self.attempt(lambda: self.screens[-1].wheel(x, y, rows))

    def attempt(self, action: Callable[[], object]) -> None:
        """Run `action`. If it refuses with a `TraceError`, say why and carry on."""
        try:
            action()
        except TraceError as error:
            self.complain(error)

    def draw(self, width: int, height: int) -> list[list[Span]]:
        """The whole terminal. Call `tasks.end_frame` once it is shown.

        A tall footer covers the screen's last lines, so that nothing shifts.
        """
        self.height = height
        self.screens[-1].update(width)
        lines = block(self.screens[-1].draw(width, height - 1), width, height - 1)
        footer = self._footer(width)[-height:]
        return lines[: height - len(footer)] + block(footer, width, len(footer))

    @key("escape", "Close this screen", hint="back", when=lambda self: len(self.screens) > 1)
    def pop(self) -> None:
        self.screens.pop()

    @key(":", "Find a command by name", hint="commands")
    def palette(self) -> None:
        moves = {"up", "down", "left", "right", "pageup", "pagedown", "home", "end", ":"}
        commands = [command for command in self.commands() if moves.isdisjoint(command.keys)]
        self.choose("Commands", [Choice(c.title, c.run, " ".join(c.shown_keys)) for c in commands])

    @key("?", "Show the keys", hint="help")
    def help(self) -> None:
        self.push(Help(self.commands(), self.pop))

    @key("q ctrl+c", "Quit", hint="quit")
    def quit(self) -> None:
        self._host.leave()

    def _footer(self, width: int) -> list[Line]:
        if self._prompt:
            return self._prompt.draw(width)
        if self._message:
            text, style = self._message
            return [[(" " + line, style)] for line in wrap(text, width - 2)[:_LONGEST_MESSAGE]]
        left: list[str | Span] = []
        right: list[str | Span] = []
        hinted = [command for command in self.commands() if command.hint and command.keys]
        for command in sorted(hinted, key=lambda c: c.keys[0] not in (":", "?", "q")):
            hint: Line = [" ", (command.shown_keys[0], theme.TITLE), f" {command.hint} "]
            if command.keys[0] in (":", "?", "q"):
                right += hint
            elif width_of([*left, *hint, *right]) <= width:
                left += hint
        return [spread(left, right, width)]
