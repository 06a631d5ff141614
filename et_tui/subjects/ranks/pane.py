"""The Ranks tab, the details of a collective, and the key to the rank that caused a wait."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from et_engine.base import units
from et_engine.base.errors import TraceError
from et_engine.base.text import short_name
from et_engine.model.collective_names import ON_HOST
from et_engine.model.schema import Kind
from et_tui.explorer.extend import Feature, Field, Group, Tab
from et_tui.explorer.state import State, has_ranks
from et_tui.explorer.survey import Survey
from et_tui.subjects.ranks import text as ranks_text

if TYPE_CHECKING:
    from et_engine.analysis.ranks.cause import Blame
    from et_engine.analysis.ranks.overview import Ranks
    from et_tui.subjects.ranks.tab import RanksPane

feature = Feature(order=60)


def _has_timed_ranks(state: State) -> bool:
    return has_ranks(state) and state.trace.has_times


def _pane(state: State) -> "RanksPane":
    from et_tui.subjects.ranks.tab import RanksPane  # A single trace needs none of it.

    return RanksPane(state)


feature.tabs.append(
    Tab("Ranks", _pane, "K", 5, "Ranks", True, has_ranks, _has_timed_ranks, Group.STEPS)
)


@feature.command("|", "Show all ranks on one timeline", when=_has_timed_ranks)
def show_timeline(state: State) -> None:
    state.own(_pane).open_timeline()
    state.open_tab("Ranks")


@feature.command("@", "Go to the rank that caused this wait", hint="who", when=_has_timed_ranks)
def go_to_cause(state: State) -> None:
    from et_engine.analysis.ranks.cause import blame, held_up_by
    from et_tui.subjects.ranks.tab import go_to

    trace, node = state.trace, state.selected()

    def find(ranks: "Ranks") -> tuple["Blame", int]:
        found = blame(trace, ranks.calls, node)
        if found is None:
            name = short_name(trace.name(node))
            raise TraceError(f"{name} does not wait for another of the ranks in these files.")
        late = state.job.trace(found.rank)
        first_id = late.place.first_id
        return found, first_id + held_up_by(late, found.node - first_id, found.wait_ns)

    def arrive(answer: tuple["Blame", int]) -> None:
        found, busy_in = answer
        go_to(state, found.rank, found.step, busy_in)
        state.shell.say(
            f"Rank {trace.rank} waited {units.duration(found.wait_ns)} in {found.kind} "
            f"for rank {found.rank}, which was busy here."
        )

    state.own(Survey).task.then(lambda ranks: state.shell.spawn(partial(find, ranks)).then(arrive))


@feature.details
def collective(state: State, node: int) -> Iterator[Field]:
    trace = state.trace
    if trace.kind_of(node) != Kind.COMM and not trace.name(node).startswith(ON_HOST):
        return
    ranks = state.own(Survey).task.value
    if ranks and (call := ranks.call(trace.rank, state.id_in_job(node))):
        yield Field("collective", ranks_text.about(call), order=35)
        if _has_timed_ranks(state):
            yield Field("wait", ranks_text.waiting(call), order=36)
