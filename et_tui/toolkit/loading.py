"""The first screen: progress, while a thread imports the engine and reads the files."""

import time
from collections.abc import Callable, Sequence

from et_engine.base import units
from et_engine.base.errors import Cancelled, TraceError
from et_engine.base.progress import Progress
from et_tui.toolkit import theme
from et_tui.toolkit.shell import Shell
from et_tui.toolkit.widgets import bars
from et_tui.toolkit.widgets.lines import Line, cut
from et_tui.toolkit.widgets.view import View

Load = Callable[[Progress], Callable[[Shell], View]]
"""Slow work that runs in a thread, and returns what makes a screen of its result."""

_INTERVAL = 0.1  # Seconds between two pictures of the progress.


class Loading(View):
    """Runs `load`, then gives way to the screen that it makes.

    If it fails as the app's only screen, the app closes with that error. Escape cancels it when
    there is a screen to go back to.
    """

    def __init__(self, shell: Shell, label: str, load: Load) -> None:
        self._shell, self._label, self._load = shell, label, load
        self._stage, self._done, self._total = "Starting", 0, 0
        self._stage_began = self._last_shown = time.monotonic()
        self._started = self._cancelled = False

    def draw(self, width: int, height: int) -> Sequence[Line]:
        if not self._started:  # Only now, so that its imports do not delay the first picture.
            self._started = True
            self._shell.at_exit.callback(self._cancel)
            self._shell.post(self._start)
        size = min(60, width - 4)
        margin = " " * ((width - size) // 2)
        fraction = self._done / self._total if self._total else 0.0
        filled = round(min(1.0, fraction) * size)
        bar = bars.stacked([(filled, "━", theme.ACCENT), (size - filled, "─", theme.DIM)], size)
        return [
            *[()] * (height // 2 - 2),
            [margin, ("et-tui  ", theme.TITLE), cut(self._label, size - 8)],
            [margin, *bar],
            [margin, (self._describe(fraction), theme.DIM)],
        ]

    def _describe(self, fraction: float) -> str:
        text = self._stage[:1].upper() + self._stage[1:]
        if not fraction:
            return f"{text}…"
        spent = time.monotonic() - self._stage_began
        left = f", about {max(1, round(spent / fraction - spent))} s left" if spent > 1 else ""
        return f"{text}: {units.share(fraction)}{left}"

    def _start(self) -> None:
        self._shell.spawn(lambda: self._load(self._progress)).then(self._loaded, self._failed)

    def _progress(self, stage: str, done: int, total: int) -> None:
        if self._cancelled or self not in self._shell.screens:
            raise Cancelled
        now = time.monotonic()
        if stage != self._stage:
            self._stage_began = now
        self._stage, self._done, self._total = stage, done, total
        if now - self._last_shown > _INTERVAL:
            self._last_shown = now
            self._shell.post(lambda: None)

    def _cancel(self) -> None:
        self._cancelled = True
        if self in self._shell.screens:
            self._shell.tasks.join(1.0)  # Time for it to remove a half-written index.

    def _loaded(self, build: Callable[[Shell], View]) -> None:
        screens = self._shell.screens
        if self in screens:
            try:
                screens[screens.index(self)] = build(self._shell)
            except TraceError as error:
                self._failed(error)

    def _failed(self, error: TraceError) -> None:
        screens = self._shell.screens
        if screens[0] is self:
            self._shell.failure = error
            self._shell.quit()
        elif self in screens:
            screens.remove(self)
            self._shell.complain(error)
