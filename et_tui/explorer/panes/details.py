"""All that is known of the selection: a strip under the panes, or a page in their place."""

from collections.abc import Sequence

from et_engine.analysis.compiles.generated import shown_name
from et_engine.base import units
from et_engine.base.text import short_name
from et_tui.explorer.extend import Field, features
from et_tui.explorer.pane import Pane
from et_tui.explorer.state import State
from et_tui.toolkit import theme
from et_tui.toolkit.widgets.lines import Line, Span, cells, cut, fit, notice, rule, width_of, wrap
from et_tui.toolkit.widgets.page import Page

_WIDEST_LABEL = 22
_LAST_ESSENTIAL = 21  # The order of the inputs, which follow the time, the source and the op.
_LEAST_CUT = 32  # Cells in which the start of a field is still worth showing.


class DetailsPane(Pane):
    """Lays out the fields that features give for the selected node."""

    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.body = self._page = Page(self._in_full)
        self._followed: tuple[int, int | None] | None = None
        self._tallest: tuple[object, int] = (None, 0)

    def corner(self) -> str:
        return self._page.position()

    def follow(self) -> None:
        if (selected := (self.state.rank, self.state.selection)) != self._followed:
            self._followed, self._page.top = selected, 0

    def draw_strip(self, width: int, most: int, spare: int = 0) -> Sequence[Line]:
        """As many lines as the selection needs, up to `most`, or `spare` more to say what it is.

        It shrinks only with a change of tab or scope, or the panes would jump as the cursor moves.
        """
        lines = self._strip(width, most, spare)
        setting = (self.state.tab, self.state.rank, self.state.scope, width, most)
        earlier = self._tallest[1] if self._tallest[0] == setting else 0
        self._tallest = setting, max(earlier, len(lines))
        return [*lines, *[()] * (earlier - len(lines))]

    def _strip(self, width: int, height: int, spare: int) -> list[Line]:
        """The name in a rule, then as many fields as fit, short ones sharing a line."""
        node, trace = self.state.selection, self.state.trace
        if node is None:
            return [rule([], width)]
        lines: list[list[str | Span]] = []
        for field in self._fields(brief=True):
            value = field.value.partition("\n")[0]
            chip: Line = [" ", (field.label, theme.DIM), " ", (value, field.style or theme.PLAIN)]
            room = next((ln for ln in lines[-2:] if width_of([*ln, " ", *chip]) <= width), None)
            if room is not None:
                room += [" ", *chip]
            elif len(lines) < height - 1 + (spare if field.order <= _LAST_ESSENTIAL else 0):
                lines.append([*chip])
            elif lines and width - width_of(lines[-1]) >= _LEAST_CUT:
                lines[-1] += [" ", *chip]
        kind, fold = trace.kind_of(node).label, self.state.fold
        which = "" if fold is None else f", first of {units.count(len(fold))}"
        note = f"{kind}, id {self.state.id_in_job(node)}{which}"
        name = cut(short_name(shown_name(trace, node)), width - len(note) - 16)
        heading: Line = [(name, theme.BOLD), "  ", (note, theme.DIM)]
        return [rule(heading, width, [("i", theme.TITLE), (" more", theme.DIM)]), *lines]

    def copy_text(self) -> str | None:
        return "\n".join(f"{field.label}: {field.value}" for field in self._fields()) or None

    def _fields(self, brief: bool = False) -> list[Field]:
        if (node := self.state.selection) is None:
            return []
        hooks = [hook for feature in features() for hook in feature.detail_hooks]
        fields = [field for hook in hooks for field in hook(self.state, node)]
        fields = [field for field in fields if (field.brief if brief else field.full)]
        return sorted(fields, key=lambda field: field.order)

    def _in_full(self, width: int) -> list[Line]:
        if not (fields := self._fields()):
            return notice("Nothing is selected.", width)
        indent = min(_WIDEST_LABEL, max(cells(field.label) for field in fields)) + 2
        lines: list[Line] = []
        for field in fields:
            for at, text in enumerate(wrap(field.value, width - indent - 2)):
                label = fit([" ", ("" if at else field.label, theme.DIM)], indent)
                lines.append([*label, " ", (text, field.style or theme.PLAIN)])
        return lines
