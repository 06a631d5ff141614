"""A roofline plot in the terminal: roofs in Braille dots, and a sign for each shape."""

from et_tui.subjects.roofline.chart import Chart, Point
from et_tui.toolkit import theme
from et_tui.toolkit.widgets.lines import Line, Span, joined

_MARGIN = 7  # Cells left of the plot, for the labels and the axis.
_DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))  # Braille bits by column, then row.
_STYLES = {"compute": theme.COMPUTE, "memory": theme.MEMORY, None: theme.PLAIN}
_HEAVY = 0.2
LEGEND: Line = [
    ("▲ compute-bound  ", theme.COMPUTE),
    ("● memory-bound  ", theme.MEMORY),
    ("· little time", theme.DIM),
]


def plot(chart: Chart, width: int, height: int, selected: str | None = None) -> list[Line]:
    """Exactly `height` lines, of which the last is the axis across."""
    columns, rows = max(2, width - _MARGIN), max(2, height - 1)
    cells = _roofs(chart, columns, rows)
    for point in sorted(chart.points, key=lambda point: (point.name == selected, point.weight)):
        row, column = cell_of(point, width, height)
        cells[row][column - _MARGIN] = _sign(point, point.name == selected)
    labels = {_row(share, rows): label for share, label in chart.y.ticks()}
    lines: list[Line] = []
    for row in range(rows):
        edge = f"{labels[row]}┤" if row in labels else "│"
        lines.append([(edge.rjust(_MARGIN), theme.DIM), *joined(cells[row])])
    return [*lines, [(_axis_across(chart, columns), theme.DIM)]]


def cell_of(point: Point, width: int, height: int) -> tuple[int, int]:
    """The line and the cell at which `plot` draws a point."""
    columns, rows = max(2, width - _MARGIN), max(2, height - 1)
    return _row(point.y, rows), _MARGIN + min(columns - 1, int(point.x * columns))


def _row(share: float, rows: int) -> int:
    return min(rows - 1, int((1 - share) * rows))


def _sign(point: Point, is_selected: bool) -> Span:
    glyph = {"compute": "▲", "memory": "●", None: "○"}[point.bound]
    if is_selected:
        return "■", theme.TITLE
    return (glyph if point.weight >= _HEAVY else "·"), _STYLES[point.bound]


def _roofs(chart: Chart, columns: int, rows: int) -> list[list[Span]]:
    bits = [[0] * columns for _ in range(rows)]
    for peak in chart.roofs.values():
        for across in range(2 * columns):
            share = chart.roof(peak, (across + 0.5) / (2 * columns))
            if 0 <= share <= 1:
                down = _row(share, 4 * rows)
                bits[down // 4][across // 2] |= _DOTS[across % 2][down % 4]
    cells = [[(chr(0x2800 + b) if b else " ", theme.PLAIN) for b in row] for row in bits]

    def write(row: int, column: int, text: str) -> None:
        if column >= 0 and column + len(text) <= columns:
            cells[row][column : column + len(text)] = [(char, theme.DIM) for char in text]

    write(0, 1, "TFLOP/s")
    write(rows - 1, columns - 6, "FLOP/B")
    for precision, peak in chart.roofs.items():
        if columns - int(chart.ridge(peak) * columns) > 2 * len(precision):
            write(_row(chart.y.share(peak), rows), columns - len(precision), precision)
    return cells


def _axis_across(chart: Chart, columns: int) -> str:
    text = ""
    for share, label in chart.x.ticks():
        at = min(columns - 1, int(share * columns))
        if len(text) <= at <= columns - len(label) - 1:
            text = text.ljust(at, "─") + "┴" + label
    return " " * (_MARGIN - 1) + "└" + text.ljust(columns, "─")
