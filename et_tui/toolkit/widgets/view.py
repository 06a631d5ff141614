"""What everything on the screen is."""

from collections.abc import Sequence

from et_tui.toolkit.keys import Command, commands_of
from et_tui.toolkit.widgets.lines import Line


class View:
    """Draws itself into a rectangle and offers commands.

    Every visible view is drawn afresh after each key and each finished task, and only the cells
    that changed are sent. So a view never asks to be repainted, and `draw` must be quick.
    """

    focused = True
    """Whether the keys come here. Whoever draws a view sets this first."""

    body: "View | None" = None
    """A view inside this one. By default it is drawn in its place and gets the keys it leaves."""

    def update(self, width: int) -> None:
        """Called on a screen before each frame, to change whatever `draw` will then only read."""

    def draw(self, width: int, height: int) -> Sequence[Line]:
        """The lines to show. Too many or too long are cut; too few or too short are padded."""
        if self.body is None:
            return []
        self.body.focused = self.focused
        return self.body.draw(width, height)

    def commands(self) -> list[Command]:
        """What can be done now. Of two with one key, the earlier wins."""
        return commands_of(self) + (self.body.commands() if self.body else [])

    def click(self, x: int, y: int, double: bool) -> None:
        """The mouse was clicked at this cell of the view."""
        if self.body:
            self.body.click(x, y, double)

    def wheel(self, x: int, y: int, rows: int) -> None:
        """The wheel turned over this cell; down is positive."""
        if self.body:
            self.body.wheel(x, y, rows)

    def copy_text(self) -> str | None:
        """What the copy key takes from here, if not the selected node's name."""
        return self.body.copy_text() if self.body else None
