"""Tidy the text that torch wrote, and put it in the recording's folder."""

from __future__ import annotations

import errno
import gzip
import os
import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

KINETO, ET, RESOURCES = "kineto.json.gz", "et.json.gz", "et_resources"
SNAPSHOT, FLIGHT, STACKS = "snapshot.json.gz", "flight.json", "stacks.txt"
_EVENTS = b'"traceEvents": ['
_BACKWARD_FLOW = re.compile(rb'"id": (\d+)(?=,[^{}]*"cat": "fwdbwd")')
_NODE = re.compile(rb'\{\s*"id": (\d+), "name": "(ProfilerStep#)?')


def path_of(folder: Path, rank: int, kind: str) -> Path:
    return folder / f"rank-{rank}.{kind}"


def stamp(path: Path) -> tuple[int, int]:
    """Changes when the file does: its inode, and when it was written."""
    status = path.lstat()
    return status.st_ino, status.st_mtime_ns


def stamps(folder: Path, kind: str) -> dict[Path, tuple[int, int]]:
    found = {}
    with suppress(OSError):
        for path in folder.glob(f"rank-*.{kind}"):
            found[path] = stamp(path)
    return found


def has_text(path: Path) -> bool:
    with suppress(OSError):
        return path.stat().st_size > 0
    return False


def publish(text: bytes, target: Path, replace: bool) -> None:
    """The file appears whole or not at all. One that is replaced keeps its mode."""
    with tempfile.TemporaryDirectory(prefix=".recording-", dir=target.parent) as scratch:
        packed = Path(scratch, "packed")
        packed.write_bytes(gzip.compress(text, compresslevel=3) if target.suffix == ".gz" else text)
        _refuse_unless(replace, target)
        if target.exists():
            shutil.copymode(target, packed)
        packed.replace(target)


def publish_folder(source: Path, target: Path, replace: bool) -> None:
    with tempfile.TemporaryDirectory(prefix=".recording-", dir=target.parent) as scratch:
        copy = Path(shutil.move(source, scratch))
        _refuse_unless(replace, target)
        remove(target)
        copy.rename(target)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def unmark_step(text: bytes, step: int) -> bytes:
    """A step that never ended would spoil every mean, so it becomes a plain annotation."""
    return text.replace(b'"ProfilerStep#%d"' % step, b'"After step %d"' % (step - 1))


def join_kineto(first: bytes, second: bytes) -> bytes:
    """One trace with the events of both. Each numbers its forward-to-backward flows from 1."""
    offset = max(map(int, _BACKWARD_FLOW.findall(first)), default=0)
    events = second[second.index(_EVENTS) + len(_EVENTS) :]
    events = _BACKWARD_FLOW.sub(lambda flow: b'"id": %d' % (int(flow[1]) + offset), events)
    return first[: first.rindex(b"]", 0, first.rindex(b'"traceName"'))] + b"," + events


def drop_last_step(et: bytes) -> bytes:
    """Nodes are numbered as they begin, so all from the last step's own number on are its."""
    nodes = list(_NODE.finditer(et))
    end = max(int(node[1]) for node in nodes if node[2])
    stops = [*(node.start() for node in nodes[1:]), len(et)]  # The root is last, and stays.
    kept = (et[n.start() : stop] for n, stop in zip(nodes, stops, strict=True) if int(n[1]) < end)
    return et[: nodes[0].start()] + b"".join(kept)


def _refuse_unless(replace: bool, target: Path) -> None:
    if not replace and os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(target))
