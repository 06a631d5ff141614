"""A tree whose cost is that of the rows on screen, however many children a node has."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

from et_tui.toolkit.columns import Column
from et_tui.toolkit.keys import key
from et_tui.toolkit.widgets.grid import Grid, GridRow
from et_tui.toolkit.widgets.lines import Line, notice
from et_tui.toolkit.widgets.rows import Rows

T = TypeVar("T")

_LONGEST_CHAIN = 200  # Only children that one key opens.


@dataclass(eq=False)
class _Branch(Generic[T]):
    """The children of one open row."""

    items: Sequence[T]
    depth: int
    parent: "tuple[_Branch[T], int] | None"
    opened: "dict[int, _Branch[T]]" = field(default_factory=dict)


class _RowRange(NamedTuple, Generic[T]):
    """Children of one branch that are on consecutive rows."""

    branch: _Branch[T]
    start: int
    stop: int


class Tree(Rows, Generic[T]):
    """Items of any type, with children asked for only when a row is opened.

    `children` may return a lazy sequence. `look` gives an item's values for the columns; the
    first flexible column holds the tree.
    """

    def __init__(
        self,
        *columns: Column,
        children: Callable[[T], Sequence[T]],
        is_leaf: Callable[[T], bool],
        look: Callable[[T], GridRow],
        on_move: Callable[[T], object] | None = None,
    ) -> None:
        super().__init__()
        self.grid = Grid(columns)
        self._children, self._is_leaf, self._look = children, is_leaf, look
        self._on_move = on_move
        self.show([])

    def show(self, roots: Sequence[T], *, if_empty: str = "Nothing to show.") -> None:
        """Start again from `roots`, all closed."""
        self._root = _Branch(roots, 0, None)
        self._runs = [_RowRange(self._root, 0, len(roots))]
        self._if_empty = if_empty
        self._peeked: tuple[_Branch[T], int] | None = None
        self.cursor = 0
        self._renumber()

    @property
    def count(self) -> int:
        return self._first_rows[-1]

    @property
    def item(self) -> T | None:
        """The item under the cursor."""
        if not self.count:
            return None
        branch, index = self._at(self.cursor)
        return branch.items[index]

    def items_shown(self, height: int) -> list[T]:
        """The items that a view of this height draws."""
        return [branch.items[index] for branch, index in map(self._at, self.visible(height))]

    def reveal(self, choose: Callable[[Sequence[T]], int | None], below: bool = False) -> None:
        """Walk down, opening rows, and leave the cursor on the last that `choose` picked.

        It is given the roots (with `below`, the children of the cursor's row), then the children
        of each item that it picks, until it answers None or picks a leaf. What it opens from the
        roots is closed by the next such call, unless the user has moved in the tree meanwhile.
        """
        if self._peeked and not below:
            self._close(*self._peeked)
        self._peeked = None
        place = self._at(self.cursor) if below and self.count else None
        run = 0
        while True:
            if place is None:
                branch = self._root
            elif self._is_leaf(place[0].items[place[1]]):
                break
            else:
                branch = place[0].opened.get(place[1]) or self._branch_under(*place)
            if not len(branch.items) or (index := choose(branch.items)) is None:
                break
            if place is not None and place[1] not in place[0].opened:
                run = self._insert(branch, run)
                self._peeked = self._peeked or (None if below else place)
            place = branch, index
        self._renumber()
        if place is not None:
            self.cursor = self._row_of(*place)

    def expand(self) -> None:
        """Open the cursor's row, and on through any chain of only children."""
        if not self.count:
            return
        (branch, index), run = self._at(self.cursor), 0
        for _ in range(_LONGEST_CHAIN):
            if index in branch.opened or self._is_leaf(branch.items[index]):
                break
            branch, index = self._branch_under(branch, index), 0
            run = self._insert(branch, run)
            if len(branch.items) != 1:
                break
        self._renumber()

    def collapse(self) -> None:
        """Close the cursor's row."""
        self._peeked = None
        self._close(*self._at(self.cursor))

    def _close(self, branch: _Branch[T], index: int) -> None:
        if branch.opened.pop(index, None) is not None:
            first = last = self._run_of(branch, index) + 1
            while last < len(self._runs) and self._runs[last].branch.depth > branch.depth:
                last += 1
            del self._runs[first:last]
            self._renumber()

    def draw(self, width: int, height: int) -> Sequence[Line]:
        if not self.count:
            return notice(self._if_empty, width)
        visible = self.visible(height)
        places = [self._at(row) for row in visible]
        cursor = self.cursor - visible.start
        indents = _indents([branch.depth for branch, _ in places], cursor, width // 5)
        rows = []
        for (branch, index), indent in zip(places, indents, strict=True):
            item = branch.items[index]
            arrow = "▾ " if index in branch.opened else "  " if self._is_leaf(item) else "▸ "
            rows.append(replace(self._look(item), prefix=" " * indent + arrow))
        return self.grid.draw(rows, width, cursor, self.focused)

    def moved(self) -> None:
        self._peeked = None
        if self._on_move and (item := self.item) is not None:
            self._on_move(item)

    @key("enter", "Open this row", hint="open", when=lambda self: self.count)
    def activate(self) -> None:
        self.step_in()

    @key("right l", "Open this row and step into it", when=lambda self: self.count)
    def step_in(self) -> None:
        self.expand()
        branch, index = self._at(self.cursor)
        if index in branch.opened and len(branch.opened[index].items):
            self.go(self.cursor + 1)

    @key("left h", "Close this row, or step out to its parent", when=lambda self: self.count)
    def step_out(self) -> None:
        branch, index = self._at(self.cursor)
        if index in branch.opened:
            self.collapse()
        elif branch.parent:
            self.go(self._row_of(*branch.parent))

    @property
    def depth(self) -> int:
        """How many rows enclose the cursor's."""
        return self._at(self.cursor)[0].depth if self.count else 0

    def leave(self) -> None:
        """Step out to the parent and close it: the way back from `step_in`."""
        if parent := self._at(self.cursor)[0].parent:
            self.go(self._row_of(*parent))
            self.collapse()

    def _branch_under(self, branch: _Branch[T], index: int) -> _Branch[T]:
        return _Branch(self._children(branch.items[index]), branch.depth + 1, (branch, index))

    def _insert(self, child: _Branch[T], search_from: int) -> int:
        """Put a branch's rows under its parent's. Returns the number of its run."""
        assert child.parent is not None
        branch, index = child.parent
        branch.opened[index] = child
        at = self._run_of(branch, index, search_from)
        _, start, stop = self._runs[at]
        pieces = [_RowRange(branch, start, index + 1), _RowRange(child, 0, len(child.items))]
        if index + 1 < stop:
            pieces.append(_RowRange(branch, index + 1, stop))
        self._runs[at : at + 1] = pieces
        return at + 1

    def _renumber(self) -> None:
        self._first_rows = [0, *accumulate(run.stop - run.start for run in self._runs)]

    def _at(self, row: int) -> tuple[_Branch[T], int]:
        at = bisect_right(self._first_rows, row) - 1
        return self._runs[at].branch, self._runs[at].start + row - self._first_rows[at]

    def _run_of(self, branch: _Branch[T], index: int, search_from: int = 0) -> int:
        runs = self._runs
        return next(
            at
            for at in range(search_from, len(runs))
            if runs[at].branch is branch and runs[at].start <= index < runs[at].stop
        )

    def _row_of(self, branch: _Branch[T], index: int) -> int:
        at = self._run_of(branch, index)
        return self._first_rows[at] + index - self._runs[at].start


def _indents(depths: Sequence[int], cursor: int, room: int) -> Iterable[int]:
    """Cells of indent for the rows on screen, so that a deep stack still leaves room for names."""
    if 3 * max(depths) <= room:
        return (2 * depth for depth in depths)
    base = max(min(depths), min(depths[cursor], max(depths) - room))
    return (max(0, min(room, depth - base)) for depth in depths)
