"""What the timeline of all ranks shows of one step. It is put together off the screen's thread."""

from dataclasses import dataclass

import polars as pl

from et_engine.analysis.critical_path.job.meetings import meetings_of, waits_of
from et_engine.analysis.critical_path.route import Route
from et_engine.analysis.ranks.lanes import (
    FoldedLanes,
    RankLane,
    activity_of,
    aligned_waits,
    in_turn,
)
from et_engine.analysis.ranks.survey import survey
from et_engine.arrays.coverage import Coverage
from et_engine.base.errors import TraceError
from et_engine.base.words import spell
from et_engine.job.job import Job
from et_tui.subjects.critical_path.current import Routed

MOST_LANES = 16


@dataclass(frozen=True, eq=False)
class Board:
    step: int | None
    start: int
    end: int
    lanes: list[RankLane]
    folded: FoldedLanes | None
    route: Route | None
    on_path: list[Coverage]
    """For each lane, and then for the folded ranks."""
    unsure: frozenset[int]
    """Ranks whose waits are not all known: partners are missing, or no call was matched."""
    note: str

    @property
    def rows(self) -> int:
        return len(self.lanes) + (self.folded is not None)

    def row_of(self, rank: int) -> int:
        """The last, if the rank has no lane."""
        ranks = [lane.rank for lane in self.lanes]
        return ranks.index(rank) if rank in ranks else self.rows - 1


def board_of(job: Job, step: int | None, path: Routed | None, pinned: tuple[int, ...]) -> Board:
    """`pinned` ranks get a lane, then those on the path, then those that wait longest."""
    ranks = survey(job)
    if path and len(path.offsets) < 2:  # It is one rank's own, and says nothing of the job.
        path = None
    route = path.route if path else None
    offsets = ranks.offsets | (path.offsets if path else {})
    present = [r for r, files in job.files.items() if step is None or step in files.steps]
    met, unlinked, _ = meetings_of(job, present)
    # Where all of a call's partners are here, the path's own reading of the wait stands.
    held = waits_of(met).rename({"since_ns": "start_ns", "start_ns": "called_ns"})
    held = held.with_columns(end_ns="ready_ns")
    waits = in_turn([held, aligned_waits(ranks.calls.join(met, "node", "anti"), offsets)])
    shown = present
    if len(present) > MOST_LANES:
        calls = ranks.calls if step is None else ranks.calls.filter(step=step)
        waited = calls.group_by("rank").agg(pl.sum("wait_ns"))
        waiting = waited.sort("wait_ns", "rank", descending=[True, False])["rank"]
        first = [*pinned[::-1], *(route.by_rank if route else ()), *waiting[:2], present[0]]
        shown = sorted([r for r in dict.fromkeys(first) if r in present][: MOST_LANES - 1])
    if not shown:
        raise TraceError(f"No rank has step {step}.")
    lanes = [
        RankLane(rank, activity_of(job.files[rank]), offsets.get(rank, 0), waits.filter(rank=rank))
        for rank in shown
    ]
    windows = [lane.window(step) for lane in lanes]
    if path:
        windows.append((path.path.start_ns, path.path.end_ns))
    start, end = min(each[0] for each in windows), max(each[1] for each in windows)
    folded, groups = None, [[rank] for rank in shown]
    if rest := sorted(set(present) - set(shown)):
        within = pl.col("rank").is_in(rest), pl.col("end_ns") > start, pl.col("start_ns") < end
        folded = FoldedLanes(rest, waits.filter(*within), start)
        groups.append(rest)
    on_path = [route.on(group) for group in groups] if route else []
    matched = set(ranks.calls.drop_nulls("match")["rank"].unique())
    alone = unlinked.filter(pl.col("end_ns") > start, pl.col("start_ns") < end)["rank"]
    unsure, note = frozenset({*alone.unique(), *(set(shown) - matched)}), ""
    if loose := [rank for rank in shown if rank not in matched]:
        note = f"No matched call aligns {spell('rank', loose)}: the times are as recorded."
    elif lacking := sorted(job.files.keys() - set(present)):
        note = f"Step {step} was not recorded on {spell('rank', lacking)}."
    elif unsure:
        note = "Some calls lack partners in these files, so their time can hide a wait."
    return Board(step, start, max(end, start + 1), lanes, folded, route, on_path, unsure, note)
