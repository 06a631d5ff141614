"""Getting data to the GPU."""

from collections.abc import Iterator

import numpy as np

from et_engine.analysis.findings.case import Costs
from et_engine.analysis.findings.causes import Causes
from et_engine.analysis.findings.change import HALF, Change
from et_engine.analysis.findings.finding import Finding
from et_engine.analysis.findings.serving import loop_thread
from et_engine.base.units import duration, size
from et_engine.base.words import counted
from et_engine.model import side_tables
from et_engine.model.phases import is_serving
from et_engine.model.schema import Kind

_HAND_OVER_NS = 2_000_000  # Taking a batch that is ready from a worker takes less.


def data_loader(case: Causes) -> Iterator[Finding]:
    loading = case.loading
    if not case.matters(loading.total):
        return
    fetches = loading.ns[loading.ns > 0]
    lengths = f", which takes {duration(loading.total)}"
    if len(fetches) > 1:
        lengths = f": typically {duration(np.median(fetches))}, at worst {duration(fetches.max())}"
    evidence, node = (
        f"{counted(len(fetches), 'fetch', 'fetches')} on the path{lengths}.",
        loading.worst,
    )
    if len(case.find("_SingleProcessDataLoaderIter")):
        suggestion = (
            f"Batches are built on the {loop_thread(case.trace)}. Set num_workers above 0, with "
            "persistent_workers=True."
        )
    elif len(case.find("_MultiProcessingDataLoaderIter")) and fetches.max() < _HAND_OVER_NS:
        suggestion = (
            "The workers keep up, and this is the cost of taking a batch from them. Return fewer "
            "and larger tensors, or fetch a step ahead on another thread."
        )
    elif len(case.find("_MultiProcessingDataLoaderIter")):
        suggestion = (
            "The workers do not keep up. Raise num_workers and prefetch_factor, set "
            "persistent_workers=True, or decode and augment ahead of time."
        )
    else:
        suggestion = (
            "Prepare the next batch while this one runs, as a DataLoader with workers does, or "
            "decode and augment ahead of time."
        )
    if 2 * (own := case.users_loading).total > loading.total:
        node = own.worst
        evidence += f" Of that, {duration(own.total)} is in {case.label(node)}."
        suggestion = (
            f"Make {case.label(node).rpartition(': ')[2]} cheaper, or hide it. {suggestion}"
        )
    change = Change("each batch is ready when it is asked for", events=case.inside(loading.ids))
    yield Finding(
        "data_loader",
        "The loop waits for the data loader",
        loading.total,
        node,
        evidence,
        suggestion,
        change,
    )


def pageable_copies(case: Causes) -> Iterator[Finding]:
    """The copies' time on the path, and their calls', in which the driver stages the data."""
    col, running = case.col, case.running
    copies = case.work.of_kinds({Kind.MEMCPY})
    copies = copies[case.is_named(copies.ids, "Pageable")]
    if not len(copies):
        return
    on_device = running.only(np.isin(running.ids, copies.ids))
    on_host = case.host_time(case.outermost(np.unique(copies.call[copies.has_call])))
    both = Costs(np.append(on_device.ids, on_host.ids), np.append(on_device.ns, on_host.ns))
    if not case.matters(both.total):
        return
    longest = int(copies.ids[col.dur[copies.ids].argmax()])
    nbytes = side_tables.launches(case.trace, [longest])[0].nbytes
    moved = "takes" if nbytes is None else f"moves {size(nbytes)} in"
    suggestion = (
        "Use DataLoader(pin_memory=True) or tensor.pin_memory(), and copy with non_blocking=True."
    )
    if is_serving(case.trace):
        suggestion = "Stage tokens and results in pinned buffers, and copy with non_blocking=True."
    elif case.is_named(np.array([longest]), r"(?i)DtoH|Device_?To_?Host")[0]:
        suggestion = "Copy into a pinned tensor with non_blocking=True, and read it later."
    yield Finding(
        "pageable_copy",
        "Copies go through pageable memory",
        both.total,
        case.caller(both.worst),
        f"{counted(len(copies), 'copy', 'copies')} to or from memory that is not pinned, so the "
        f"host takes part in each. The longest {moved} {duration(int(col.dur[longest]))}.",
        suggestion,
        Change(
            "the copies take half as long, and the host does not wait for them",
            HALF,
            lambda ids: np.isin(ids, copies.ids) | np.isin(ids, on_host.ids),
            waits=case.inside(on_host.ids),
        ),
    )
