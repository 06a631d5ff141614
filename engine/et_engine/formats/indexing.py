"""Read one input from start to end, and write its index."""

import hashlib
import importlib
import json
import struct
from collections.abc import Iterable
from typing import IO, Any

import msgspec
import numpy as np
from isal import isal_zlib

from et_engine.arrays.types import Ints
from et_engine.base.problems import (
    CUT_OFF,
    Problem,
    ProblemKind,
    Problems,
    Unreadable,
    damage,
)
from et_engine.base.progress import Progress
from et_engine.formats import sniff
from et_engine.formats.archives import ByteStream, Unwrapper, readable
from et_engine.formats.chakra.kinds import is_chakra
from et_engine.formats.et import plus_tree
from et_engine.formats.et import reader as et
from et_engine.formats.et import tree as et_tree
from et_engine.formats.kineto import ranks
from et_engine.formats.kineto import reader as kineto
from et_engine.formats.kineto.tree import Put
from et_engine.store.index import Catalogue, IndexWriter, Part, Role, Section
from et_engine.store.tables import EntryWriter

BAD_WRAPPING = damage(
    "bad-wrapping",
    "The archive or compression is damaged; what was read may be incomplete or wrong",
)
_NO_WHOLE_EVENT = damage("no-whole-event", "ends before its first whole event.")
_NO_EVENTS = damage("no-events", "holds no events: the profiler recorded nothing.")
_IDENTIFYING = ("names", "name", "parent", "start", "dur", "source_id")

_Read = tuple[dict[str, Any], dict[str, Section], Iterable[tuple[Part, list[str]]]]
"""A file's header, where its text is stored, and each table's description and names."""


def write_index(
    file: IO[bytes], size: int, source: str, out: IndexWriter, progress: Progress
) -> None:
    """Index every trace within `file`, which is `size` bytes long (0 if unknown)."""
    unwrapper = Unwrapper(file, lambda done: progress("reading", done, size))
    catalogue = Catalogue(readable(source), [], [])
    for stream in unwrapper:
        try:
            parts = _index_stream(stream, out, progress)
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


def _why(fault: Exception) -> ProblemKind:
    return damage(BAD_WRAPPING.code, f"is damaged or cut off: {fault}.")


def _charge(part: Part, fault: Exception | None) -> None:
    if fault and all(problem.kind != BAD_WRAPPING for problem in part.problems):
        part.problems = [*part.problems, Problem(BAD_WRAPPING, 1, str(fault))]


def _index_stream(stream: ByteStream, out: IndexWriter, progress: Progress) -> list[Part]:
    problems = Problems()
    table = _ColumnWriter(out)
    read = _read_chakra if is_chakra(stream.head) else _read_json
    header, text_sections, built = read(stream, EntryWriter(out), problems, table.put)
    progress("nesting", 0, 0)
    parts = []
    for part, names in built:
        table.put("names", np.frombuffer(msgspec.json.encode(names), np.int8))
        part.identity, sections = table.close()
        part.sections, part.member = sections | text_sections, stream.member
        part.header = msgspec.Raw(json.dumps(_plain(header)).encode())
        part.format = "et" if part.kind == "linked" else part.kind
        part.role = Role.TIMELINE if part.format == "kineto" else Role.GRAPH
        metadata = importlib.import_module(f"et_engine.formats.{part.format}.metadata")
        part.metadata = metadata.metadata_of(_plain(header))
        part.rank = part.metadata.rank if part.rank is None else part.rank
        parts.append(part)
    if not parts:
        raise Unreadable(_NO_WHOLE_EVENT if CUT_OFF in problems else _NO_EVENTS)
    parts[0].problems = problems.all()
    return parts


def _read_json(stream: ByteStream, writer: EntryWriter, problems: Problems, put: Put) -> _Read:
    file_format, document = sniff.open_document(stream, problems)
    if file_format is sniff.Format.KINETO:
        events = kineto.read_events(document, writer.keep)
        text, sections = writer.finish()
        return document.header, sections, ranks.build(events, text, problems, put)
    nodes = et.read_nodes(document, writer.keep)
    text, sections = writer.finish()
    build = plus_tree.build if nodes.has_times else et_tree.build
    built = [build(nodes, text, _plain(document.header), problems, put)] if len(text) else []
    return document.header, sections, built


def _read_chakra(stream: ByteStream, writer: EntryWriter, problems: Problems, put: Put) -> _Read:
    from et_engine.formats.chakra import reader as chakra
    from et_engine.formats.chakra import (
        tree as chakra_tree,  # These import protobuf, which takes a while.
    )

    file = chakra.read(stream.chunks, writer.keep, problems)
    text, sections = writer.finish()
    if not file.records and not file.is_whole:
        raise Unreadable(
            damage(
                "no-whole-event",
                "is a Chakra file that is cut off or damaged before its first node.",
            )
        )
    built = [chakra_tree.build(file, text, problems, put)] if file.records else []
    return file.header, sections, built


class _ColumnWriter:
    """Stores the columns of one table after another, and digests what identifies each."""

    def __init__(self, out: IndexWriter) -> None:
        self._out = out
        self._sections: dict[str, Section] = {}
        self._crcs: dict[str, int] = {}

    def put(self, key: str, values: Ints) -> None:
        self._sections[key] = self._out.array(values)
        if key in _IDENTIFYING:
            self._crcs[key] = isal_zlib.crc32(np.ascontiguousarray(values).view(np.uint8).data)

    def close(self) -> tuple[str, dict[str, Section]]:
        digest = b"".join(struct.pack("<I", self._crcs[key]) for key in sorted(self._crcs))
        sections, self._sections, self._crcs = self._sections, {}, {}
        return hashlib.blake2b(digest, digest_size=12).hexdigest(), sections


def _plain(header: dict[str, Any]) -> Any:
    """The header without what strict JSON cannot hold: bare infinities and lone surrogates."""
    text = json.dumps(header, ensure_ascii=False).encode(errors="replace")
    return json.loads(text, parse_constant=str)
