"""Tell a memory snapshot, and read it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from et_engine.formats.interface import Format
from et_engine.formats.plain_pickle import pickle_kind
from et_engine.formats.registry import register
from et_engine.store.index import Role

if TYPE_CHECKING:
    from et_engine.build.tree import BuiltPart
    from et_engine.formats.content import Content
    from et_engine.formats.output import PartWriter

_JSON_HEAD = re.compile(
    rb'(?:\xef\xbb\xbf)?\s*\{\s*"(?:device_traces"|allocator_settings"|external_annotations"'
    rb'|segments"\s*:\s*\[\s*(?:\]\s*,\s*"device_traces"|\{[^{]*"(?:total_size|blocks)"))'
)


class SnapshotFormat(Format):
    name = "snapshot"
    description = "a PyTorch memory snapshot"
    role = Role.NO_TREE
    instead = "Run `et-tui memory` on it, or open it with `et-tui` alone."
    lies_beside_traces = True

    def resembles(self, head: bytes) -> bool:
        return pickle_kind(head) == "snapshot" or _JSON_HEAD.match(head) is not None

    def read(self, content: Content, out: PartWriter) -> Iterable[BuiltPart]:
        from et_engine.formats.snapshot import reader

        yield reader.read(content, out)


register(SnapshotFormat())
