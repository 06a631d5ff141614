"""Where a rank lies in its job.

A rank's tables count nodes and tracks from 0, so they are the same in any company. Users see the
job's numbers, which run on from one rank to the next. This turns the first into the second.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from et_engine.base.lazy import pl

_ID_COLUMNS = ("id", "parent", "process", "node", "producer")


@dataclass(frozen=True)
class RankPlace:
    rank: int = 0
    first_id: int = 0
    """The job's id of the rank's node 0."""
    first_track: int = 0
    job_size: int = 1
    """How many ranks were opened together."""

    def after(self, nodes: int, tracks: int) -> RankPlace:
        """The place that follows this many nodes and tracks."""
        return replace(self, first_id=self.first_id + nodes, first_track=self.first_track + tracks)

    def in_job(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A frame with the job's ids and track numbers.

        Ids are in the integer columns named as in `_ID_COLUMNS`, or ending in `_node`.
        """
        if not self.first_id:
            return frame
        numbers = [key for key, dtype in frame.schema.items() if dtype.is_integer()]
        ids = [key for key in numbers if key in _ID_COLUMNS or key.endswith("_node")]
        return frame.with_columns(
            *(pl.col(key).cast(pl.Int64) + self.first_id for key in ids),
            *(pl.col(key) + self.first_track for key in numbers if key == "track"),
        )

    def id_in_job(self, node: int | None) -> int | None:
        return None if node is None else node + self.first_id
