"""Make a large Nsight export by repeating a real one: `scale_export.py SOURCE.gz DEST ROWS`."""

import gzip
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

_GAP_NS, _ID_STRIDE = 100_000, 100_000


def scale(source: Path, target: Path, rows: int) -> None:
    """Each copy gets later times and correlation ids of its own."""
    target.write_bytes(gzip.decompress(source.read_bytes()))
    with closing(sqlite3.connect(target)) as database, database:
        listed = "SELECT name FROM sqlite_master WHERE name GLOB 'CUPTI_*' OR name = 'NVTX_EVENTS'"
        columns = {
            table: [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            for (table,) in database.execute(listed).fetchall()
        }
        facts = {
            table: database.execute(
                f"SELECT count(*), max(rowid), min(start), max(end) FROM {table}"
            ).fetchone()
            for table in columns
            if "end" in columns[table]
        }
        counts, _, starts, ends = zip(*(each for each in facts.values() if each[0]), strict=True)
        period = max(ends) - min(starts) + _GAP_NS
        shifts = {"start": period, "end": period, "correlationId": _ID_STRIDE}
        for copy in range(1, round(rows / sum(counts))):
            for table, (_, last, _, _) in facts.items():
                values = (f"{c} + {copy * shifts[c]}" if c in shifts else c for c in columns[table])
                database.execute(
                    f"INSERT INTO {table} SELECT {', '.join(values)} FROM {table} WHERE rowid <= ?",
                    (last,),
                )


if __name__ == "__main__":
    scale(Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3]))
