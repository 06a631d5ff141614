"""How a kernel was launched and compiled, and the op that a graph captured it from."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from typing import Any

import numpy as np

from et_engine.analysis.gpu.kernel_facts import compiled, launch_of
from et_engine.analysis.source import cuda_graphs
from et_engine.arrays.types import NONE
from et_engine.base import units
from et_engine.base.errors import TraceError
from et_engine.base.text import short_name
from et_engine.model import side_tables
from et_engine.model.arguments import signature
from et_engine.model.schema import DEVICE_WORK, ROOTS
from et_engine.model.trace import RankTrace
from et_tui.explorer.extend import Feature, Field
from et_tui.explorer.state import State
from et_tui.toolkit import theme

feature = Feature()


@feature.details
def kernel_fields(state: State, node: int) -> list[Field]:
    trace = state.trace
    if (
        trace.kind_of(node) in ROOTS
        or not state.shell.compute(cuda_graphs.has_captures, trace).done
    ):
        return []
    return _fields(trace, node)


@feature.command(
    "",
    "Go to the op that this graph kernel was captured from",
    when=lambda state: state.selection is not None and _replay_of(state.trace, state.selection),
)
def go_to_captured(state: State) -> None:
    trace, nodes = state.trace, np.array([state.selected()])
    found = [
        find(trace, nodes)[0] for find in (cuda_graphs.captured_ops, cuda_graphs.captured_calls)
    ]
    if found[-1] == NONE:
        raise TraceError(_why_unlinked(trace, trace.col.parent.item(nodes[0])))
    state.jump(next(node for node in found if node != NONE))


@lru_cache(maxsize=16)
def _fields(trace: RankTrace, node: int) -> list[Field]:
    fields = [*_compilation(trace, node)]
    if trace.kind_of(node) in DEVICE_WORK:
        fields += [*_launch(trace, node), *_capture(trace, node)]
    return fields


def _launch(trace: RankTrace, kernel: int) -> Iterator[Field]:
    found = launch_of(trace, kernel)
    parts = {
        "grid": _dimensions(found.grid),
        "block": _dimensions(found.block),
        "registers": found.registers,
        "shared": units.size(found.shared_bytes) if found.shared_bytes else None,
        "occupancy": None if found.occupancy_percent is None else f"{found.occupancy_percent}%",
    }
    known = {label: str(value)[:40] for label, value in parts.items() if value is not None}
    for label, value in known.items():
        yield Field(label, value, 40, full=False)
    if known:
        yield Field("launch", ", ".join(map(" ".join, known.items())), 16, brief=False)
    (counters,) = side_tables.counters(trace, [kernel])
    if counters:  # The full pane lists them among the arguments, as they were recorded.
        yield Field("counters", _counts(counters), 41, full=False)


def _counts(counters: dict[str, Any]) -> str:
    """Those that are not 0, without the words that all their names begin with."""
    words = [name.split("_") for name in counters]
    shared = sum(1 for _ in takewhile(lambda each: len(set(each)) == 1, zip(*words, strict=False)))
    counted = [
        f"{'_'.join(name[shared:] or name)} {value:{',' if isinstance(value, int) else ''}}"
        for name, value in zip(words, counters.values(), strict=True)
        if value
    ]
    return ", ".join(counted) or f"all {len(counters)} are 0"


def _dimensions(sizes: tuple[int, ...] | None) -> str | None:
    return "×".join(map(str, sizes)) if sizes else None


def _compilation(trace: RankTrace, node: int) -> Iterator[Field]:
    found = compiled(trace, node)
    if found.region and found.region != trace.name(node):
        yield Field("compiled in", found.region.replace("Torch-Compiled Region:", "region"), 45)
    if found.fusion:
        yield Field("fusion", found.fusion, 46, brief=False)
    if found.settings:
        words = (
            str(value) if key == "kernel_kwargs" else f"{key}={value}"
            for key, value in found.settings.items()
        )
        yield Field("Triton", " ".join(words), 46)
    if found.file:
        yield Field("generated", found.file, 47, brief=False)
    if found.graph:
        yield Field("FX graph", found.graph, 47, brief=False)


def _capture(trace: RankTrace, kernel: int) -> Iterator[Field]:
    if not (replay := _replay_of(trace, kernel)):
        return
    if cuda_graphs.match(trace, replay).calls is None:
        yield Field("graph", _why_unlinked(trace, replay), 20, style=theme.DIM)
    elif (op := int(cuda_graphs.captured_ops(trace, np.array([kernel]))[0])) != NONE:
        yield Field("captured op", short_name(trace.name(op)), 20)
        if inputs := signature(trace, op).inputs:
            yield Field("inputs", ", ".join(map(str, inputs))[:4000], 21)


def _replay_of(trace: RankTrace, kernel: int) -> int | None:
    call = trace.col.parent.item(kernel)
    return call if call != NONE and cuda_graphs.is_replay(trace, call) else None


def _why_unlinked(trace: RankTrace, replay: int) -> str:
    if not cuda_graphs.has_captures(trace):
        return "Replayed from a graph. To see its op, also open the trace of the capture."
    fits = cuda_graphs.match(trace, replay).fits
    if fits:
        return f"{fits} captures fit this graph equally, so its op is unknown."
    return "No capture that is open launches this graph's kernels."
