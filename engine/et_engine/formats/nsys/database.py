"""Read columns from an SQLite file that is not trusted, a batch of rows at a time.

Only plain tables and stored columns are read, so no view, trigger, virtual table or expression of
the file's own ever runs.
"""

import sqlite3
import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from et_engine.arrays.types import Ints
from et_engine.base import limits
from et_engine.base.problems import Unreadable, damage
from et_engine.workers.threads import read_ahead

BATCH_ROWS = 8192
LONGEST_TEXT = 16_000
"""Characters of one name. The rest is dropped."""
_LONGEST_VALUE = 256 << 20
_MOST_LISTED = 1 << 16
_HEADER = struct.Struct(">16xH6xII60xI")


class Batch(NamedTuple):
    size: int
    numbers: dict[str, Ints]
    text: str
    """The text of each row, with a NUL between each and the next."""


class Database:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection, self._path = connection, path
        self._strings: dict[int, str] = {}
        listed = "SELECT name, substr(sql, 1, 13) FROM sqlite_master WHERE type != 'trigger'"
        self._is_plain = {
            str(name).lower(): str(sql).upper() == "CREATE TABLE "
            for name, sql in connection.execute(f"{listed} LIMIT {_MOST_LISTED}")
        }

    def __contains__(self, table: str) -> bool:
        return table.lower() in self._is_plain

    def columns(self, table: str) -> set[str]:
        """In lower case; none if there is no such table."""
        if table not in self:
            return set()
        if self._is_plain[table.lower()]:
            listed = self._connection.execute(f"PRAGMA table_xinfo({table})").fetchall()
            names = {name.lower() for _, name, *_ in listed}
            if "rowid" not in names and not any(is_computed for *_, is_computed in listed):
                return names
        raise _unfit(f"its {table} is a view or is computed, and et-tui runs nothing from a file")

    def has(self, table: str, *columns: str) -> bool:
        return self.columns(table) >= {column.lower() for column in columns}

    def require(self, table: str, *columns: str) -> None:
        for column in columns:
            if not self.has(table, column):
                lack = f"its {table} has no column {column}"
                raise _unfit(lack if table in self else f"it has no table {table}")

    def value(self, table: str, *columns: str) -> str:
        """SQL for the first of these columns that this version has; for NULL if it has none."""
        return next((f'"{column}"' for column in columns if self.has(table, column)), "NULL")

    def rows(self, table: str, *columns: str, where: str = "1") -> list[tuple[Any, ...]]:
        """Of a small table. Each value is an integer, a short text or None."""
        if table not in self:
            return []
        values = (self.value(table, column) for column in columns)
        listed = ", ".join(f"iif(typeof({v}) = 'integer', {v}, {_text(v, 200)})" for v in values)
        query = f"SELECT {listed} FROM {table} NOT INDEXED WHERE {where} LIMIT {_MOST_LISTED}"
        return self._connection.execute(query).fetchall()

    def batches(
        self, table: str, numbers: Mapping[str, str], text: str = "NULL", where: str = "1"
    ) -> Iterator[Batch]:
        """The values of these SQL expressions for each row. A number that is NULL is -1.

        SQLite joins each column of a batch into one text, which spares an object for each value.
        """
        joined = [f"group_concat(ifnull({value}, -1))" for value in numbers.values()]
        texts = "''" if text == "NULL" else f"group_concat(ifnull({_text(text)}, ''), char(0))"
        fetched = self._fetched(table, f"count(*), {texts}, {', '.join(joined)}", where)
        (rows,), seen = self._connection.execute(f"SELECT max(rowid) FROM {table}").fetchone(), 0
        for size, words, *columns in read_ahead(fetched, rows or 0):
            if (seen := seen + size) > limits.EVENTS:
                raise limits.OverLimit(f"has more than {limits.EVENTS:,} events.")
            if size:
                parsed = (_integers(column, size, table) for column in columns)
                yield Batch(size, dict(zip(numbers, parsed, strict=True)), words or "")

    def _fetched(self, table: str, values: str, where: str) -> Iterator[tuple[Any, ...]]:
        """These aggregates of each batch, through a connection that no other thread uses."""
        source = f"FROM {table} NOT INDEXED WHERE"
        query = f"SELECT {values} {source} rowid BETWEEN ? AND ? AND {where}"
        following = f"SELECT min(rowid) {source} rowid > ?"
        with closing(_connect(self._path)) as connection:
            (first,) = connection.execute(f"SELECT min(rowid) {source} 1").fetchone()
            while first is not None:
                last = min(first + BATCH_ROWS - 1, np.iinfo(np.int64).max)
                yield connection.execute(query, (first, last)).fetchone()
                (first,) = connection.execute(following, (last,)).fetchone()
                if first is not None and first <= last:
                    raise sqlite3.DatabaseError("its rows are out of order")

    def strings(self, ids: Sequence[int]) -> list[str | None]:
        """Only those that are asked for, since the environment and the output lie among them."""
        if unread := {each for each in ids if each >= 0} - self._strings.keys():
            self.require("StringIds", "id", "value")
            listed = ",".join(map(str, unread))
            query = f"SELECT id, {_text('value')} FROM StringIds WHERE id IN ({listed})"
            self._strings.update(self._connection.execute(query))
        return [self._strings.get(each) for each in ids]


