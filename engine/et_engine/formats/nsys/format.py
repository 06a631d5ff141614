"""Tell an Nsight Systems report or its SQLite export, and read it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from et_engine.formats.interface import Format
from et_engine.formats.kineto import metadata as chrome_header
from et_engine.formats.registry import register
from et_engine.model.metadata import Metadata

if TYPE_CHECKING:
    from et_engine.build.tree import BuiltPart
    from et_engine.formats.content import Content
    from et_engine.formats.output import PartWriter

_DATABASE = b"SQLite format 3\0"
_REPORT = b"NVIDIA Tegra Profiler Report"
_SCHEMA = re.compile(r"[23]\.\d+\.\d+")
_NO_FLAG = "no flag adds it here: record with torch.profiler and"


class NsysFormat(Format):
    name = "nsys"
    description = "an Nsight Systems export"
    suffixes = (".sqlite", ".nsys-rep")
    knows_ranks = False
    how_to_add = {  # noqa: RUF012
        "gpu": "--trace=cuda,nvtx,osrt",
        "steps": "--trace=cuda,nvtx, with an NVTX range around each iteration",
        "shapes": f"{_NO_FLAG} record_shapes=True",
        "source": f"{_NO_FLAG} with_stack=True",
        "memory": f"{_NO_FLAG} profile_memory=True",
        "dataflow": f"{_NO_FLAG} an ExecutionTraceObserver",
        "replay": "--pytorch=autograd-shapes-nvtx, or use emit_nvtx(record_shapes=True)",
        "ops": "--pytorch=autograd-nvtx",
        "functions": "an NVTX range around each of your own functions",
        "warm_up": "--capture-range=cudaProfilerApi, and torch.cuda.profiler.start() after them",
    }

    def resembles(self, head: bytes) -> bool:
        return head.startswith((_DATABASE, _REPORT))

    def recognises(self, content: Content) -> bool:
        if not content.head.startswith(_DATABASE):
            return content.head.startswith(_REPORT)
        from et_engine.formats.nsys.database import open_database
        from et_engine.formats.nsys.reader import is_export

        with open_database(content.path) as database:
            return is_export(database)

    def read(self, content: Content, out: PartWriter) -> Iterable[BuiltPart]:
        from et_engine.formats.nsys import header, ranks, reader, report
        from et_engine.formats.nsys.database import open_database

        is_report = content.head.startswith(_REPORT)
        path = content.enter_context(report.exported(content.path)) if is_report else content.path
        with open_database(path) as database:
            capture = reader.read_capture(database, out.keep, content.problems)
            out.header = header.read_header(database) | {"record_shapes": capture.has_shapes}
        return ranks.build(capture, content.problems, out.put)

    def metadata_of(self, header: dict[str, Any]) -> Metadata:
        stated = chrome_header.metadata_of(header)
        return Metadata(
            devices=stated.devices,
            base_ns=stated.base_ns,
            options={"record_shapes": header["record_shapes"]},
            versions={"Nsight Systems": header["exporter"]} if header["exporter"] else {},
            schema=header["schema"],
            profiler="nsys profile",
        )

    def version_fault(self, header: dict[str, Any]) -> str | None:
        if (stated := header["schema"]) is None or _SCHEMA.fullmatch(stated):
            return None
        return f"The export's schema is {stated!r:.40}, not 2.x or 3.x"


register(NsysFormat())
