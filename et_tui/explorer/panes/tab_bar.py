"""The row of tabs, shortened until all of them fit."""

from collections.abc import Sequence

from et_tui.explorer.extend import Tab
from et_tui.toolkit import theme
from et_tui.toolkit.widgets.lines import Line, Span


class TabBar:
    """Underlines in each title the letter that, with Shift, opens it."""

    def __init__(self) -> None:
        self._ends: list[tuple[int, Tab]] = []

    def draw(self, tabs: Sequence[Tab], active: str, beside: str, width: int) -> Line:
        """`active` has the keys, and `beside` is on screen too."""
        titles, gap = _titles(tabs, active, width)
        line: list[str | Span] = []
        self._ends, end = [], 0
        for tab, title in zip(tabs, titles, strict=True):
            style = theme.PLAIN if tab.title == beside else theme.DIM
            if tab.title == active:
                style, title = theme.CURSOR, f" {title} "
            elif gap:
                title = f" {title} "
            elif not line or self._ends[-1][1].title != active:
                title = f" {title}"
            at = _place_of(tab.key, title)
            if at < 0:
                line.append((title, style))
            else:
                line += [(title[:at], style), (title[at], style + theme.UNDERLINE)]
                line.append((title[at + 1 :], style))
            end += len(title)
            self._ends.append((end, tab))
        return line

    def at(self, x: int) -> Tab | None:
        return next((tab for end, tab in self._ends if x < end), None)


def _titles(tabs: Sequence[Tab], active: str, width: int) -> tuple[list[str], bool]:
    """The longest titles that fit, and whether there is room for a second space between them."""
    titles = [tab.title for tab in tabs]
    if sum(len(title) + 2 for title in titles) <= width:
        return titles, True
    for most in (None, 4, 3, 2):
        for at, tab in sorted(enumerate(tabs), key=lambda t: (-len(titles[t[0]]), -t[0])):
            if sum(len(title) + 1 for title in titles) < width:
                return titles, False
            if tab.title != active:
                titles[at] = _shortened(tab, most)
    return titles, False


def _shortened(tab: Tab, most: int | None) -> str:
    """It keeps the letter that opens the tab."""
    short = tab.short if _place_of(tab.key, tab.short) >= 0 else tab.title
    return short[: most and max(most, _place_of(tab.key, short) + 1)]


def _place_of(key: str, title: str) -> int:
    return title.find(key) if key in title else title.lower().find(key.lower())
