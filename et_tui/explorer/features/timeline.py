"""Keys that move the timeline's window, from any pane."""

from et_tui.explorer.extend import Feature
from et_tui.explorer.panes.timeline import TimelinePane
from et_tui.explorer.state import State, has_times

feature = Feature(order=21, section="Timeline")


@feature.command("w", "Zoom the timeline in", when=has_times)
def zoom_in(state: State) -> None:
    state.own(TimelinePane).zoom(closer=True)


@feature.command("s", "Zoom the timeline out", when=has_times)
def zoom_out(state: State) -> None:
    state.own(TimelinePane).zoom(closer=False)


@feature.command("a", "Pan the timeline left", when=has_times)
def pan_left(state: State) -> None:
    state.own(TimelinePane).pan(-1)


@feature.command("d", "Pan the timeline right", when=has_times)
def pan_right(state: State) -> None:
    state.own(TimelinePane).pan(1)


@feature.command("=", "Fit the timeline to the selection", when=has_times)
def fit_selection(state: State) -> None:
    state.own(TimelinePane).fit_selection()


@feature.command("0", "Fit the timeline to the scope", when=has_times)
def fit_scope(state: State) -> None:
    state.own(TimelinePane).fit_scope()
