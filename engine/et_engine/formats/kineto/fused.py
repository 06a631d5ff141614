"""Take apart a file whose ranks are told by each event's `args.rank`, as TraceLens fuses them."""

import msgspec
import numpy as np

from et_engine.arrays.types import NONE, Ints
from et_engine.build.events import Events, Label
from et_engine.model.entries import Entries
from et_engine.model.metadata import MOST_RANKS

_SAMPLES = 32
_AT_ONCE = 1 << 16


class _FusedArgs(msgspec.Struct, gc=False, frozen=True):
    rank: int = NONE
    pid_raw: int | str | None = None
    correlation_raw: int = NONE


class _FusedEvent(msgspec.Struct, gc=False):
    args: _FusedArgs = _FusedArgs()


def mark_ranks(events: Events, text: Entries) -> None:
    """Give the events of such a file their own pids and correlation ids, and mark each pid.

    The mark is the one that `tracks.merged_ranks` reads.
    """
    if not _is_fused(events, text):
        return
    codes: dict[tuple[int, int, int | str | None], int] = {}
    for first in range(0, len(events.label), _AT_ONCE):
        rows = slice(first, first + _AT_ONCE)
        args = _args(text, events.position[rows])
        events.label[rows] = [
            codes.setdefault((code, each.rank, each.pid_raw), len(codes))
            for code, each in zip(events.label[rows].tolist(), args, strict=True)
        ]
        raw = np.array([a.correlation_raw % 2**64 for a in args], np.uint64).view(np.int64)
        events.correlation[rows] = np.where(raw == NONE, events.correlation[rows], raw)
    old = events.labels
    marked = {key: _marked(old[key[0]], *key[1:]) for key in codes}
    by_pid = {old[key[0]].pid: pid for key, pid in marked.items() if pid}
    events.labels = []
    for (code, _, _), pid in marked.items():
        label = old[code]
        if pid is None and label.phase != "M":  # Metadata with no rank is the fusing tool's own.
            pid = by_pid.get(label.pid)
        events.labels.append(label._replace(pid=pid or label.pid))


def _is_fused(events: Events, text: Entries) -> bool:
    """Ops and kernels all state a rank, and not all the same one."""
    is_work = np.array([each.phase == "X" and each.category != "Trace" for each in events.labels])
    head = events.position[:_AT_ONCE][is_work.take(events.label[:_AT_ONCE])]
    if not len(head) or _args(text, head[:1])[0].rank == NONE:
        return False
    rows = np.flatnonzero(is_work.take(events.label))
    pid = np.unique([label.pid for label in events.labels], return_inverse=True)[1]
    of_each_pid = np.unique(pid.take(events.label[rows]), return_index=True)[1]
    spread = np.linspace(0, len(rows) - 1, _SAMPLES).astype(np.int64)
    sample = rows[np.union1d(of_each_pid, spread)]
    ranks = {each.rank for each in _args(text, events.position[sample])}
    return NONE not in ranks and len(ranks) > 1


def _args(text: Entries, positions: Ints) -> list[_FusedArgs]:
    return [event.args if event else _FusedArgs() for event in text.decode(positions, _FusedEvent)]


def _marked(label: Label, rank: int, pid: int | str | None) -> str | None:
    if not 0 <= rank < MOST_RANKS:
        return None
    return f"[rank{rank}] {label.pid if pid is None else pid}"
