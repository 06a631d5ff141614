"""Pair each timeline with the Execution Trace of its process, and number the ranks."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from et_engine.base.errors import TraceError
from et_engine.base.words import some, spell
from et_engine.job.consistency import rival_worlds
from et_engine.job.serving import are_other_processes
from et_engine.job.sources import Recording, Source
from et_engine.model.metadata import MOST_RANKS
from et_engine.model.tracks import UNKNOWN_PID
from et_engine.store.index import Role


def pair_up(sources: Sequence[Source], warnings: list[str]) -> list[Recording]:
    """Give each timeline the ET of its process. ETs stand alone only if there is no other."""
    timed = [source for source in sources if source.part.role is Role.TIMELINE]
    spare = [source for source in sources if source.part.role is Role.GRAPH]
    spare = _one_form(spare, warnings, to_link=bool(timed))
    if not timed:
        return [Recording(source) for source in spare]
    by_pid: dict[str, list[Source]] = defaultdict(list)
    for source in spare:
        for pid in source.pids | {UNKNOWN_PID}:
            by_pid[pid].append(source)
    recordings, taken, timed_ranks = [], set[int](), {source.rank for source in timed}
    for source in timed:
        # Ranks on different hosts, or in containers, can share a pid.
        fitting = [et for pid in sorted(source.pids) for et in by_pid[pid] if id(et) not in taken]
        et = min(fitting, key=lambda et: et.rank != source.rank, default=None)
        if et and et.rank not in (None, source.rank) and et.rank in timed_ranks:
            et = None
        taken |= {id(et)} if et else set()
        recordings.append(Recording(source, et))
    spare = [source for source in spare if id(source) not in taken]
    if spare and not taken:
        raise TraceError(
            f"{spare[0].label} and {timed[0].label} are not from the same run: they come from "
            f"different processes (pid {_a_pid(spare[0].pids)} and {_a_pid(timed[0].pids)}).",
            "Open them one at a time.",
        )
    for et in spare:
        for at, each in enumerate(recordings):
            if each.et and each.et.pids == et.pids and each.et.rank == et.rank:
                recordings[at] = replace(each, more_ets=(*each.more_ets, et))
                break
        else:
            warnings.append(f"{et.label} has no Kineto trace of its own run, and was left out.")
    return recordings


def by_rank(recordings: Sequence[Recording], warnings: list[str]) -> dict[int, list[Recording]]:
    """Group recordings by rank. A rank can have several, from different stretches of time."""
    ranks: dict[int, list[Recording]] = {}
    unranked: dict[frozenset[str], list[Recording]] = {}
    spanning = {  # An ET over several profiler cycles lends its rank to each.
        (pid, step.step): each.et.rank
        for each in recordings
        if each.et and each.main.rank is None
        for pid in each.et.pids
        for step in each.et.part.steps
    }
    # A rank that a file states outweighs one that its name suggests.
    for recording in sorted(recordings, key=lambda each: each.main.part.rank is None):
        rank = recording.main.rank
        if rank is None and recording.et:
            rank = recording.et.rank
        elif rank is None:
            places = itertools.product(recording.main.pids, recording.main.part.steps)
            rank = next((spanning[p, s.step] for p, s in places if (p, s.step) in spanning), None)
        if rank is not None:
            rank += recording.first_rank
        group = (
            unranked.setdefault(frozenset(recording.main.pids), [])
            if rank is None
            else ranks.setdefault(rank, [])
        )
        if twin := next((r for r in group if _clash(r.main, recording.main)), None):
            why = " as a duplicate"
            if are_other_processes(twin.main, recording.main):
                why = ". It is of another process: open it alone, or put each replica in a folder"
            warnings.append(
                f"{recording.main.label} covers the same rank{'' if rank is None else f' ({rank})'}"
                f" and time as {twin.main.label}, and was left out{why}."
            )
        else:
            group.append(recording)
    free = (rank for rank in itertools.count() if rank not in ranks)
    guessed = dict(zip(free, unranked.values(), strict=False))
    ranks |= guessed
    if guessed and len(ranks) > 1:
        warnings.insert(0, _say_guessed(guessed))
    for rank, group in ranks.items():
        group.sort(key=lambda recording: recording.main.span)
        if not set.intersection(*(recording.main.pids for recording in group)) and len(group) > 1:
            labels = ", ".join(recording.main.label for recording in group)
            warnings.append(f"Rank {rank} joins files from different processes: {labels}.")
    return dict(sorted(ranks.items()))


def _say_guessed(guessed: dict[int, list[Recording]]) -> str:
    names = some([group[0].main.label for group in guessed.values()])
    states, it_is = ("state", "They are") if len(guessed) > 1 else ("states", "It is")
    return (
        f"These files may be unrelated runs: {names} {states} no rank. {it_is} shown as "
        f"{spell('rank', list(guessed))} of one job. Open one run at a time, or use `et-tui diff`."
    )


def add_captures(
    ranks: dict[int, list[Recording]], captures: Sequence[Source], warnings: list[str]
) -> None:
    """Put each capture trace after the files of its rank, if that rank is here."""
    added = 0
    for source in captures:
        rank = min(ranks) if source.rank is None and len(ranks) == 1 else source.rank
        own = (
            number
            for number, group in ranks.items()
            if (group[0].main.rank, group[0].main.replica) == (rank, source.replica)
        )
        rank = rank if rank is None or source.replica is None else next(own, rank)
        if rank in ranks and source.part.role is ranks[rank][0].main.part.role is Role.TIMELINE:
            ranks[rank].append(Recording(source, is_capture=True))
            added += 1
    if added:
        warnings.append(
            f"Graph captures were added ({added:,}). They name the ops behind graph kernels, "
            "and count in no total."
        )


def missing_ranks(recordings: dict[int, list[Recording]]) -> tuple[list[int], int]:
    """The ranks that the job had and that are not here, and how many it had in all."""
    sizes = [each.main.world_size for group in recordings.values() for each in group]
    world = max(sizes)
    if rival_worlds(sizes):
        return [], world
    world += max(group[0].first_rank for group in recordings.values())
    if len(recordings) > 1:
        world = max(world, min(max(recordings) + 1, MOST_RANKS))
    return [rank for rank in range(world) if rank not in recordings], world


def say_missing(missing: list[int], world: int) -> str:
    verb = "are" if len(missing) > 1 else "is"
    return f"Of {world:,} ranks, {spell('rank', missing)} {verb} missing."


def _one_form(sources: list[Source], warnings: list[str], *, to_link: bool) -> list[Source]:
    """Of an ET and the files converted from it, keep one form."""

    def preference(source: Source) -> tuple[bool, int]:
        # A timeline links best to the ET as recorded. Alone, a converted file has times to offer.
        return not (to_link or source.part.conversions), source.part.conversions

    by_process: dict[frozenset[str], list[Source]] = defaultdict(list)
    for source in sorted(sources, key=preference):
        by_process[frozenset(source.pids)].append(source)
    kept, copies = [], []
    for source in sources:
        alike = by_process[frozenset(source.pids)]
        best = next(s for s in alike if s.rank == source.rank or None in (s.rank, source.rank))
        if best.part.kind == source.part.kind:
            kept.append(source)
        else:
            copies.append(source.label)
    if copies:
        warnings.append(f"Left out, as the same run in another format: {some(copies)}.")
    return kept


def _clash(a: Source, b: Source) -> bool:
    return a.part.identity == b.part.identity or a.overlaps(b)


def _a_pid(pids: set[str]) -> str:
    return max(pids, key=len, default="none")
