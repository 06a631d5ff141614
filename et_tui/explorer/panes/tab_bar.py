"""The row of tabs: the first of each group, and all of the group that has the keys."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from rich.style import Style

from et_tui.explorer.extend import Group, Tab
from et_tui.toolkit import theme
from et_tui.toolkit.widgets.lines import Line, Span, spread, width_of

_MORE = "More"


class _Label(NamedTuple):
    tab: Tab  # that a click opens
    title: str
    before: str = ""
    after: str = ""


class TabBar:
    """Underlines in each title the letter that, with Shift, opens it."""

    def __init__(self, is_listed: Callable[[Tab], bool]) -> None:
        self._is_listed = is_listed
        self._ends: list[tuple[int, Tab]] = []

    def draw(self, tabs: Sequence[Tab], active: Tab, beside: str, width: int) -> Line:
        """`tabs` come group by group. `active` has the keys, and `beside` is on screen too."""
        labels, padding = _fitted(list(self._labels(tabs, active)), active, width)
        line: list[str | Span] = []
        self._ends = []
        for tab, title, before, after in labels:
            line.append((before, theme.ACCENT))
            closing = theme.DIM if after == "+" else theme.ACCENT
            style = theme.PLAIN if tab.title == beside or tab.group is active.group else theme.DIM
            if tab is active:
                line += _underlined(f" {title} ", tab.key, theme.CURSOR)
                line.append((after.removeprefix(" "), closing))
            else:
                line += _underlined(f" {title}", "" if title == _MORE else tab.key, style)
                line.append((after + padding, closing))
            self._ends.append((width_of(line), tab))
        question = f"{active.group.value} " if active in tabs else ""
        fits = width_of(line) + len(question) + 2 <= width
        return spread(line, [(question, theme.DIM)] if fits else [], width)

    def at(self, x: int) -> Tab | None:
        return next((tab for end, tab in self._ends if x < end), None)

    def _labels(self, tabs: Sequence[Tab], active: Tab) -> Iterator[_Label]:
        for group, members in groupby(tabs, key=lambda tab: tab.group):
            is_open = group is active.group and active in tabs
            listed = list(islice(filter(self._is_listed, members), None if is_open else 2))
            if not listed:
                continue
            if len(listed) == 1:
                yield _Label(listed[0], _titled(listed[0]))
            elif is_open:
                yield _Label(listed[0], _titled(listed[0]), before=" [")
                yield from (_Label(tab, _titled(tab)) for tab in listed[1:-1])
                yield _Label(listed[-1], _titled(listed[-1]), after=" ]")
            else:
                yield _Label(
                    listed[0], _MORE if group is Group.MORE else _titled(listed[0]), after="+"
                )


def _fitted(labels: list[_Label], active: Tab, width: int) -> tuple[list[_Label], str]:
    """The longest titles that fit, and the second space after each if there is room for it."""

    def needed() -> int:
        return 1 + sum(1 + len(label.before + label.title + label.after) for label in labels)

    if needed() + len(labels) <= width:
        return labels, " "
    for most in (None, 4, 3, 2):
        for at in sorted(range(len(labels)), key=lambda at: (-len(labels[at].title), -at)):
            label = labels[at]
            if needed() > width and label.tab is not active and label.title != _MORE:
                labels[at] = label._replace(title=_shortened(label.tab, most))
    return labels, ""


def _titled(tab: Tab) -> str:
    """A title that lacks the tab's key is followed by it."""
    return tab.title if _place_of(tab.key, tab.title) >= 0 else f"{tab.title} ({tab.key})"


def _shortened(tab: Tab, most: int | None) -> str:
    """It keeps the letter that opens the tab."""
    short = tab.short if _place_of(tab.key, tab.short) >= 0 else _titled(tab)
    return short[: most and max(most, _place_of(tab.key, short) + 1)]


def _underlined(title: str, key: str, style: Style) -> list[Span]:
    if not key or (at := _place_of(key, title)) < 0:
        return [(title, style)]
    return [(title[:at], style), (title[at], style + theme.UNDERLINE), (title[at + 1 :], style)]


def _place_of(key: str, title: str) -> int:
    return title.find(key) if key in title else title.lower().find(key.lower())
