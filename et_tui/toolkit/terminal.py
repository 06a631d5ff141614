"""The Textual app: it reads keys and the mouse for the shell, and puts its frames on screen."""

import asyncio
import os
import subprocess
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.segment import Segment
from textual import events
from textual.app import App, ComposeResult
from textual.geometry import Region
from textual.strip import Strip
from textual.timer import Timer
from textual.widget import Widget

from et_engine.base.errors import exhaustion
from et_tui.toolkit import repaint
from et_tui.toolkit.shell import Shell
from et_tui.toolkit.widgets.glyphs import to_ascii
from et_tui.toolkit.widgets.view import View

_WHERE_IS_THE_CURSOR = "\x1b[6n"
_IN_FLIGHT = 2000  # Bytes sent and not yet shown, past which frames are skipped.
_PATIENCE = 2.0  # Seconds to wait for a terminal to say that it has shown a frame.
_RELAYED_RATE = 16_000  # Bytes a second through tmux or screen, once the burst is spent.
_RELAYED_BURST = 8000  # bytes
_HEAD_START = 0.001  # Seconds for a frame to go out, before its work competes with the writer.
_SETTLING = 0.1  # Seconds without a resize, after which all is drawn again.
_WHEEL = 3  # rows


class _Surface(Widget):
    """Gives Textual the whole frame, whenever it must paint everything."""

    def __init__(self, frame: Callable[[int, int], repaint.Frame]) -> None:
        super().__init__()
        self._frame = frame

    def render_lines(self, crop: Region) -> list[Strip]:
        lines = self._frame(*self.size)[crop.y : crop.bottom]
        strips = (Strip([Segment(*span) for span in line]) for line in lines)
        return [strip.crop(crop.x, crop.right) for strip in strips]