@contextmanager
def open_database(path: Path) -> Iterator[Database]:
    """Whatever goes wrong with it while it is open is raised as `Unreadable`."""
    _refuse_cut(path)
    try:
        with closing(_connect(path)) as connection:
            yield Database(connection, path)
    except (sqlite3.Error, UnicodeDecodeError) as error:
        why = " ".join(str(error).split())[:120]
        text = f"is an SQLite database that cannot be read: {why}."
        raise Unreadable(damage("bad-database", text)) from None


def _connect(path: Path) -> sqlite3.Connection:
    uri = f"{path.absolute().as_uri()}?mode=ro&immutable=1"
    connection = sqlite3.connect(uri, uri=True, check_same_thread=False)
    connection.text_factory = lambda data: data.decode(errors="replace")
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _LONGEST_VALUE)
    connection.set_authorizer(_outside_views)
    for setting in ("trusted_schema = OFF", "cell_size_check = ON", "temp_store = MEMORY"):
        connection.execute(f"PRAGMA {setting}")
    return connection


def _refuse_cut(path: Path) -> None:
    """A table's pages lie all over the file, so no part of a cut one is known to be whole."""
    with path.open("rb") as file:
        head = file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
    page, changes, pages, counted_at = _HEADER.unpack(head)
    size, whole = path.stat().st_size, pages * (1 << 16 if page == 1 else page)
    if size < _HEADER.size or (changes == counted_at and size < whole):
        of = f" of {whole:,}" if whole > size else ""
        text = f"is an SQLite database that is cut off, after {size:,}{of} bytes."
        raise Unreadable(damage("cut-database", text))


def _outside_views(action: int, *about: str | None) -> int:
    """The last of `about` names the view or trigger that wants to act, if one does."""
    return sqlite3.SQLITE_OK if about[-1] is None else sqlite3.SQLITE_DENY


def _text(value: str, longest: int = LONGEST_TEXT) -> str:
    """`substr` also ends a text at its first NUL, after which nsys can put the environment."""
    return f"substr(CAST({value} AS TEXT), 1, {longest})"


def _integers(listed: str, size: int, table: str) -> Ints:
    try:
        values = np.fromstring(listed, np.int64, sep=",")
    except (ValueError, DeprecationWarning):
        values = np.zeros(0, np.int64)
    if len(values) != size:
        raise _unfit(f"its {table} has a time or an id that is no whole number")
    return values


def _unfit(why: str) -> Unreadable:
    return Unreadable(damage("bad-export", f"cannot be read as an Nsight Systems export: {why}."))
