"""The short way to a table, for a format whose events fit in a list."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from et_engine.arrays.types import NONE
from et_engine.base.problems import Problems
from et_engine.build import by_time
from et_engine.build.events import Events, Label
from et_engine.build.finish import finish
from et_engine.build.layout import Naming, lay_out
from et_engine.build.tree import CATEGORY_OF, BuiltPart, Put
from et_engine.model.schema import Kind


class FlatSpan(NamedTuple):
    """An event on a thread or, if its kind is a device's, on the stream `tid` of device `pid`."""

    kind: Kind
    name: str
    pid: str
    tid: str
    start_ns: int
    dur_ns: int
    correlation: int = NONE
    """Shared by a device event and the call that launched it."""


def build_spans(spans: Sequence[FlatSpan], problems: Problems, put: Put) -> BuiltPart:
    """Nest and finish the spans of one rank, of which there must be at least one."""
    codes: dict[Label, int] = {}
    labelled = (Label("X", span.kind.name, span.name, span.pid, span.tid) for span in spans)
    label = np.array([codes.setdefault(each, len(codes)) for each in labelled])
    numbers = np.array([(s.start_ns, s.dur_ns, s.correlation) for s in spans], np.int64)
    start, dur, correlation = numbers.T
    events = Events(list(codes), label, start, dur, correlation, np.arange(len(spans)))
    layout = lay_out(events.labels, range(len(codes)), _classify, Naming())
    return finish(by_time.arrange(events, layout, problems, put, has_text=False), put)


def _classify(label: Label) -> tuple[str, Kind]:
    kind = Kind[label.category]
    return CATEGORY_OF.get(kind, kind.label), kind
