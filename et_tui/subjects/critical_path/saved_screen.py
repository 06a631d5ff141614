"""A saved critical path on its own, for someone who does not have the trace."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from et_engine.analysis.critical_path import CriticalPath
from et_engine.analysis.critical_path.saved import restore
from et_engine.base.progress import Progress
from et_tui.subjects.critical_path import what_if
from et_tui.subjects.critical_path.listing import ListingView, PathListing, listing_of, view_after
from et_tui.toolkit import theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.shell import Shell
from et_tui.toolkit.widgets.lines import Line, rule
from et_tui.toolkit.widgets.view import View


def load(file: Path, progress: Progress) -> Callable[[Shell], View]:
    path = restore(file)
    return partial(SavedPathScreen, path, listing_of(path, "op"))


class SavedPathScreen(View):
    def __init__(self, path: CriticalPath, listing: PathListing, shell: Shell) -> None:
        self._path, self._shell, self._by = path, shell, "op"
        self.body = self._view = ListingView()
        self._show(listing)

    def draw(self, width: int, height: int) -> Sequence[Line]:
        origin = self._path.origin
        title: Line = [("Saved critical path", theme.TITLE), f" · {self._status}"]
        return [
            [" ", ("et-tui", theme.TITLE), f"  {origin.label}  ", (origin.title, theme.BOLD)],
            rule(title, width, [(at, theme.DIM)] if (at := self._view.table.position()) else []),
            *super().draw(width, height - 2),
        ]

    def click(self, x: int, y: int, double: bool) -> None:
        super().click(x, y - 2, double)

    @key("g", "Group by op, by event, or not at all", hint="group")
    def regroup(self) -> None:
        self._by = view_after(self._by)
        self._shell.compute(listing_of, self._path, self._by).then(self._show)

    @key("x", "What if this row took another time?", hint="what if")
    def ask_what_if(self) -> None:
        if row := self._view.table.row:
            keep = partial(setattr, self._view, "estimate")
            subject = what_if.of_row(row, len(self._path.ranks) > 1)
            answer = partial(what_if.answer, self._shell, lambda: self._path, keep)
            what_if.ask(self._shell, subject, answer)

    def _show(self, listing: PathListing) -> None:
        self._status = listing.status
        self._view.show(listing)
