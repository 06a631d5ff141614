"""Decode a stretch of Kineto events into packed columns.

This is the hot loop of loading. It also runs in the workers of the pool, and so
imports nothing that is slow to load.
"""

import itertools
import math
import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec

from et_engine.formats.json import pieces

Key = tuple[str, str, str, int | str, int | str]
"""An event's phase, category, name, pid and tid."""

FLOW = -1

_FLOWS = frozenset("sft")  # They only repeat correlation ids and sequence numbers.
_UsualCategory = (
    Literal["", "cpu_op", "python_function", "user_annotation", "cuda_runtime", "cuda_driver"]
    | Literal["kernel", "gpu_memcpy", "gpu_memset", "gpu_user_annotation", "cuda_sync"]
)


class _Args(msgspec.Struct, gc=False, frozen=True):
    correlation: int = -1


class _Fields(msgspec.Struct, gc=False):
    """What every event needs. The rest is decoded later, when asked for."""

    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: msgspec.Raw = msgspec.Raw(b"null")  # A float cannot hold epoch µs with three decimals.
    dur: float = math.nan
    args: _Args = _Args()


class Event(_Fields):
    ph: str = ""


# Nearly every event is one of the next three. Decoding them makes no new string for the phase or
# the category, and nothing at all of a flow's fields. Any other is read as an `Event`.
class _Span(_Fields, tag_field="ph", tag="X"):
    cat: _UsualCategory = ""
    pid: int = 0
    tid: int = 0


class _FlowStart(msgspec.Struct, gc=False, tag_field="ph", tag="s"):
    pass


class _FlowEnd(msgspec.Struct, gc=False, tag_field="ph", tag="f"):
    pass


DECODER = pieces.Decoder(Event, usual=_Span | _FlowStart | _FlowEnd)


class EventBatch(msgspec.Struct, array_like=True):
    """The events of a stretch, as the bytes of arrays. Flows are in `key` alone."""

    keys: list[Key]
    key: bytes
    """int32, into `keys`; or `FLOW`."""
    ts: bytes
    """A JSON array."""
    dur: bytes
    """float64."""
    correlation: bytes
    """int64."""
    texts: list[tuple[bytes, int]]
    """Each piece compressed, and the events in it."""


def batch_of(decoded: Iterable[tuple[bytes, Sequence[object]]]) -> EventBatch:
    """Pack pieces, each of which is its text and its events."""
    codes: dict[Key, int] = defaultdict(itertools.count().__next__)
    key, ts, dur, correlation, texts = [], [], [], [], []
    compress = pieces.compressor()
    for text, events in decoded:
        texts.append((compress(text), len(events)))
        keys, times, lengths, ids = [], [], [], []
        for e in events:  # One pass, which is quicker than a comprehension for each column.
            if type(e) is _Span:
                keys.append(codes["X", e.cat, e.name, e.pid, e.tid])
            elif type(e) is Event and e.ph not in _FLOWS:
                keys.append(codes[e.ph, e.cat, e.name, e.pid, e.tid])
            else:
                keys.append(FLOW)
                continue
            times.append(e.ts)
            lengths.append(e.dur)
            ids.append(e.args.correlation)
        key.append(_packed("i", keys))
        if times:
            ts.append(msgspec.json.encode(times)[1:-1])
            dur.append(_packed("d", lengths))
            try:
                correlation.append(_packed("q", ids))
            except struct.error:  # Unsigned ids. They are only ever compared, so they may wrap.
                correlation.append(_packed("Q", [each % 2**64 for each in ids]))
    columns = b"".join(key), b"[%b]" % b",".join(ts), b"".join(dur), b"".join(correlation)
    return EventBatch(list(codes), *columns, texts)


def _packed(code: str, values: Sequence[float]) -> bytes:
    return struct.Struct(f"{len(values)}{code}").pack(*values)  # Twice as quick as `array`.
