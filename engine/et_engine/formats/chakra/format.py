"""Tell a Chakra file, and read it. Only reading imports protobuf."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from et_engine.base.problems import Unreadable, damage
from et_engine.formats.chakra import metadata
from et_engine.formats.chakra.kinds import is_chakra
from et_engine.formats.et import versions
from et_engine.formats.interface import Format
from et_engine.formats.registry import register
from et_engine.model.metadata import Metadata
from et_engine.store.index import Role

if TYPE_CHECKING:
    from et_engine.build.tree import BuiltPart
    from et_engine.formats.content import Content
    from et_engine.formats.output import PartWriter

_NO_WHOLE_NODE = damage(
    "no-whole-event", "is a Chakra file that is cut off or damaged before its first node."
)


class ChakraFormat(Format):
    name = "chakra"
    description = "a Chakra file"
    role = Role.GRAPH
    suffixes = (".et",)

    def resembles(self, head: bytes) -> bool:
        return is_chakra(head)

    def read(self, content: Content, out: PartWriter) -> Iterator[BuiltPart]:
        from et_engine.formats.chakra import reader, tree

        file = reader.read(content.chunks, out.keep, content.problems)
        out.header = file.header
        if file.records:
            yield tree.build(file, out.text(), content.problems, out.put)
        elif not file.is_whole:
            raise Unreadable(_NO_WHOLE_NODE)

    def read_header(self, content: Content) -> dict[str, Any] | None:
        from et_engine.formats.chakra import reader

        return reader.read_header(content.chunks)

    def metadata_of(self, header: dict[str, Any]) -> Metadata:
        return metadata.metadata_of(header)

    def version_fault(self, header: dict[str, Any]) -> str | None:
        stated = header.get("schema")  # Chakra's generators of synthetic workloads write none.
        return None if stated is None else versions.fault_of(stated)


register(ChakraFormat())
