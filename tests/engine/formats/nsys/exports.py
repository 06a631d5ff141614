"""Small Nsight exports, with only the tables and columns that their rows use."""

import sqlite3
from contextlib import closing

from tests.build import saved

PID = 100
CUPTI = "CUPTI_ACTIVITY_KIND_"
NO_ID = 0xFFFFFFFF
_STRING_COLUMNS = ("nameId", "textId", "demangledName", "shortName")


def global_id(pid, tid=0):
    return 1 << 48 | pid << 24 | tid


def _on_host(table, start, end, pid=PID, tid=None, **columns):
    return table, {"start": start, "end": end, "globalTid": global_id(pid, tid or pid), **columns}


def nvtx(text, start, end, **more):
    return _on_host("NVTX_EVENTS", start, end, **{"text": text, "eventType": 59, **more})


def call(name, start, end, correlation, **more):
    return _on_host(f"{CUPTI}RUNTIME", start, end, nameId=name, correlationId=correlation, **more)


def system_call(name, start, end, **more):
    return _on_host("OSRT_API", start, end, nameId=name, **more)


def on_device(table, start, end, correlation, pid=PID, device=0, stream=7, **columns):
    place = {"deviceId": device, "streamId": stream, "globalPid": global_id(pid)}
    times = {"start": start, "end": end, "correlationId": correlation}
    return CUPTI + table, {**times, **place, **columns}


def kernel(name, start, end, correlation, **more):
    return on_device("KERNEL", start, end, correlation, demangledName=name, **more)


def launched(name, at, correlation, length=100, pid=PID, **more):
    """A call of 10 ns, and its kernel from 20 ns after that began."""
    return [
        call("cudaLaunchKernel_v7000", at, at + 10, correlation, pid=pid),
        kernel(name, at + 20, at + 20 + length, correlation, pid=pid, **more),
    ]


def export(*rows, name="report.sqlite", script=""):
    """Each row is its table and its values. A text given for an id goes into `StringIds`."""
    path, strings, tables = saved(b"", name), {}, {}
    for table, row in rows:
        ids = {
            key: strings.setdefault(row[key], len(strings))
            for key in _STRING_COLUMNS
            if isinstance(row.get(key), str)
        }
        tables.setdefault(table, []).append(row | ids)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT)")
        database.executemany("INSERT INTO StringIds (value, id) VALUES (?, ?)", strings.items())
        for table, own in tables.items():
            columns = list(dict.fromkeys(key for row in own for key in row))
            database.execute(f"CREATE TABLE {table} ({', '.join(columns)})")
            insert = f"INSERT INTO {table} VALUES ({', '.join('?' * len(columns))})"
            database.executemany(insert, [[*map(row.get, columns)] for row in own])
        database.executescript(script)
    return path
