"""Write a trace for Perfetto with the critical path marked."""

from collections.abc import Iterator

from et_engine.analysis.critical_path.path import CriticalPath
from et_engine.model.place import RankPlace
from et_engine.model.trace import RankTrace
from et_engine.writers.chrome import ChromeWriter, Event, microseconds
from et_engine.writers.files import Export, writing

_PROCESS = 2**30  # Above any pid that Linux gives out.


def write_overlay(trace: RankTrace, path: CriticalPath, export: Export) -> None:
    """The path's scope, with `critical` in the args of its events and a track of its segments."""
    marks = {node: {"critical": 1, "critical_ns": ns} for node, ns, _ in path.by_node.iter_rows()}
    with writing(export.path, export.force) as file:
        writer = ChromeWriter(file, export, "overlay")
        writer.add_rank(trace, path.origin.scope, marks)
        writer.add_events(_track(path, trace.place))
        writer.finish()


def _track(path: CriticalPath, rank: RankPlace) -> Iterator[Event]:
    place = {"pid": _PROCESS, "tid": _PROCESS}
    yield {"ph": "M", "name": "process_name", **place, "args": {"name": "Critical path"}}
    yield {"ph": "M", "name": "process_sort_index", **place, "args": {"sort_index": -1}}
    yield {"ph": "M", "name": "thread_name", **place, "args": {"name": "segments"}}
    for kind, name, node, start, end, inferred, op, _ in rank.in_job(path.segments).iter_rows():
        is_work = kind.startswith(("cpu", "gpu"))
        yield {
            "ph": "X",
            "cat": "critical_path",
            "name": name if is_work else kind,
            **place,
            "ts": microseconds(start),
            "dur": microseconds(end - start),
            "args": {"kind": kind, "event": name, "op": op, "node": node, "inferred": inferred},
        }
