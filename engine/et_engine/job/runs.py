"""Tell apart the runs that left their traces in one folder."""

from collections import defaultdict
from collections.abc import Sequence

from et_engine.base.privacy import hosts_of
from et_engine.base.words import counted, some
from et_engine.formats.registry import format_named
from et_engine.job.consistency import MOST_SKEW_NS
from et_engine.job.serving import are_other_processes
from et_engine.job.sources import Source
from et_engine.store.index import Role


def of_latest_run(sources: Sequence[Source], warnings: list[str]) -> list[Source]:
    """Leave out the traces that are shown to be of an earlier run than others in their folder."""
    folders = defaultdict(list)
    for source in sources:
        if source.part.role is Role.TIMELINE and source.part.has_times:
            folders[source.folder].append(source)
    earlier = [run for timed in folders.values() for run in _runs(timed)[:-1]]
    if not earlier:
        return list(sources)
    left_out = {id(source): source for run in earlier for source in run}
    warnings.append(
        "These files are of several runs, and the latest is shown. Left out, as earlier: "
        f"{counted(len(left_out), 'trace')} ({some([each.label for each in left_out.values()])}). "
        "Name a run's files to open it, or use `et-tui diff`."
    )
    kept = [source for source in sources if id(source) not in left_out]
    ended = {pid for source in left_out.values() for pid in source.pids}
    ended -= {pid for each in kept if each.part.role is Role.TIMELINE for pid in each.pids}
    return [source for source in kept if not source.pids & ended]


def _runs(timed: list[Source]) -> list[list[Source]]:
    """In time order. A pause divides two runs only if there is proof: clocks can differ."""
    runs: list[list[Source]] = []
    for stretch in _stretches(timed):
        if not runs or _is_another_run(runs[-1], stretch):
            runs.append([])
        runs[-1] += stretch
    return runs


def _stretches(timed: list[Source]) -> list[list[Source]]:
    """The traces in time order, divided by long pauses that none of their processes outlives."""
    ordered = sorted(timed, key=lambda source: source.span)
    last_end = {(each.rank, *sorted(each.pids)): each.span[1] for each in ordered}
    stretches: list[list[Source]] = []
    end = 0
    for source in ordered:
        if not stretches or source.span[0] > end + MOST_SKEW_NS:
            stretches.append([])
        stretches[-1].append(source)
        end = max(end, source.span[1], last_end[source.rank, *sorted(source.pids)])
    return stretches


def _is_another_run(early: list[Source], late: list[Source]) -> bool:
    """Whether a new process has taken the place of an earlier one."""
    seen = {place: source for source in early if (place := _place(source))}
    return any(
        place in seen and are_other_processes(seen[place], source)
        for source in late
        if (place := _place(source))
    )


def _place(source: Source) -> tuple[int | None, int | str] | None:
    """Its replica, with its rank in the job or, if it knows none, its machine."""
    if source.rank is not None and format_named(source.part.format).knows_ranks:
        return source.replica, source.rank
    hosts = hosts_of([(source.label, source.part.metadata.host)])
    return (source.replica, min(hosts)) if hosts else None
