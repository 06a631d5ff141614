"""The critical path in the app: a tab, a lane, marks, details and keys."""

from et_tui.explorer.extend import Feature, Group
from et_tui.explorer.state import has_times
from et_tui.subjects.critical_path import actions, signs
from et_tui.subjects.critical_path.current import TITLE, Current
from et_tui.subjects.critical_path.tab import PathPane

feature = Feature(order=40)


feature.tab(TITLE, key="C", order=30, group=Group.TIME, listed=has_times, short="Critical")(
    PathPane
)
feature.lanes(signs.lane)
feature.marks(signs.on_path)
feature.marks(signs.leads_to_path)
feature.details(signs.details)

for keys, title, action in (
    ("c", "Go to the next segment of the critical path", actions.next_segment),
    ("V", "Go to the previous segment of the critical path", actions.previous_segment),
    ("x", "What if the selection took another time?", actions.what_if_selected),
    ("%", "What if? Type changes, such as aten::mm=0.5@3", actions.ask_what_if),
    ("", "Hide or show the marks of the critical path", actions.toggle_marks),
    ("", "Work out the slack of every event in this scope", actions.want_slack),
    ("", "Save the critical path", actions.save),
    ("", "Restore a saved critical path", actions.restore),
    ("", "Write the critical path as a trace for Perfetto", actions.overlay),
):
    feature.command(keys, title, when=has_times)(actions.once_known(action))

for keys, title, action in (
    ("^", "Go to where the critical path reaches another rank", actions.next_rank),
    ("", "What if this rank kept the others' pace (like-median)?", actions.mend_rank),
    ("", "What if transfers between ranks were free?", actions.free_transfers),
):
    feature.command(keys, title, when=lambda s: s.own(Current).covers_job)(
        actions.once_known(action)
    )
