"""The flame graph of what is live."""

from collections.abc import Sequence

from et_engine.analysis.snapshot.flame import MemoryBox, Weighted, boxes
from et_engine.base import units
from et_tui.subjects.memory.snapshot.text import frame_name
from et_tui.toolkit import theme
from et_tui.toolkit.keys import key
from et_tui.toolkit.widgets.lines import Line, Span, fit, notice, spread
from et_tui.toolkit.widgets.view import View


class LiveFlame(View):
    """Callers are above their callees. The cursor and the zoom stay on their stacks."""

    def __init__(self) -> None:
        self._stacks: Weighted = []
        self._zooms: list[tuple[str, ...]] = []
        self._stack: tuple[str, ...] = ()
        self._rows: list[list[MemoryBox]] = []
        self._laid_out: tuple[tuple[str, ...], int] | None = None
        self._top = 0

    def show(self, stacks: Weighted) -> None:
        self._stacks, self._laid_out = stacks, None

    def draw(self, width: int, height: int) -> Sequence[Line]:
        wanted = self._zooms[-1] if self._zooms else (), max(1, width - 2)
        if wanted != self._laid_out:
            self._rows, self._laid_out = boxes(self._stacks, *wanted), wanted
        if not self._rows:
            return notice("Nothing is live here now.", width)
        (depth, box), room = self._cursor(), max(1, height - 1)
        self._top = max(0, min(self._top, depth, len(self._rows) - room), depth + 1 - room)
        share = units.share(box.nbytes / sum(nbytes for _, nbytes in self._stacks))
        facts = f"  {units.size(box.nbytes)}, {share} · depth {depth + 1}/{len(self._rows)} "
        title = spread([" ", (box.stack[-1], theme.BOLD)], [facts], width)
        return [title, *(_row(row, box) for row in self._rows[self._top : self._top + room])]

    def copy_text(self) -> str | None:
        return ";".join(self._cursor()[1].stack) if self._rows else None

    def click(self, x: int, y: int, double: bool) -> None:
        for box in self._rows[self._top + y - 1] if 0 < y <= len(self._rows) - self._top else []:
            if box.left < x <= box.right:
                self._stack = box.stack
                if double:
                    self.zoom_in()

    @key("enter", "Zoom in on this stack", hint="zoom", when=lambda self: self._rows)
    def zoom_in(self) -> None:
        if self._zooms[-1:] != [stack := self._cursor()[1].stack]:
            self._zooms.append(stack)

    @key("escape", "Zoom out", hint="out", when=lambda self: self._zooms)
    def zoom_out(self) -> None:
        self._zooms.pop()

    @key("down j", "Move to the widest callee", when=lambda self: self._rows)
    def down(self) -> None:
        depth, box = self._cursor()
        below = (each for row in self._rows[depth + 1 : depth + 2] for each in row)
        self._stack = next((each for each in below if each.stack[:-1] == box.stack), box).stack

    @key("up k", "Move to the caller", when=lambda self: self._rows)
    def up(self) -> None:
        depth, box = self._cursor()
        self._stack = box.stack[:-1] if depth else box.stack

    @key("right l", "Move right", when=lambda self: self._rows)
    def right(self) -> None:
        self._sideways(1)

    @key("left h", "Move left", when=lambda self: self._rows)
    def left(self) -> None:
        self._sideways(-1)

    def _sideways(self, direction: int) -> None:
        depth, box = self._cursor()
        row = self._rows[depth]
        self._stack = row[max(0, min(row.index(box) + direction, len(row) - 1))].stack

    def _cursor(self) -> tuple[int, MemoryBox]:
        """The row and box of the cursor's stack, or of its nearest caller that is drawn."""
        found = 0, self._rows[0][0]
        for depth, row in enumerate(self._rows):
            for box in row:
                if box.stack == self._stack[: len(box.stack)]:
                    found = depth, box
        return found


def _row(row: list[MemoryBox], cursor: MemoryBox) -> Line:
    line: list[str | Span] = [" "]
    drawn = 0
    for box in row:
        edge, style = "▏", theme.MEMORY + theme.REVERSE
        if box is cursor:
            edge, style = "▸", theme.CURSOR + theme.BOLD
        size = box.right - box.left
        label = edge + frame_name(box.stack[-1]) if size >= 4 else edge
        line += [" " * (box.left - drawn), *((text, style) for text, _ in fit([label], size))]
        drawn = box.right
    return line
