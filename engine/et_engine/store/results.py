"""Keep costly results beside an index, so that the next run need not compute them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from et_engine.base.errors import TraceError
from et_engine.base.files import whole_file
from et_engine.base.lazy import pl
from et_engine.store.cache import fingerprint, short_hash


def cached_frame(
    location: Path | None, key: str, compute: Callable[[], pl.DataFrame]
) -> pl.DataFrame:
    """The frame kept under `key` beside the index at `location`, computed if it is not there."""
    if (data := read(location, key)) is not None:
        return pl.read_ipc(data)
    frame = compute()
    if location:
        write(location, key, frame.write_ipc(None, compression="lz4").getvalue())
    return frame


def read(location: Path | None, key: str) -> bytes | None:
    """What was kept under `key`, if it is there and whole."""
    with suppress(OSError):
        if location:
            digest, _, data = _path(location, key).read_bytes().partition(b"\n")
            if digest == short_hash(data).encode():
                return data
    return None


def write(location: Path | None, key: str, data: bytes) -> None:
    """Store `data`, if there is anywhere to write."""
    with suppress(OSError, TraceError):
        if location:
            path = _path(location, key)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            with whole_file(path, force=True, private=True) as scratch:
                scratch.write_bytes(short_hash(data).encode() + b"\n" + data)


def _path(location: Path, key: str) -> Path:
    name = short_hash(repr((key, fingerprint())).encode())
    return location.with_suffix(".results") / name
