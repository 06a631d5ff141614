"""The top line: which trace, which part of it, and how the GPU spent that time."""

from et_engine.analysis.gpu.device import DeviceTime
from et_engine.analysis.gpu.during import device_during
from et_engine.base import units
from et_engine.base.text import short_name
from et_engine.base.words import counted
from et_engine.model.schema import ROOTS
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_tui.explorer.state import State
from et_tui.toolkit import theme
from et_tui.toolkit.widgets import bars
from et_tui.toolkit.widgets.lines import Line, Span, cut, spread, width_of

_BAR, _ROOMY = 10, 96  # cells


class Header:
    """Keeps the last figures on screen while the next scope's are worked out."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._figures: tuple[str, DeviceTime | None] | None = None

    def draw(self, width: int) -> Line:
        state = self._state
        where: list[str | Span] = [(f"  {self._scope()}", theme.BOLD)]
        if warnings := len(state.job.warnings):
            hint = " (W)" if width >= _ROOMY else ""
            where.append((f"  {counted(warnings, 'warning')}{hint}", theme.WARNING))
        if state.following:
            where.append((f"  {state.following}", theme.GOOD))
        right: Line = [("no times recorded ", theme.DIM)]
        if state.trace.has_times:
            task = state.analysis(_figures)
            self._figures = task.value if task.done else self._figures
            right = []
        if state.trace.has_times and self._figures:
            length, device = self._figures
            where.insert(1, f"  {length}")
            room = width - width_of(where) - 11
            if device:  # The file's name gives way further only for the shortest summary.
                right = _device_summary(device, room - min(len(state.job.label), 14))
                right = right or _device_summary(device, room - 8)
        label = cut(state.job.label, max(8, width - width_of([*where, *right]) - 11))
        return spread([(" et-tui", theme.TITLE), "  ", label, *where], right, width)

    def _scope(self) -> str:
        state, scope, trace = self._state, self._state.scope, self._state.trace
        rank = f"rank {state.rank}  " if len(state.job.ranks) > 1 else ""
        if scope.node is not None or scope.annotation is not None:
            name = scope.annotation or trace.name(scope.node or 0)
            return f"{rank}in {cut(short_name(name), 24)}"
        if scope.step is None:
            return f"{rank}{scope.phase} steps" if scope.phase else f"{rank}whole trace"
        steps = state.steps()
        place = f" ({steps.index(scope.step) + 1}/{len(steps)})" if len(steps) > 1 else ""
        return f"{rank}step {scope.step}{place}"


def _figures(trace: RankTrace, scope: Scope) -> tuple[str, DeviceTime | None]:
    """The scope's length, with its time on the host or the GPU if that differs; the GPU's time."""
    (start, end), anchor = scope.window(trace), scope.anchor(trace)
    own = end - start
    if runs := scope.runs(trace):
        return units.duration(sum(run.end - run.start for run in runs)), device_during(trace, scope)
    if steps := scope.steps(trace):
        host = sum(step.dur_ns or 0 for step in steps)
        tail = f", host {units.duration(host)}" if abs(host - own) > own / 100 else ""
        tail = tail if steps[-1].is_finished else ", unfinished"
        return units.duration(own) + tail, device_during(trace, scope)
    if anchor is not None and trace.kind_of(anchor) not in ROOTS:
        own = trace.col.dur.item(anchor)
    tail = f", GPU to {units.duration(end - start)}" if end - start > 1.01 * own else ""
    return units.duration(own) + tail, device_during(trace, scope)


def _device_summary(device: DeviceTime, room: int) -> Line:
    """The most that fits of a bar and its shares."""
    whole = max(device.span_ns, 1)
    parts = [
        (device.compute_ns, theme.COMPUTE_FILL, theme.COMPUTE, "compute"),
        (device.exposed_comm_ns, theme.COMM_FILL, theme.COMM, "comm"),
        (device.exposed_memory_ns, theme.MEMORY_FILL, theme.MEMORY, "copy"),
        (device.idle_ns, theme.IDLE_FILL, theme.IDLE, "idle"),
    ]
    bar: Line = ["GPU ", *bars.stacked([part[:3] for part in parts], _BAR)]
    shares = [
        (f" {units.share(time / whole)} {name}", style)
        for time, _, style, name in parts
        if time >= whole / 100 or name == "idle"
    ]
    options: list[Line] = [[*bar, *shares, " "], [*bar, shares[-1], " "], ["GPU", shares[-1], " "]]
    return next((option for option in options if width_of(option) <= room), [])
