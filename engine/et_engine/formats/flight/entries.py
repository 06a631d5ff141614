"""A dump as torch's FlightRecorderDetail.hpp writes it, and which of its entries are over."""

from collections import Counter
from typing import Any

import msgspec

from et_engine.base.limits import OverLimit
from et_engine.base.problems import Unreadable, damage
from et_engine.formats.content import Content
from et_engine.formats.plain_pickle import load_plain

MAX_BYTES = 512 << 20
MALFORMED = damage("bad-dump", "is a flight recorder dump that is cut off or damaged.")


class RawEntry(msgspec.Struct, gc=False):
    profiling_name: str
    process_group: tuple[str, str] | None = None
    pg_id: int = 0
    record_id: int = -1
    collective_seq_id: int = 0
    seq_id: int = 0
    """Before torch 2.4, in place of the two others."""
    p2p_seq_id: int = 0
    op_id: int = 0
    is_p2p: bool = False
    state: str = "scheduled"
    retired: bool = False
    time_created_ns: int = 0
    timeout_ms: int = 0
    input_sizes: Any = ()
    input_dtypes: Any = ()
    frames: Any = ()
    is_batched: bool = False
    """Not in the file: whether it was issued together with the entry before it."""
    closer_id: int = -1
    """Not in the file: the id of the entry that closes its batch."""

    @property
    def last_id(self) -> int:
        return max(self.record_id, self.closer_id)


class RawGroup(msgspec.Struct):
    desc: str = ""
    ranks: str | list[int] = ""


class RawStatus(msgspec.Struct):
    last_enqueued_collective: int = -1
    last_completed_collective: int = -1


class RawDump(msgspec.Struct):
    entries: list[RawEntry] = []
    pg_config: dict[str, RawGroup] = {}
    pg_status: dict[int, RawStatus] = {}


def decode(content: Content) -> RawDump:
    """Not strictly, since the JSON has some of its numbers as strings."""
    if content.head.startswith(b"\x80"):
        return msgspec.convert(load_plain(content.chunks, MAX_BYTES), RawDump, strict=False)
    text = bytearray()
    for chunk in content.chunks:
        text += chunk
        if len(text) > MAX_BYTES:
            raise OverLimit(f"is a flight recorder dump of more than {MAX_BYTES >> 20} MiB.")
    try:
        return msgspec.json.decode(text.removeprefix(b"\xef\xbb\xbf"), type=RawDump, strict=False)
    except RecursionError:
        raise Unreadable(MALFORMED) from None


def settled(dump: RawDump) -> list[RawEntry]:
    """The entries with their true states, less those that only close a batch.

    The calls in a batch have no events, so they stay `scheduled` for ever. The `coalesced` entry
    after them has the state, but a dump of active calls leaves it out once it has completed.
    """
    pending = [each for each in dump.entries if each.state != "completed"]
    if not pending:
        return [each for each in dump.entries if not each.profiling_name.endswith(":coalesced")]
    sizes = Counter((each.pg_id, each.p2p_seq_id) for each in pending if each.is_p2p)
    closers: dict[tuple[int, bool, int], RawEntry] = {}
    done_up_to: dict[int, int] = {}
    kept: list[RawEntry] = []
    for entry in reversed(dump.entries):
        group = entry.pg_id
        seq = entry.p2p_seq_id if entry.is_p2p else entry.collective_seq_id
        key = (group, entry.is_p2p, seq)
        if entry.profiling_name.endswith(":coalesced"):
            # Some versions mark the end of a batch of messages as a collective.
            closers[key] = closers[group, True, entry.p2p_seq_id] = entry
            continue
        if entry.profiling_name.startswith("gloo:"):
            entry.state = "ended" if entry.retired else entry.state
        elif entry.state == "completed":
            if not entry.is_p2p:
                done_up_to.setdefault(group, seq)
        elif (closer := closers.get(key)) and _is_within(entry, closer, kept):
            entry.state, entry.closer_id = closer.state, closer.record_id
            if kept and kept[-1].closer_id == closer.record_id:
                kept[-1].is_batched = True
        elif entry.is_p2p:
            # Outside batches, each op adds one to just one of the two counts.
            is_in_batch = sizes[group, seq] > 1 or entry.op_id > entry.collective_seq_id + seq
            if is_in_batch and _counted_as_done(dump, entry, seq):
                entry.state = "completed"
        elif seq < done_up_to.get(group, 0):  # A group's collectives run in order.
            entry.state = "completed"
        kept.append(entry)
    return kept[::-1]


def _is_within(entry: RawEntry, closer: RawEntry, later: list[RawEntry]) -> bool:
    """Whether nothing but the rest of the batch lies between `entry` and `closer`."""
    if later and later[-1].closer_id == closer.record_id:
        return True
    return entry.record_id + 1 == closer.record_id


def _counted_as_done(dump: RawDump, entry: RawEntry, seq: int) -> bool:
    status = dump.pg_status.get(entry.pg_id, RawStatus())
    return (
        seq <= status.last_completed_collective
        or status.last_completed_collective == status.last_enqueued_collective > 0
    )
