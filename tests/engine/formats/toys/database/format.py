"""A toy that needs a seekable file: an SQLite table `ops` of name, start and length."""

import sqlite3
from contextlib import closing

from et_engine.base.problems import Unreadable, damage
from et_engine.build.spans import FlatSpan, build_spans
from et_engine.formats.interface import Format
from et_engine.formats.registry import register
from et_engine.model.schema import Kind


def query(content, sql):
    try:
        with closing(sqlite3.connect(f"{content.path.as_uri()}?immutable=1", uri=True)) as database:
            return database.execute(sql).fetchall()
    except sqlite3.DatabaseError as error:
        raise Unreadable(damage("bad-database", f"is a damaged database: {error}.")) from None


class Database(Format):
    name = "database"
    description = "a database of ops"

    def resembles(self, head):
        return head.startswith(b"SQLite format 3")

    def recognises(self, content):
        tables = "SELECT name FROM sqlite_master"
        return self.resembles(content.head) and ("ops",) in query(content, tables)

    def read(self, content, out):
        rows = query(content, "SELECT name, start, length FROM ops")
        spans = [FlatSpan(Kind.OP, name, "1", "1", start, dur) for name, start, dur in rows]
        yield build_spans(spans, content.problems, out.put)


register(Database())
