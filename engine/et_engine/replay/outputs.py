"""The files that a replay can write besides its run: a script and a profile for each rank."""

from pathlib import Path

from et_engine.base.errors import TraceError
from et_engine.replay.selection import ReplaySelection


def paths_by_rank(path: Path, selection: ReplaySelection) -> dict[int, Path]:
    """Of several ranks each has its own file: `repro.py` becomes `repro.rank-1.py`."""
    ranks = [share.rank for share in selection.shares]
    if len(ranks) == 1:
        return {ranks[0]: path}
    stem, dot, suffixes = path.name.partition(".")
    return {rank: path.with_name(f"{stem}.rank-{rank}{dot}{suffixes}") for rank in ranks}


def check_outputs(selection: ReplaySelection, *paths: Path | None) -> None:
    """Refuse before the replay what could not, or must not, be written after it."""
    inputs, taken = {given.resolve() for given in selection.paths}, set[Path]()
    for path in filter(None, paths):
        if not path.parent.is_dir():
            raise TraceError(f"Cannot write {path}: there is no folder {path.parent}.")
        written = {each.resolve() for each in paths_by_rank(path, selection).values()}
        if written & (inputs | taken):
            cause = "would replace an input" if written & inputs else "is given twice"
            raise TraceError(f"{path} {cause}.", "Choose another name for the output.")
        taken |= written
