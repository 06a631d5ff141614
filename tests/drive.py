"""Drive the app by keys, with no terminal: `app = App.open(path)`, `app.press("H", "enter")`."""

import queue
import time
from contextlib import nullcontext

from et_engine.model.scope import Scope
from et_tui.app import load_traces
from et_tui.toolkit import theme
from et_tui.toolkit.loading import Loading
from et_tui.toolkit.shell import Shell
from et_tui.toolkit.widgets.lines import plain


class App:
    """The real shell and screens on a pretend terminal. Each key waits for the work it starts."""

    def __init__(self, load, size=(100, 30)):
        self.size = size
        self.clipboard = None
        self.closed = False
        self._posted = queue.Queue()
        self.shell = Shell(self)
        self.shell.push(Loading(self.shell, "test", load))
        self.settle()
        if self.shell.failure:
            raise self.shell.failure

    @classmethod
    def open(cls, *paths, size=(100, 30), strict=False, **scope):
        """Open traces as `et-tui PATHS` does. Other keywords are those of `Scope`."""
        return cls(lambda progress: load_traces(paths, Scope(**scope), strict, progress), size)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.shell.at_exit.close()

    @property
    def state(self):
        return next(s.state for s in reversed(self.shell.screens) if hasattr(s, "state"))

    @property
    def selected(self):
        """The name of the selected node."""
        return self.state.trace.name(self.state.selection)

    @property
    def lines(self):
        return [plain(line).rstrip() for line in self.frame]

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def cursor_row(self):
        """The words of the highlighted row of the pane that has the keys, single-spaced."""
        rows = ("".join(t for t, style in line if style is theme.CURSOR) for line in self.frame)
        return " ".join(max(rows, key=len).split())

    def line_with(self, text):
        """The first line of the screen that holds `text`."""
        found = [line for line in self.lines if text in line]
        assert found, f"{text!r} is not on the screen:\n{self.text}"
        return found[0]

    def press(self, *keys, wait=True):
        """Press characters, or names such as "enter". With `wait=False`, leave work running."""
        for key in keys:
            self.shell.press(key)
            self.settle() if wait else self._draw()
        return self

    def type(self, text):
        """Type into a prompt, then press Enter."""
        self.shell.paste(text)
        return self.press("enter")

    def click(self, text, double=False):
        """Click on the first place where `text` shows."""
        line = self.line_with(text)
        self.shell.click(line.index(text), self.lines.index(line), double)
        return self.settle()

    def settle(self):
        """Run until no task is left."""
        return self._run_until(lambda: not self.shell.tasks.busy and self._posted.empty(), 60)

    def wait_for(self, text, timeout=60):
        """Run until `text` shows."""
        return self._run_until(lambda: text in self.text, timeout)

    def _run_until(self, finished, timeout):
        deadline = time.monotonic() + timeout
        self._draw()
        while not finished():
            try:
                self.shell.attempt(self._posted.get(timeout=max(0, deadline - time.monotonic())))
            except queue.Empty:
                raise AssertionError(f"Still waiting, on this screen:\n{self.text}") from None
            self._draw()
        return self

    def _draw(self):
        if self.shell.tasks.faults:
            raise self.shell.tasks.faults[0]
        self.frame = self.shell.draw(*self.size)
        self.shell.tasks.end_frame()

    # What the shell asks of a terminal.

    def post(self, action):
        self._posted.put(action)

    def copy_to_clipboard(self, text):
        self.clipboard = text

    def lend(self):
        return nullcontext()

    def leave(self):
        self.closed = True
