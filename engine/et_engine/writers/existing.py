"""Tell, before any work is done, whether an output would cost the user a file."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from et_engine.base.errors import TraceError
from et_engine.base.files import check_writable
from et_engine.writers.header import export_of

if TYPE_CHECKING:
    from et_engine.job.job import Job

_TRACE_SUFFIXES = {".json", ".et", ".tar", ".tgz"}


def files_of(job: Job) -> list[Path]:
    """The files that were opened."""
    recordings = (each for group in job.recordings.values() for each in group)
    return [source.indexed.path for each in recordings for source in each.sources]


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path], force: bool) -> None:
    """Refuse an input, a name given twice, and without `force` any file that exists."""
    inputs, taken = list(inputs), set[str]()
    for path in outputs:
        check_writable(path, force=True)
        if is_input(path, inputs):
            raise TraceError(f"{path} is an input.", "Choose another name for the output.")
        if os.path.realpath(path) in taken:
            raise TraceError(f"{path} is given twice.", "Choose another name for the output.")
        taken.add(os.path.realpath(path))
        check_writable(path, force)


def check_folder(path: Path) -> None:
    """Refuse an output whose folder is not there."""
    check_writable(path, force=True)
    if not path.parent.is_dir():
        raise TraceError(f"Cannot write {path}: there is no folder {path.parent}.")


def is_input(path: Path, inputs: Iterable[Path]) -> bool:
    """Whether this is one of `inputs` under any name, or a recording in a folder among them."""
    for given in inputs if path.is_file() else ():
        with suppress(OSError):
            if os.path.samestat(path.stat(), os.fstat(0) if given == Path("-") else given.stat()):
                return True
            if given.is_dir() and _is_within(path, given) and _is_recording(path):
                return True
    return False


def peek_header(path: Path) -> dict[str, Any] | None:
    """The keys that come before a trace's first event; None if the file does not open as one."""
    from et_engine.formats import indexing  # It is slow to import, and rarely needed.

    return indexing.peek_header(path)


def _is_within(path: Path, folder: Path) -> bool:
    above = (*Path(os.path.normpath(path.absolute())).parents, *path.resolve().parents)
    if any(each.exists() and each.samefile(folder) for each in above):
        return True
    return any(each.exists() and each.samefile(path) for each in folder.iterdir())


def _is_recording(path: Path) -> bool:
    """Also one that opening left out, as damaged or as a duplicate. Our exports are none."""
    if (header := peek_header(path)) is None:
        return not _TRACE_SUFFIXES.isdisjoint(path.suffixes[-2:])
    return export_of(header) is None
