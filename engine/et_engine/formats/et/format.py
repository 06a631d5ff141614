"""Tell an Execution Trace or an ET+, and read it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from et_engine.formats.et import metadata, versions
from et_engine.formats.interface import Format
from et_engine.formats.registry import register
from et_engine.model.metadata import Metadata
from et_engine.store.index import Role

if TYPE_CHECKING:
    from et_engine.build.tree import BuiltPart
    from et_engine.formats.content import Content
    from et_engine.formats.output import PartWriter

_HEAD = re.compile(rb'"schema": *"\d')


class EtFormat(Format):
    name = "et"
    description = "an Execution Trace"
    role = Role.GRAPH
    suffixes = (".json",)
    reads_document = True

    def resembles(self, head: bytes) -> bool:
        return _HEAD.search(head) is not None

    def recognises(self, content: Content) -> bool:
        document = content.document
        if document.array != "nodes":
            return False
        return "schema" in document.header or b'"rf_id"' in document.peek(1 << 16)

    def read(self, content: Content, out: PartWriter) -> Iterator[BuiltPart]:
        from et_engine.formats.et import plus_tree, reader, tree

        nodes = reader.read_nodes(content.document, out.keep)
        out.header = content.document.header
        if len(text := out.text()):
            build = plus_tree.build if nodes.has_times else tree.build
            yield build(nodes, text, str(out.header.get("pid", 0)), content.problems, out.put)

    def read_header(self, content: Content) -> dict[str, Any] | None:
        return content.document.header

    def metadata_of(self, header: dict[str, Any]) -> Metadata:
        return metadata.metadata_of(header)

    def version_fault(self, header: dict[str, Any]) -> str | None:
        stated = header.get("schema")
        return "The schema version is missing" if stated is None else versions.fault_of(stated)


register(EtFormat())
