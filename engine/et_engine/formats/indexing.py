"""Read one input from start to end, and write its index."""

from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from et_engine.base.errors import WHAT_WE_READ, TraceError
from et_engine.base.problems import CUT_OFF, Problem, ProblemKind, Unreadable, damage
from et_engine.base.progress import Progress
from et_engine.base.reading_options import ReadingOptions
from et_engine.formats import lookalikes
from et_engine.formats.archives import ByteStream, Unwrapper, readable
from et_engine.formats.content import Content
from et_engine.formats.interface import Format
from et_engine.formats.output import PartWriter
from et_engine.formats.registry import all_formats
from et_engine.store.index import Catalogue, IndexWriter, Part

BAD_WRAPPING = damage(
    "bad-wrapping",
    "The archive or compression is damaged; what was read may be incomplete or wrong",
)
_NO_WHOLE_EVENT = damage("no-whole-event", "ends before its first whole event.")
_NO_EVENTS = damage("no-events", "holds no events: the profiler recorded nothing.")


def write_index(
    file: IO[bytes],
    size: int,
    source: str,
    out: IndexWriter,
    progress: Progress,
    options: ReadingOptions,
) -> None:
    """Index every trace within `file`, which is `size` bytes long (0 if unknown)."""
    unwrapper = Unwrapper(file, lambda done: progress("reading", done, size))
    catalogue = Catalogue(readable(source), [], [])
    for stream in unwrapper:
        try:
            parts = _index_stream(stream, out, progress, options)
        except Unreadable as error:
            fault = unwrapper.take_fault()
            catalogue.skipped.append((stream.member, _why(fault) if fault else error.kind))
            continue
        catalogue.parts += parts
        fault = unwrapper.take_fault()
        says_cut = any(problem.kind == CUT_OFF for problem in parts[0].problems)
        if not (says_cut and isinstance(fault, EOFError) and not stream.member):
            _charge(parts[0], fault)
    fault = unwrapper.take_fault()
    if catalogue.parts:
        _charge(catalogue.parts[-1], fault)
    elif fault:
        catalogue.skipped = [("", _why(fault))]
    out.finish(catalogue)


def peek_header(path: Path) -> dict[str, Any] | None:
    """The keys that come before a trace's first event; None if the file does not open as one."""
    with suppress(OSError, TraceError), path.open("rb") as file:
        for stream in Unwrapper(file, lambda _: None):
            with Content(stream) as content:
                return _format_of(content).read_header(content)
    return None


def _why(fault: Exception) -> ProblemKind:
    return damage(BAD_WRAPPING.code, f"is damaged or cut off: {fault}.")


def _charge(part: Part, fault: Exception | None) -> None:
    if fault and all(problem.kind != BAD_WRAPPING for problem in part.problems):
        part.problems = [*part.problems, Problem(BAD_WRAPPING, 1, str(fault))]


def _index_stream(
    stream: ByteStream, out: IndexWriter, progress: Progress, options: ReadingOptions
) -> list[Part]:
    with Content(stream) as content:
        file_format, writer = _format_of(content), PartWriter(out, progress, options)
        parts = [writer.close(built) for built in file_format.read(content, writer)]
        checksum = content.checksum()
    if not parts:
        raise Unreadable(_NO_WHOLE_EVENT if CUT_OFF in content.problems else _NO_EVENTS)
    metadata = file_format.metadata_of(writer.header)
    for part in parts:
        part.format, part.kind = file_format.name, part.kind or file_format.name
        part.role, part.member, part.metadata = file_format.role, stream.member, metadata
        part.rank = metadata.rank if part.rank is None else part.rank
        part.key = checksum if len(parts) == 1 else f"{checksum}-rank{part.rank}"
    parts[0].problems = [*content.problems.all(), *parts[0].problems]
    return parts


def _format_of(content: Content) -> Format:
    for file_format in all_formats():
        if file_format.recognises(content):
            return file_format
    raise Unreadable(lookalikes.describe(content.head), WHAT_WE_READ)
