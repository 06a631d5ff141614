"""Ask the ranks of a job that runs under `record --on-demand`."""

import json
import math
import os
import select
import socket
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from et_engine.base.errors import TraceError
from et_engine.recording import sockets
from et_engine.recording.attaching.order import Order, RankDelivery
from et_engine.recording.attaching.processes import JobProcess, process_tree

_SECONDS_TO_AGREE = 0.5
"""Time for the request to reach every rank, before the step at which all begin."""
_LEAD_STEPS = 4
_POLL_SECONDS = 0.3


class _Listener(NamedTuple):
    pid: int
    connection: socket.socket
    rank: int
    ranks_here: int
    is_at_work: bool
    step: int
    step_seconds: float


def scratch_folders(tree: list[JobProcess]) -> set[Path]:
    found = set()
    for each in tree:
        with suppress(ValueError, KeyError, TypeError):
            options = json.loads(each.environment["ET_TUI_RECORD"])
            if options["on_demand"]:
                found.add(Path(options["silence"]).parent)
    return found


def record(pid: int, order: Order) -> list[RankDelivery]:
    if order.seconds:
        raise TraceError("A job under `record --on-demand` is recorded by --steps, not --seconds.")
    with ExitStack() as connections:
        ranks = _wait_for_ranks(pid, order, connections)
        if len({each.rank for each in ranks}) < len(ranks):
            pids = ", ".join(str(each.pid) for each in ranks)
            raise TraceError(
                f"Processes {pids} are not ranks of one job.", "Attach to one of them."
            )
        names = ("steps", "together", "stacks", "memory", "indices", "replace")
        options = {name: getattr(order, name) for name in names}
        options["folder"] = str(order.folder.absolute())
        for each, start in zip(ranks, _starts(ranks), strict=True):
            with suppress(OSError):  # Its silence will be reported.
                sockets.send(each.connection, start=start, options=options)
        order.tell(f"Asked {', '.join(f'rank {each.rank}' for each in ranks)}.")
        return _collect(ranks, order)


def _wait_for_ranks(pid: int, order: Order, connections: ExitStack) -> list[_Listener]:
    has_told = False
    while True:
        with ExitStack() as attempt:
            tree = process_tree(pid)
            asked = (
                _greet(sockets.request_socket(folder, each.pid), each.pid, order, attempt)
                for folder in scratch_folders(tree)
                for each in tree
            )
            found = list(filter(None, asked))
            ranks = [each for each in found if each.is_at_work] or found
            if ranks and (len(ranks) >= ranks[0].ranks_here or _is_one_rank(tree[0])):
                connections.push(attempt.pop_all())
                return sorted(ranks, key=lambda each: each.rank)
        if not has_told:
            has_told = True
            order.tell("Waiting for every rank to make its model.")
        order.check_time("the job to make its model")
        time.sleep(_POLL_SECONDS)
        if not tree[0].is_running:
            raise TraceError(f"Process {pid} ended before it could be recorded.")


def _is_one_rank(process: JobProcess) -> bool:
    return "LOCAL_RANK" in process.environment


def _greet(path: Path, pid: int, order: Order, connections: ExitStack) -> _Listener | None:
    if not path.exists():
        return None
    connection = connections.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
    with suppress(OSError, ValueError, TypeError), sockets.address_of(path) as address:
        connection.connect(address)
        if sockets.peer_of(connection).uid == os.geteuid():
            while not select.select([connection], [], [], _POLL_SECONDS)[0]:
                order.check_time(f"process {pid} to answer")
            return _Listener(pid, connection, **sockets.receive(connection))
    return None


def _starts(ranks: list[_Listener]) -> list[int]:
    """The same step for all, but for a rank that counts its steps differently."""
    pace = min((each.step_seconds for each in ranks if each.step_seconds), default=math.inf)
    lead = _LEAD_STEPS
    if len(ranks) > 1:
        lead += int(_SECONDS_TO_AGREE / pace)
    latest = max(each.step for each in ranks)
    return [(latest if latest - each.step <= 4 * lead else each.step) + lead for each in ranks]


def _collect(ranks: list[_Listener], order: Order) -> list[RankDelivery]:
    waiting, deliveries = {each.connection: each.rank for each in ranks}, []
    while waiting:
        order.check_time("the job's steps")
        for connection in select.select(list(waiting), [], [], _POLL_SECONDS)[0]:
            rank, answer = waiting.pop(connection), {}
            with suppress(OSError, ValueError):
                answer = sockets.receive(connection)
            line = answer.get("line", "It ended before it had recorded a step.")
            order.tell(line if line.startswith("rank ") else f"rank {rank}: {line}")
            deliveries.append(RankDelivery(rank, list(map(Path, answer.get("paths", ())))))
    return deliveries
