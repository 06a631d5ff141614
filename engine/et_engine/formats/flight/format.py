"""Tell a flight recorder dump, and read it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING

from et_engine.formats.interface import Format
from et_engine.formats.registry import register
from et_engine.store.index import Role

if TYPE_CHECKING:
    from et_engine.build.tree import BuiltPart
    from et_engine.formats.content import Content
    from et_engine.formats.output import PartWriter

_FIRST_KEY = re.compile(
    rb'(\xef\xbb\xbf)?\s*\{\s*"(version|entries|pg_\w+|nccl_\w+|comm_lib_version)"'
)
_OWN_KEY = re.compile(rb'"(pg_config|pg_status|collective_seq_id|profiling_name|nccl_comm_state)"')


class FlightFormat(Format):
    name = "flight"
    description = "a flight recorder dump"
    role = Role.NO_TREE
    instead = "Give its folder to `et-tui hang`."
    lies_beside_traces = True

    def resembles(self, head: bytes) -> bool:
        if head.startswith(b"\x80"):
            from et_engine.formats.plain_pickle import pickle_kind

            return pickle_kind(head) == "flight"
        return bool(_FIRST_KEY.match(head) and _OWN_KEY.search(head))

    def read(self, content: Content, out: PartWriter) -> Iterable[BuiltPart]:
        import msgspec

        from et_engine.formats.flight.reader import read_dump

        out.header = msgspec.to_builtins(read_dump(content))
        yield out.without_tree({}, names=[])


register(FlightFormat())
