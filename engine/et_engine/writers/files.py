"""Open an export for writing. It appears once it is whole, and a name in `.gz` means gzip."""

from __future__ import annotations

import gzip
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from et_engine.base.files import whole_file
from et_engine.base.lazy import pl
from et_engine.base.privacy import (
    frame_without_home,
    json_without_home,
    without_home,
)


@dataclass(frozen=True)
class Export:
    """A file to write, and what the user allowed."""

    path: Path
    force: bool = False
    """Replace the file if it exists."""
    keep_header: bool = False
    """Keep what could name a machine or a person: the whole header, hosts and home folders."""

    def text(self, text: str) -> str:
        """Text from the trace, as this file may hold it."""
        return text if self.keep_header else without_home(text)

    def frame(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Rows from the trace, as this file may hold them."""
        return frame if self.keep_header else frame_without_home(frame)

    def json(self, value: object) -> bytes:
        """A value from the trace, as this file may hold it."""
        text = msgspec.json.encode(value)
        return text if self.keep_header else json_without_home(text)

    def json_texts(self, values: Iterable[object]) -> list[bytes]:
        """As `json`, for each of many."""
        return self.encoded(list(map(msgspec.json.encode, values)))

    def encoded(self, texts: list[bytes]) -> list[bytes]:
        """JSON from the trace, as this file may hold it."""
        return texts if self.keep_header else list(map(json_without_home, texts))


OutputFile = io.BufferedWriter | gzip.GzipFile


@contextmanager
def writing(path: Path, force: bool = False) -> Iterator[OutputFile]:
    with whole_file(path, force=force) as scratch, writing_scratch(scratch, path) as file:
        yield file


@contextmanager
def writing_scratch(scratch: Path, path: Path) -> Iterator[OutputFile]:
    """Open the file that `whole_file` will turn into `path`."""
    with scratch.open("wb") as file:
        if path.suffix != ".gz":
            yield file
            return
        with gzip.GzipFile(path.name, "wb", compresslevel=6, fileobj=file) as packed:
            yield packed


@contextmanager
def writing_text(path: Path, force: bool = False) -> Iterator[io.TextIOWrapper]:
    with writing(path, force) as file, io.TextIOWrapper(file, "utf-8") as text:
        yield text
