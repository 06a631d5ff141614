"""The JIT tab: the frames that torch.compile compiled or ran; and the origin of generated code."""

from collections.abc import Iterator

import polars as pl

from et_engine.analysis.compiles.frames import compiled_frames, has_compiles
from et_engine.analysis.compiles.generated import shown_name
from et_engine.base.text import is_generated, short_name
from et_tui.explorer.extend import Feature, Field, Group
from et_tui.explorer.pane import TablePane
from et_tui.explorer.state import State
from et_tui.subjects.compiles import text
from et_tui.toolkit.tasks import Task

feature = Feature()


@feature.details
def generated_code(state: State, node: int) -> Iterator[Field]:
    """The full pane is headed by the recorded name, which has the file."""
    if is_generated(state.trace.name(node)):
        yield Field("origin", short_name(shown_name(state.trace, node)), 16, brief=False)


@feature.tab(
    "JIT",
    key="J",
    order=100,
    group=Group.FINDINGS,
    wide=True,
    when=lambda state: has_compiles(state.trace),
)
class CompilesPane(TablePane):
    """Enter goes to a frame's longest compilation, or else to its longest run."""

    columns = text.COLUMNS
    sorted_by = "compile_ns"
    if_empty = text.NOTHING

    def task(self) -> Task[pl.DataFrame]:
        return self.state.analysis(compiled_frames)

    def status(self) -> str:
        if not self.state.scope.is_whole:
            return "torch.compile in this scope; u widens it"
        if self.result is not None and text.lacks_lines(self.result):
            return "torch.compile; with_stack=True would name the functions"
        return "torch.compile"
