"""The files that a replay can write besides its run: a script and a profile for each rank."""

from pathlib import Path

from et_engine.replay.selection import ReplaySelection


def paths_by_rank(path: Path, selection: ReplaySelection) -> dict[int, Path]:
    """Of several ranks each has its own file: `repro.py` becomes `repro.rank-1.py`."""
    ranks = [share.rank for share in selection.shares]
    if len(ranks) == 1:
        return {ranks[0]: path}
    stem, dot, suffixes = path.name.partition(".")
    return {rank: path.with_name(f"{stem}.rank-{rank}{dot}{suffixes}") for rank in ranks}
