"""A toy timeline: `#lines RANK`, then lines of `KIND NAME PID TID START_NS DUR_NS CORRELATION`."""

from et_engine.base.problems import damage
from et_engine.build.spans import FlatSpan, build_spans
from et_engine.formats.interface import Format
from et_engine.formats.registry import register
from et_engine.model.metadata import Metadata
from et_engine.model.schema import Kind

BAD_LINE = damage("bad-line", "A line could not be read, and was dropped")


class Lines(Format):
    name = "lines"
    description = "a list of spans"
    suffixes = (".lines",)

    def resembles(self, head):
        return head.startswith(b"#lines ")

    def read(self, content, out):
        first, *lines = b"".join(content.chunks).decode().splitlines()
        out.header = {"rank": int(first.split()[1])}
        spans = []
        for number, line in enumerate(lines, 2):
            try:
                kind, name, pid, tid, start, dur, correlation = line.split()
                numbers = int(start), int(dur), int(correlation)
                spans.append(FlatSpan(Kind[kind], name, pid, tid, *numbers))
            except (KeyError, ValueError):
                content.problems.add(BAD_LINE, f"at line {number}")
        if spans:
            yield build_spans(spans, content.problems, out.put)

    def metadata_of(self, header):
        return Metadata(rank=header["rank"])


register(Lines())
