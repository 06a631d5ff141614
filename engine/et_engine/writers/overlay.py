"""Write a trace for Perfetto with the critical path marked."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from et_engine.analysis.critical_path.path import CriticalPath
from et_engine.job.across import split
from et_engine.job.job import Job
from et_engine.writers.chrome import ChromeWriter, Event, microseconds
from et_engine.writers.files import Export, writing

_PROCESS = 2**30  # Above any pid that Linux gives out.
MOST_RANKS = 16
"""Of a larger job, only the ranks that the path comes to are written."""


def write_overlay(job: Job, path: CriticalPath, export: Export) -> None:
    """The path's scope, with `critical` in the args of its events and a track of its segments.

    `path` has the job's ids. Several ranks are written on their aligned clocks.
    """
    ranks = path.ranks if len(path.ranks) <= MOST_RANKS else sorted(path.by_rank)
    with writing(export.path, export.force) as file:
        writer = ChromeWriter(file, export, "overlay", is_merged=len(path.ranks) > 1)
        for rank in ranks:
            ((files, scope),) = split(job, replace(path.origin.scope, rank=rank))
            own = path.by_node.filter(pl.col("node").is_between(files.ids[0], files.ids[-1]))
            marks = {
                node - files.ids[0]: {"critical": 1, "critical_ns": ns}
                for node, ns, _ in own.iter_rows()
            }
            writer.add_rank(job.trace(rank), scope, marks, path.offsets[rank])
        writer.add_events(_track(path))
        writer.finish()


def _track(path: CriticalPath) -> Iterator[Event]:
    place = {"pid": _PROCESS, "tid": _PROCESS}
    yield {"ph": "M", "name": "process_name", **place, "args": {"name": "Critical path"}}
    yield {"ph": "M", "name": "process_sort_index", **place, "args": {"sort_index": -1}}
    yield {"ph": "M", "name": "thread_name", **place, "args": {"name": "segments"}}
    for kind, name, node, start, end, inferred, op, rank in path.segments.iter_rows():
        is_work = kind.startswith(("cpu", "gpu"))
        facts = {"kind": kind, "event": name, "op": op, "node": node, "inferred": inferred}
        yield {
            "ph": "X",
            "cat": "critical_path",
            "name": name if is_work else kind,
            **place,
            "ts": microseconds(start),
            "dur": microseconds(end - start),
            "args": facts | {"rank": rank},
        }
