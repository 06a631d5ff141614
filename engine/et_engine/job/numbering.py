"""Number the ranks across files whose format does not know the job's own numbers."""

from collections.abc import Sequence
from dataclasses import replace

from et_engine.base.words import some, spell
from et_engine.formats.registry import format_named
from et_engine.job.sources import Source, rank_in_name


def number_across_files(sources: Sequence[Source], warnings: list[str]) -> list[Source]:
    """Each file's processes follow those of the file before, unless the names give the ranks."""
    files: dict[tuple[str, str], list[Source]] = {}
    for source in sources:
        if not format_named(source.part.format).knows_ranks:
            files.setdefault((str(source.indexed.path), source.part.member), []).append(source)
    if len(files) < 2 or all(len(own) == 1 and own[0].rank is not None for own in files.values()):
        return list(sources)
    ranks: dict[int, int] = {}
    numbered: list[list[Source]] = []
    for own in sorted(files.values(), key=lambda own: rank_in_name(own[0].label) or 0):
        if not (earlier := next((each for each in numbered if _are_same(each, own)), None)):
            first = sum(map(len, numbered))
            numbered.append(own)
        else:
            first = ranks[id(earlier[0])]
        ranks |= {id(source): first + at for at, source in enumerate(own)}
    if len(numbered) > 1:
        which = [
            f"{own[0].label} is {spell('rank', [ranks[id(source)] for source in own])}"
            for own in numbered
        ]
        warnings.append(
            f"These files state no ranks, and are taken as one job: {some(which, between='; ')}."
        )
    return [replace(source, given_rank=ranks.get(id(source))) for source in sources]


def _are_same(a: list[Source], b: list[Source]) -> bool:
    """Copies, or the same processes at another time. At one time, they are on two machines."""
    return len(a) == len(b) and all(
        one.part.identity == other.part.identity
        or (one.pids == other.pids and not one.overlaps(other))
        for one, other in zip(a, b, strict=True)
    )
