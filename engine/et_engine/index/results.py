"""Keep costly results beside an index, so that the next run need not compute them."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from et_engine.errors import TraceError
from et_engine.files import whole_file
from et_engine.index.cache import digest_of, fingerprint
from et_engine.lazy import pl


def remembered(
    location: Path | None, key: str, compute: Callable[[], pl.DataFrame]
) -> pl.DataFrame:
    """The frame kept under `key` beside the index at `location`, computed if it is not there."""
    if (data := recall(location, key)) is not None:
        return pl.read_ipc(data)
    frame = compute()
    if location:
        keep(location, key, frame.write_ipc(None, compression="lz4").getvalue())
    return frame


def recall(location: Path | None, key: str) -> bytes | None:
    """What was kept under `key`, if it is there and whole."""
    with suppress(OSError):
        if location:
            digest, _, data = _path(location, key).read_bytes().partition(b"\n")
            if digest == digest_of(data).encode():
                return data
    return None


def keep(location: Path | None, key: str, data: bytes) -> None:
    """Store `data`, if there is anywhere to write."""
    with suppress(OSError, TraceError):
        if location:
            path = _path(location, key)
            path.parent.mkdir(mode=0o700, exist_ok=True)
            with whole_file(path, force=True, private=True) as scratch:
                scratch.write_bytes(digest_of(data).encode() + b"\n" + data)


def _path(location: Path, key: str) -> Path:
    name = digest_of(repr((key, fingerprint())).encode())
    return location.with_suffix(".results") / name