class Terminal(App[None], inherit_bindings=False):
    """Sends only the cells that changed, and no faster than the link carries them.

    Textual repaints whole lines, on a timer, so changes go straight to its driver instead. After
    each frame the terminal is asked where its cursor is. The answer shows that the frame has
    arrived, so on a slow link a held key skips frames and stops when it is let go. tmux and screen
    answer for the terminal, at once, so under them a held key is kept to a modest rate instead.
    """

    ALLOW_SELECT = False
    ENABLE_COMMAND_PALETTE = False
    TITLE = "et-tui"

    def __init__(self, first: Callable[[Shell], View], ascii_only: bool) -> None:
        super().__init__(ansi_color=True)
        self.shell = Shell(self)
        self.shell.push(first(self.shell))
        self._ascii_only = ascii_only
        self._shown: repaint.Frame = []
        self._shown_size = (0, 0)
        self._paint_due = self._held_back = self._paused = self._answers = False
        self._unanswered: deque[int] = deque()
        self._waiting_since = 0.0
        self._settling: Timer | None = None
        self._relayed = "TMUX" in os.environ or "STY" in os.environ
        self._carried_at = 0.0  # When all that was sent will have gone, at the relayed rate.

    def compose(self) -> ComposeResult:
        self._events = asyncio.get_running_loop()
        self._surface = _Surface(self._whole_frame)
        yield self._surface

    def on_mount(self) -> None:
        self.app_resume_signal.subscribe(self, lambda _: self._surface.refresh())

    def _handle_exception(self, error: Exception) -> None:
        """Textual's own prints a traceback, which running out of memory does not deserve."""
        if exhausted := exhaustion(error):
            self.shell.failure = exhausted
            self.exit()
        else:
            super()._handle_exception(error)

    def post(self, action: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # A task may end after the app has.
            self._events.call_soon_threadsafe(self.call_later, self._act, action)

    def copy_to_clipboard(self, text: str) -> None:
        super().copy_to_clipboard(text)
        if "TMUX" in os.environ:  # By default it passes on only the copies that it makes itself.
            with suppress(OSError, subprocess.TimeoutExpired):
                command = ["tmux", "load-buffer", "-w", "-"]
                subprocess.run(command, input=text.encode(), capture_output=True, timeout=2)

    def leave(self) -> None:
        self._paused = True
        self.call_later(self._after_answers, self.exit)

    @contextmanager
    def lend(self) -> Iterator[None]:
        self._unanswered.clear()
        with self.suspend():
            yield

    async def on_event(self, event: events.Event) -> None:
        # Here rather than in handlers, so that keys typed ahead act strictly in order.
        shell = self.shell
        match event:
            case events.CursorPosition():
                self._answered()
            case events.Key(key="ctrl+z"):
                self._after_answers(self.action_suspend_process)
            case events.Key(key="ctrl+l"):
                self._surface.refresh()
            case events.Resize():
                await super().on_event(event)
                self._repaint_when_settled()
            case events.Key():
                typed = event.character if event.is_printable and event.key != "space" else None
                self._act(lambda: shell.press(typed or event.key))
            case events.Paste():
                self._act(lambda: shell.paste(event.text))
            case events.MouseScrollDown() | events.MouseScrollUp():
                rows = _WHEEL if isinstance(event, events.MouseScrollDown) else -_WHEEL
                self._act(lambda: shell.wheel(event.x, event.y, rows))
            case events.MouseMove():
                pass
            case _:
                await super().on_event(event)

    def on_click(self, event: events.Click) -> None:
        self._act(lambda: self.shell.click(event.screen_x, event.screen_y, event.chain > 1))

    def _repaint_when_settled(self) -> None:
        """A resize can wipe the screen, yet Textual draws nothing if it ends at the old size."""
        if self._settling:
            self._settling.stop()
        if self._shown:
            self._settling = self.set_timer(_SETTLING, self._surface.refresh)

    def _act(self, action: Callable[[], object]) -> None:
        if not self._paused:
            self.shell.attempt(action)
        if not self._paint_due:  # Behind any keys that are waiting: they share one frame.
            self._paint_due = True
            early = self._carried_at - _RELAYED_BURST / _RELAYED_RATE - time.monotonic()
            if self._relayed and early > 0:
                self.set_timer(early, self._paint)
            else:
                self.call_later(self._paint)

    def _draw(self, width: int, height: int) -> repaint.Frame:
        frame = self.shell.draw(width, height)
        self.call_later(self._events.call_later, _HEAD_START, self.shell.tasks.end_frame)
        if self._ascii_only:
            frame = [[(to_ascii(text), style) for text, style in line] for line in frame]
        if self.no_color:
            frame = [[(text, style.without_color) for text, style in line] for line in frame]
        return frame

    def _whole_frame(self, width: int, height: int) -> repaint.Frame:
        if (width, height) != self._shown_size:
            self._shown, self._shown_size = self._draw(width, height), (width, height)
        return self._shown

    def _paint(self) -> None:
        self._held_back = self._answers and sum(self._unanswered) > _IN_FLIGHT
        if self._held_back:
            return  # Still due: the next answer paints.
        self._paint_due = False
        if self._paused or not self._shown or self._driver is None:
            return
        before, self._shown = self._shown, self._draw(*self._shown_size)
        if self.is_headless:
            self._surface.refresh()
        elif output := repaint.changes(before, self._shown):
            self._unanswered.append(len(output.encode()))
            self._carried_at = max(self._carried_at, time.monotonic())
            self._carried_at += self._unanswered[-1] / _RELAYED_RATE
            self._driver.write(output + _WHERE_IS_THE_CURSOR)
            if self._answers and sum(self._unanswered) > _IN_FLIGHT:
                self._waiting_since = time.monotonic()
                self.set_timer(_PATIENCE, self._stop_waiting)

    def _answered(self) -> None:
        self._answers = True
        if self._unanswered:
            self._unanswered.popleft()
        if self._held_back:
            self._paint()

    def _stop_waiting(self) -> None:
        """An answer was lost, say while tmux was detached. Never freeze for it."""
        if time.monotonic() - self._waiting_since >= _PATIENCE * 0.9:
            self._unanswered.clear()
            if self._held_back:
                self._paint()

    def _after_answers(self, action: Callable[[], object], tries: int = 50) -> None:
        """An answer that came after the app had gone would be typed at the user's shell."""
        if self._answers and self._unanswered and tries:
            self.set_timer(0.02, lambda: self._after_answers(action, tries - 1))
        else:
            self._unanswered.clear()
            action()
