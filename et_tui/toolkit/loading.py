"""The first screen: progress, while a thread imports the engine and reads the files."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from et_engine.base import units
from et_engine.base.errors import Cancelled, TraceError
from et_engine.base.progress import Progress
from et_tui.toolkit import theme
from et_tui.toolkit.shell import Shell
from et_tui.toolkit.widgets import bars
from et_tui.toolkit.widgets.lines import Line, cut, spread, width_of
from et_tui.toolkit.widgets.view import View

_INTERVAL = 0.1  # Seconds between two pictures of the progress.
_SECONDS_TO_ESTIMATE = 0.25
_LONG_WAIT_SECONDS = 2
_SHORT_BAR = 10  # cells


@dataclass(frozen=True)
class LoadingProgress:
    """A `Progress`, through which slow work can also show a part of its result early."""

    report: Progress
    is_slow: Callable[[], bool]
    """Whether the stage under way is likely to keep the user waiting."""
    show: Callable[[View, Callable[[], object]], None]
    """From any thread: give the screen below the progress to a view, after updating it."""

    def __call__(self, stage: str, done: int, total: int) -> None:
        self.report(stage, done, total)


Load = Callable[[LoadingProgress], Callable[[Shell], View]]
"""Slow work that runs in a thread, and returns what makes a screen of its result."""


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
        if self.body:
            right = [(f"{self._describe()} ", theme.DIM), *self._bar(_SHORT_BAR), " "]
            label = cut(self._label, max(8, width - width_of(right) - 11))
            top = spread([(" et-tui", theme.TITLE), "  ", label], right, width)
            return [top, *self.body.draw(width, height - 1)]
        size = min(60, width - 4)
        margin = " " * ((width - size) // 2)
        return [
            *[()] * (height // 2 - 2),
            [margin, ("et-tui  ", theme.TITLE), cut(self._label, size - 8)],
            [margin, *self._bar(size)],
            [margin, (self._describe(), theme.DIM)],
        ]

    def click(self, x: int, y: int, double: bool) -> None:
        super().click(x, y - 1, double)

    @property
    def _fraction(self) -> float:
        done, total = self._done, self._total
        return done / total if total else 0.0

    def _bar(self, size: int) -> Line:
        filled = round(min(1.0, self._fraction) * size)
        return bars.stacked([(filled, "━", theme.ACCENT), (size - filled, "─", theme.DIM)], size)

    def _describe(self) -> str:
        text, fraction = self._stage[:1].upper() + self._stage[1:], self._fraction
        if not fraction:
            return f"{text}…"
        spent = time.monotonic() - self._stage_began
        left = f", about {max(1, round(spent / fraction - spent))} s left" if spent > 1 else ""
        return f"{text}: {units.share(fraction)}{left}"

    def _start(self) -> None:
        progress = LoadingProgress(self._progress, self._is_slow, self._show)
        self._shell.spawn(lambda: self._load(progress)).then(self._loaded, self._failed)

    def _is_slow(self) -> bool:
        spent, fraction = time.monotonic() - self._stage_began, self._fraction
        left = spent / fraction - spent if fraction else spent
        return spent > _SECONDS_TO_ESTIMATE and left > _LONG_WAIT_SECONDS

    def _show(self, view: View, update: Callable[[], object]) -> None:
        def show() -> None:
            update()
            self.body = view

        self._shell.post(show)

    def _progress(self, stage: str, done: int, total: int) -> None:
        if self._cancelled or self not in self._shell.screens:
            raise Cancelled
        now = time.monotonic()
        if is_new := stage != self._stage:
            self._stage_began = now
        self._stage, self._done, self._total = stage, done, total
        if is_new or now - self._last_shown > _INTERVAL:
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
