"""Find nodes again by what their file says of them, since a later reader may number them anew."""

from __future__ import annotations

import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.base.lazy import pl
from et_engine.model.trace import RankTrace


def landmarks(trace: RankTrace, ids: Ints) -> pl.DataFrame:
    """`node`, `name`, `start_ns`, `dur_ns` and `thread`, which is empty for a process."""
    col = trace.col
    threads = pl.Series([*(track.tid for track in trace.table.tracks), ""])
    return pl.DataFrame(
        {
            "node": ids.astype(np.int64),
            "name": trace.name_series.gather(col.name[ids]),
            "start_ns": col.start[ids].astype(np.int64),
            "dur_ns": col.dur[ids].astype(np.int64),
            "thread": threads.gather(col.track[ids].astype(np.int64)),
        }
    )


def find_again(trace: RankTrace, wanted: pl.DataFrame) -> pl.Series:
    """For each row of `landmarks`, the node with that name and start; null if there is none.

    Among several, the thread decides, then the length, and only then the nearness of the old id.
    """
    ids = np.flatnonzero(np.isin(trace.col.start, wanted["start_ns"].drop_nulls().to_numpy()))
    here, rows = landmarks(trace, ids), wanted.with_row_index("row")
    lost = rows.join(here, here.columns, "anti")
    unlike = [pl.col(key).ne_missing(pl.col(f"{key}_right")) for key in ("thread", "dur_ns")]
    best = (
        lost.join(here, ["name", "start_ns"])
        .sort(*unlike, (pl.col("node") - pl.col("node_right")).abs(), "node_right")
        .unique("row", keep="first")
    )
    nodes = rows["node"].clone().scatter(lost["row"], None)
    return nodes.scatter(best["row"], best["node_right"])


def thread_of(trace: RankTrace, node: int) -> str:
    track = trace.col.track.item(node)
    return "" if track == NONE else str(trace.table.tracks[track].tid)
