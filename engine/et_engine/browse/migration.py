"""Find what was stored in version 1 of the formats, which named all that was opened together.

Its identity was that of one joined table: of all ranks, with the job's ids and clock, or of one
rank with ids from 0 if the job had over 64 ranks or a million nodes. A digest cannot be taken
apart, so this works out the identities of the companies that a rank is likely to have had. That
fails for a file of which today's reader builds another tree, so there the events' times must tell.
"""

import hashlib
import itertools
from collections.abc import Iterator
from functools import lru_cache, partial

import msgspec

from et_engine.model.keys import KeyedFile, RankKeys, StoredFile
from et_engine.model.schema import Kind, among
from et_engine.model.trace import RankTrace

_Company = tuple[tuple[int, tuple[KeyedFile, ...]], ...]
_Tables = dict[str, list[StoredFile]]

_MOST_FOR_ALL_SUBSETS = 6
_MOST_FILES_ADDED = 8
_REAL_CLOCK_NS = 10**12
_MOVED_KINDS = (Kind.WAIT, Kind.OVERHEAD)
_MOVED_NAMES = frozenset({"gloo:send", "gloo:recv", "[memory]"})


def former_files(keys: RankKeys, identity: str, rank: int) -> list[StoredFile]:
    """Where this rank's files lay in the table with that identity, if they were its `rank`."""
    files = {file.key: file for file in keys.with_ets}
    if found := _tables_of_job(keys.company).get(identity):
        return [f for f in found if f.rank == rank == keys.rank and f.key in files]
    return [
        each
        for each in _tables_of_rank(keys.files, rank).get(identity, [])
        if could_have_been(keys, files[each.key], rank)
    ]


def was_of_one_rank(keys: RankKeys, identity: str, rank: int) -> bool:
    """Whether that is the identity of another of the job's ranks, opened by itself."""
    files = dict(keys.company).get(rank)
    return files is not None and identity in _tables_of_rank(files, rank)


def could_have_been(keys: RankKeys, file: KeyedFile, rank: int) -> bool:
    """Whether a file of this rank could have been opened as `rank`."""
    if file.is_fused and rank == 0:  # It may have been read as one rank.
        return True
    if file.stated_rank is not None:
        return file.stated_rank == rank
    if not file.has_times and file.named_rank is not None:  # The ranks' ETs are often equal.
        return file.named_rank == rank
    return keys.owns(file.identity, rank)


def was_recording_at(keys: RankKeys, rank: int, time_ns: int | None) -> Iterator[KeyedFile]:
    """The files that may hold an event of that rank and time, for a table that is gone."""
    for file in keys.files if time_ns is not None else ():
        is_within = file.span is not None and file.span[0] <= (time_ns or 0) <= file.span[1]
        if is_within and could_have_been(keys, file, rank):
            yield file


def is_telling(trace: RankTrace, time_ns: int) -> bool:
    """Whether finding an event at that time is reason enough to take the file for the same.

    A time read from a real clock tells one recording from all others. Any other must do where the
    identity cannot, because the file has what version 1's reader put elsewhere in the tree.
    """
    return (
        time_ns >= _REAL_CLOCK_NS
        or trace.keys.files[0].is_fused
        or not _MOVED_NAMES.isdisjoint(trace.names)
        or bool(among(trace.col.kind, _MOVED_KINDS).any())
    )


@lru_cache(maxsize=64)
def _tables_of_rank(files: tuple[KeyedFile, ...], rank: int) -> _Tables:
    singles = [((rank, (file,)),) for file in files]
    singles += [((rank, (et,)),) for file in files for et in file.ets]
    companies = (((rank, files),), *singles)
    return dict(_joined(form) for company in companies for form in _forms(company))


@lru_cache(maxsize=4)
def _tables_of_job(company: _Company) -> _Tables:
    forms = (form for ranks in _subsets(company) for form in _forms(ranks))
    return dict(_joined(form) for form in forms if len(form) > 1)


def _subsets(company: _Company) -> Iterator[_Company]:
    """Of a few ranks, any; of more, the first so many, and all but one."""
    if len(company) <= _MOST_FOR_ALL_SUBSETS:
        for count in range(2, len(company) + 1):
            yield from itertools.combinations(company, count)
        return
    for at in range(len(company)):
        yield company[: at + 1]
        yield company[:at] + company[at + 1 :]


def _forms(company: _Company) -> Iterator[_Company]:
    """These ranks before their later files came, each as pairs, without ETs, and as ETs alone."""
    most = max(len(files) for _, files in company)
    stages = {tuple((rank, tuple(f for f in fs if not f.is_capture)) for rank, fs in company)}
    for count in range(max(1, most - _MOST_FILES_ADDED), most + 1):
        stages.add(tuple((rank, files[:count]) for rank, files in company))
    for stage in stages:
        yield stage
        if any(file.ets for _, files in stage for file in files):
            alone = partial(msgspec.structs.replace, ets=())
            yield tuple((rank, tuple(map(alone, files))) for rank, files in stage)
            ets = ((rank, tuple(et for f in fs for et in f.ets)) for rank, fs in stage)
            yield tuple((rank, files) for rank, files in ets if files)


def _joined(company: _Company) -> tuple[str, list[StoredFile]]:
    """The identity of these files as one table, and where each lay in it."""
    files = [(rank, file) for rank, group in company for file in group]
    base_ns, first_id, placed = min(file.base_ns for _, file in files), 0, []
    for rank, file in files:
        ets = tuple(et.key for et in file.ets)
        placed.append(StoredFile(file.key, rank, first_id, file.size, file.base_ns - base_ns, ets))
        first_id += file.size
    if len(files) == 1:
        return _linked(files[0][1]), placed
    words = (f"{rank}:{_linked(file)}{'+' if file.is_capture else ''}" for rank, file in files)
    return _digest(" ".join(words)), placed


def _linked(file: KeyedFile) -> str:
    return _digest(f"link {file.identity} {file.ets[0].identity}") if file.ets else file.identity


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()


def placed_as(keys: RankKeys, rank: int, first_id: int) -> list[StoredFile]:
    """This rank's files as those of `rank`, with ids from `first_id` and each its own times."""
    return [msgspec.structs.replace(file, rank=rank, shift_ns=0) for file in keys.placed(first_id)]
