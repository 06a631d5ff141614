"""Text that scrolls."""

from collections.abc import Callable, Sequence

from et_tui.toolkit.keys import key
from et_tui.toolkit.widgets.lines import Line
from et_tui.toolkit.widgets.view import View


class Page(View):
    """Shows the lines that `content` gives for a width, scrolling if they are too many."""

    def __init__(self, content: Callable[[int], Sequence[Line]]) -> None:
        self.top = 0
        self._content = content
        self._height = self._length = 0

    def draw(self, width: int, height: int) -> Sequence[Line]:
        lines = self._content(width)
        self._height, self._length = height, len(lines)
        self.top = max(0, min(self.top, len(lines) - height))
        return lines[self.top : self.top + height]

    def position(self) -> str:
        """Which lines were last drawn, if not all."""
        if self._length <= self._height:
            return ""
        return f"{self.top + 1}-{self.top + self._height} of {self._length}"

    def wheel(self, x: int, y: int, rows: int) -> None:
        self.top += rows

    @key("down j", "Scroll down")
    def down(self) -> None:
        self.top += 1

    @key("up k", "Scroll up")
    def up(self) -> None:
        self.top -= 1

    @key("pagedown ctrl+d", "Scroll a page down")
    def page_down(self) -> None:
        self.top += self._height

    @key("pageup ctrl+u", "Scroll a page up")
    def page_up(self) -> None:
        self.top -= self._height

    @key("home", "Scroll to the top")
    def first(self) -> None:
        self.top = 0

    @key("end", "Scroll to the bottom")
    def last(self) -> None:
        self.top = self._length
