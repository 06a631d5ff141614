"""Open an export for writing. It appears once it is whole, and a name in `.gz` means gzip."""

import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from et_engine.files import replacing


@contextmanager
def writing(path: Path) -> Iterator[io.BufferedWriter | gzip.GzipFile]:
    with replacing(path) as scratch, scratch.open("wb") as file:
        if path.suffix != ".gz":
            yield file
            return
        with gzip.GzipFile(path.name, "wb", compresslevel=6, fileobj=file) as packed:
            yield packed


@contextmanager
def writing_text(path: Path) -> Iterator[io.TextIOWrapper]:
    with writing(path) as file, io.TextIOWrapper(file, "utf-8") as text:
        yield text
