"""Tell a server's processes apart: its front end, and replicas that each count ranks from 0."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from et_engine.base.words import some
from et_engine.job.sources import Recording, Source
from et_engine.store.index import Role

_MARKS: tuple[Callable[[Source], str], ...] = (
    lambda source: source.folder,
    lambda source: source.part.metadata.host or "",
    lambda source: source.label.partition("-TP-")[0] if "-TP-" in source.label else "",
)
"""What the files of one replica may share, if they do not name it. The last is SGLang's id."""


def without_front_ends(sources: Sequence[Source], warnings: list[str]) -> list[Source]:
    """Leave out the processes that ran beside the ranks and are none. Alone, they stay."""
    timed = [source for source in sources if source.part.role is Role.TIMELINE]
    workers = [source for source in timed if source.part.rank is not None]
    on_devices = all(worker.has_streams for worker in workers)

    def is_no_rank(source: Source) -> bool:
        if source.is_front_end:
            return True
        if not on_devices or source.has_streams or source.part.rank is not None:
            return False
        # Under any other name, it ran on the CPU alone while ranks worked, and has no rank to have.
        beside = [w for w in workers if w.overlaps(source) and w.pids != source.pids]
        return bool(beside) and source.rank in (None, *(worker.rank for worker in beside))

    left_out = {id(source): source.label for source in timed if is_no_rank(source)}
    if len(left_out) in (0, len(timed)):
        return list(sources)
    warnings.append(
        "Left out, as a front end or another process that is no rank: "
        f"{some(list(left_out.values()))}. Open it alone to see it."
    )
    return [source for source in sources if id(source) not in left_out]


def number_replicas(recordings: Sequence[Recording], warnings: list[str]) -> list[Recording]:
    """Where several processes had one rank at once, give each replica ranks of its own."""
    ranked = [each.main for each in recordings if each.main.rank is not None]
    numbers = _replica_numbers(ranked)
    if not numbers:
        return list(recordings)
    size = max(max(source.world_size, (source.rank or 0) + 1) for source in ranked)
    warnings.append(
        f"These are {len(set(numbers.values())):,} replicas or runs that each count their ranks "
        f"from 0. Rank R of number N is shown as N × {size:,} + R, and no collective is matched "
        "between them."
    )
    return [replace(each, first_rank=size * numbers.get(id(each.main), 0)) for each in recordings]


def _replica_numbers(sources: list[Source]) -> dict[int, int]:
    """By each source's `id`; empty if ranks are not shared, or nothing tells the replicas apart."""
    by_rank = defaultdict(list)
    for source in sources:
        by_rank[source.rank].append(source)
    pairs = [pair for alike in by_rank.values() for pair in itertools.combinations(alike, 2)]
    if any(None not in (a.replica, b.replica) and a.replica != b.replica for a, b in pairs):
        return {id(source): source.replica or 0 for source in sources}
    rivals = [(a, b) for a, b in pairs if a.overlaps(b) and are_other_processes(a, b)]
    for mark in _MARKS if rivals else ():
        if all(mark(a) != mark(b) for a, b in rivals):
            marks = {each: at for at, each in enumerate(sorted(set(map(mark, sources))))}
            return {id(source): marks[mark(source)] for source in sources}
    return {}


def are_other_processes(a: Source, b: Source) -> bool:
    hosts = a.part.metadata.host, b.part.metadata.host
    return a.pids != b.pids or (None not in hosts and hosts[0] != hosts[1])
