"""A cursor in a list of any length, of which only the visible rows are ever looked at."""

from et_tui.toolkit.keys import key
from et_tui.toolkit.widgets.view import View


class Rows(View):
    """The base of tables and trees: a subclass gives `count`, and draws the rows of `visible`."""

    heading = 1
    """Lines drawn above the first row."""

    def __init__(self) -> None:
        self.cursor = 0
        self._top = 0
        self._page = 10

    @property
    def count(self) -> int:
        raise NotImplementedError

    def moved(self) -> None:
        """The user moved the cursor."""

    def activate(self) -> None:
        """The user chose the row under the cursor."""

    def visible(self, height: int) -> range:
        """The rows that a view of this height shows, scrolled to hold the cursor."""
        page = self._page = max(1, height - self.heading)
        self.cursor = max(0, min(self.cursor, self.count - 1))
        if not self._top - 1 <= self.cursor <= self._top + page:
            self._top = self.cursor - page // 2  # After a jump, show both sides of it.
        margin = min(2, (page - 1) // 2)
        self._top = min(max(self._top, self.cursor + margin + 1 - page), self.cursor - margin)
        self._top = max(0, min(self._top, self.count - page))
        return range(self._top, min(self.count, self._top + page))

    def position(self) -> str:
        """Where the cursor is, if there is more than a page."""
        return f"{self.cursor + 1:,}/{self.count:,}" if self.count > self._page else ""

    def scroll_to(self, row: int) -> None:
        """Make `row` the first in sight, as far as that keeps the cursor in sight too."""
        self._top = max(0, row)

    def go(self, row: int) -> None:
        """Move the cursor as the user would."""
        if self.count:
            self.cursor = max(0, min(row, self.count - 1))
            self.moved()

    def click(self, x: int, y: int, double: bool) -> None:
        if self.heading <= y < self.heading + min(self._page, self.count - self._top):
            self.go(self._top + y - self.heading)
            if double:
                self.activate()

    def wheel(self, x: int, y: int, rows: int) -> None:
        self._scroll(rows)

    @key("down j", "Move down")
    def down(self) -> None:
        self.go(self.cursor + 1)

    @key("up k", "Move up")
    def up(self) -> None:
        self.go(self.cursor - 1)

    @key("pagedown ctrl+d", "Move a page down")
    def page_down(self) -> None:
        self._scroll(self._page)

    @key("pageup ctrl+u", "Move a page up")
    def page_up(self) -> None:
        self._scroll(-self._page)

    @key("home", "Move to the first row")
    def first(self) -> None:
        self.go(0)

    @key("end", "Move to the last row")
    def last(self) -> None:
        self.go(self.count - 1)

    def _scroll(self, rows: int) -> None:
        self._top += rows
        self.go(self.cursor + rows)
