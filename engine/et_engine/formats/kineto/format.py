"""Tell a Kineto trace, and read it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from et_engine.formats.interface import Format
from et_engine.formats.kineto import metadata
from et_engine.formats.registry import register
from et_engine.model.metadata import Metadata

if TYPE_CHECKING:
    from et_engine.build.tree import BuiltPart
    from et_engine.formats.content import Content
    from et_engine.formats.output import PartWriter

_HEAD = re.compile(rb'"traceEvents"|"schemaVersion"|"ph": *"')


class KinetoFormat(Format):
    name = "kineto"
    description = "a Kineto trace"
    suffixes = (".json", ".jsonl")
    reads_document = True

    def resembles(self, head: bytes) -> bool:
        return _HEAD.search(head) is not None

    def recognises(self, content: Content) -> bool:
        document = content.document
        if document.array == "":
            return b'"ph"' in document.peek(1 << 16)
        return document.array == "traceEvents"

    def read(self, content: Content, out: PartWriter) -> Iterable[BuiltPart]:
        from et_engine.formats.kineto import ranks, reader

        events = reader.read_events(content.document, out.keep, out.previewer)
        out.header = content.document.header
        return ranks.build(events, out.text(), content.problems, out.put)

    def read_header(self, content: Content) -> dict[str, Any] | None:
        return content.document.header

    def metadata_of(self, header: dict[str, Any]) -> Metadata:
        return metadata.metadata_of(header)

    def version_fault(self, header: dict[str, Any]) -> str | None:
        stated = header.get("schemaVersion")
        return None if stated in (None, 1) else f"schemaVersion is {stated!r:.40}, not 1"


register(KinetoFormat())
