"""Work out the keys of a job's files, without opening any table."""

from collections import defaultdict

from et_engine.job.sources import Recording, Source
from et_engine.model.keys import KeyedFile, RankKeys

_MOST_COMPANY = 64


def rank_keys(recordings: dict[int, list[Recording]], base_ns: int) -> dict[int, RankKeys]:
    files = {
        rank: tuple(_keyed(each.main, each.is_capture, each.sources[1:]) for each in group)
        for rank, group in recordings.items()
    }
    holders = defaultdict(list)
    for rank, group in files.items():
        for name in _names(group):
            holders[name].append(rank)
    shared = {name: tuple(ranks) for name, ranks in holders.items() if len(ranks) > 1}
    company, keys = tuple(files.items())[:_MOST_COMPANY], {}
    for rank, group in files.items():
        twins = {name: shared[name] for name in _names(group) if name in shared}
        keys[rank] = RankKeys(rank, group, base_ns, twins, company)
    return keys


def _keyed(source: Source, is_capture: bool, ets: list[Source]) -> KeyedFile:
    part = source.part
    return KeyedFile(
        key=part.key,
        identity=part.identity,
        path=source.indexed.path,
        stated_rank=part.rank,
        named_rank=source.rank,
        has_times=part.has_times,
        size=part.size,
        span=part.span,
        base_ns=part.metadata.base_ns,
        is_capture=is_capture,
        is_fused=sum(each.member == part.member for each in source.indexed.catalogue.parts) > 1,
        ets=tuple(_keyed(et, False, []) for et in ets),
    )


def _names(files: tuple[KeyedFile, ...]) -> set[str]:
    every = (each for file in files for each in (file, *file.ets))
    return {name for file in every for name in (file.key, file.identity)}
