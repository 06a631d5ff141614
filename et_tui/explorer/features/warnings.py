"""The Warnings tab: what was repaired, dropped or guessed while the files were read."""

from et_tui.explorer.extend import Feature
from et_tui.explorer.pane import Pane
from et_tui.explorer.state import State
from et_tui.toolkit import theme
from et_tui.toolkit.widgets.lines import Line, wrap
from et_tui.toolkit.widgets.page import Page

feature = Feature()


@feature.tab("Warnings", key="W", order=150, short="Warn", when=lambda state: state.job.warnings)
class WarningsPane(Pane):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.body = self._page = Page(self._lines)

    def corner(self) -> str:
        return self._page.position()

    def copy_text(self) -> str:
        return "\n".join(self.state.job.warnings)

    def _lines(self, width: int) -> list[Line]:
        return [
            [("   " if at else " ! ", theme.WARNING), text]
            for warning in self.state.job.warnings
            for at, text in enumerate(wrap(warning, width - 4))
        ]
