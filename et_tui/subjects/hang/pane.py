"""The Hang tab, for traces beside which dumps lie that name a culprit."""

from typing import TYPE_CHECKING

from et_engine.base.errors import TraceError
from et_engine.job.sources import Source
from et_tui.explorer.extend import Feature, Group
from et_tui.explorer.pane import Pane
from et_tui.explorer.state import State
from et_tui.subjects.hang.opener import FORMAT
from et_tui.toolkit import theme
from et_tui.toolkit.widgets.lines import Line

if TYPE_CHECKING:
    from et_engine.analysis.hang.result import Hang

feature = Feature()


def _hang_in(dumps: list[Source]) -> "Hang | None":
    from et_engine.analysis.hang.culprits import find_hang
    from et_engine.job.dumps import open_dumps

    try:
        hang = find_hang(open_dumps([], already_read=dumps))
    except TraceError:
        return None
    return hang if hang.culprits or hang.suspects else None


class _DumpsBeside:
    """Reads the dumps once, in a thread, if opening the job met any."""

    of_one_job = True

    def __init__(self, state: State) -> None:
        dumps = [each for each in state.job.without_tree if each.part.format == FORMAT]
        self.task = state.shell.spawn(lambda: _hang_in(dumps)) if dumps else None


def _hang(state: State) -> "Hang | None":
    task = state.own(_DumpsBeside).task
    return task.value if task else None


@feature.verdict
def hang_verdict(state: State, width: int) -> Line | None:
    if hang := _hang(state):
        from et_tui.subjects.hang.text import headline

        return [(f" {headline(hang)} P shows why.", theme.CRITICAL)]
    return None


@feature.tab(
    "Hang report", key="P", order=5, group=Group.FINDINGS, short="Stop", wide=True, when=_hang
)
class HangPane(Pane):
    of_one_job = True

    def __init__(self, state: State) -> None:
        from et_tui.subjects.hang.view import HangView

        super().__init__(state)
        if hang := _hang(state):
            self.body = HangView(state.shell, hang)
