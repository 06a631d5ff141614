"""Stand in for dynolog, which a job that was started with KINETO_USE_DAEMON=1 asks for orders."""

import errno
import os
import socket
import struct
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, chdir, contextmanager, suppress
from pathlib import Path

from et_engine.base.errors import TraceError
from et_engine.recording import files
from et_engine.recording.attaching.order import Order, RankDelivery
from et_engine.recording.attaching.processes import JobProcess
from et_engine.recording.sockets import CREDENTIALS, Peer

_FOLDER = "KINETO_IPC_SOCKET_DIR"
_SHARED_ADDRESS = "\0dynolog\0"
"""Where Kineto asks if it is given no folder. It is abstract, and the last byte is part of it."""
_HEADER = struct.Struct("Q32s")
_KIND = struct.Struct("i")
_ACTIVITIES = 2
"""The bit of a request's kind that says that the process is free to record a trace."""
_SECONDS_TO_ASK = 60
"""Kineto asks every 5."""
_SECONDS_FOR_THE_REST = 15
_SECONDS_TO_HINT = 20


def users(tree: list[JobProcess]) -> list[JobProcess]:
    return [each for each in tree if "KINETO_USE_DAEMON" in each.environment and each.has_torch]


def record(tree: list[JobProcess], order: Order) -> list[RankDelivery]:
    for flag in ("together", "memory", "indices"):
        if getattr(order, flag):
            raise TraceError(f"--{flag} needs a job that runs under `et-tui record --on-demand`.")
    ranks = _launched_ranks(users(tree))
    candidates = ranks or users(tree)
    if not candidates:
        raise TraceError(f"Process {tree[0].pid} ended before it could be recorded.")
    order.folder.mkdir(parents=True, exist_ok=True)
    with (
        _listening(candidates[0]) as server,
        tempfile.TemporaryDirectory(prefix=".recording-", dir=order.folder.absolute()) as scratch,
    ):
        if not set(scratch).isdisjoint("#=\n"):
            raise TraceError("Kineto cannot write to a path that has # or = in it.")
        order.tell("Waiting for Kineto, which asks for orders every 5 s.")
        traces = _serve(server, candidates, bool(ranks), Path(scratch), order)
        deliveries = []
        for at, each in enumerate(ranks or [each for each in candidates if each.pid in traces]):
            rank = int(each.environment["RANK"]) if ranks else at
            target = files.path_of(order.folder, rank, files.KINETO)
            if each.pid in traces:
                files.publish(traces[each.pid].read_bytes(), target, order.replace)
                order.tell(
                    f"rank {rank}: Process {each.pid} wrote {target}. There is no Execution Trace."
                )
            else:
                order.tell(f"rank {rank}: It ended before it had recorded its steps.")
            deliveries.append(RankDelivery(rank, [target] if each.pid in traces else []))
    return deliveries


def _launched_ranks(processes: list[JobProcess]) -> list[JobProcess]:
    """Those that a launcher gave a rank, without their data loaders' workers."""
    ranked = {each.pid: each for each in processes if each.environment.get("RANK", "").isdecimal()}
    return [each for each in ranked.values() if each.parent not in ranked]


@contextmanager
def _listening(process: JobProcess) -> Iterator[socket.socket]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server, ExitStack() as cleanup:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        server.settimeout(0.2)
        try:
            if folder := process.environment.get(_FOLDER):
                # Kineto ends the process if an answer's address does not begin with this very text.
                _bind_file(server, f"{folder}/dynolog", process.working_folder.resolve(), cleanup)
            elif process.shares_our_network:
                server.bind(_SHARED_ADDRESS)
            else:
                raise TraceError(
                    f"Process {process.pid} has a network of its own, as in a container.",
                    f"Attach from within it, or start the job with {_FOLDER} set.",
                )
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise TraceError(
                    "Another program, such as dynolog, is listening where the job asks.",
                    f"Use `dyno gputrace`, or start the job with {_FOLDER} set to your own folder.",
                ) from error
            raise TraceError(f"Cannot listen for Kineto: {error.strerror or error}.") from error
        yield server


def _bind_file(server: socket.socket, address: str, start: Path, cleanup: ExitStack) -> None:
    with chdir(start):
        _remove_if_stale(address)
        server.bind(address)
    path = start / address
    cleanup.callback(_remove_if_same, path, files.stamp(path))
    path.chmod(0o600)


def _remove_if_same(path: Path, stamp: tuple[int, int]) -> None:
    with suppress(OSError):
        if files.stamp(path) == stamp:
            path.unlink()


def _remove_if_stale(address: str) -> None:
    """To connect a datagram socket sends nothing, so its owner does not notice."""
    if Path(address).is_socket():
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            if probe.connect_ex(address) == errno.ECONNREFUSED:
                Path(address).unlink()


def _serve(
    server: socket.socket, processes: list[JobProcess], are_ranks: bool, scratch: Path, order: Order
) -> dict[int, Path]:
    """The trace of each process that wrote one. Unless all `are_ranks`, some may take no step."""
    unheard, traces = {each.pid for each in processes}, dict[int, Path]()
    began = delivered = time.monotonic()
    has_hinted = bool(order.seconds)

    def trace_of(pid: int) -> Path:
        return scratch / f"trace_{pid}.json"  # It is renamed to this when whole.

    def config_for(pid: int) -> bytes:
        """Kineto drops an order that comes before the first step, so it is given each time."""
        unheard.discard(pid)
        return b"" if trace_of(pid).exists() else _config(scratch / "trace.json", order)

    while True:
        running = {each.pid for each in processes if each.is_running}
        for each in processes:
            if each.pid not in traces and files.has_text(trace_of(each.pid)):
                traces[each.pid], delivered = trace_of(each.pid), time.monotonic()
        now = time.monotonic()
        awaited = running - traces.keys()
        if traces and not are_ranks:
            awaited = set() if now - delivered > _SECONDS_FOR_THE_REST else awaited - unheard
        if not awaited:
            return traces
        is_silent = bool(awaited & unheard) if are_ranks else awaited <= unheard
        if is_silent and now - began > _SECONDS_TO_ASK:
            raise TraceError(f"Kineto in process {min(awaited & unheard)} never asked for orders.")
        if not has_hinted and not traces and now - began > _SECONDS_TO_HINT:
            has_hinted = True
            order.tell("Waiting for an optimizer to step. If the job has none, pass --seconds.")
        order.check_time("Kineto's trace")
        with suppress(OSError):  # Nobody has asked, or the one who did is gone.
            _answer(server, running, config_for)


def _answer(server: socket.socket, job: set[int], config_for: Callable[[int], bytes]) -> None:
    """Processes of other jobs and users are sent nothing."""
    message, ancillary, _, sender = server.recvmsg(4096, socket.CMSG_SPACE(CREDENTIALS.size))
    if len(message) < _HEADER.size + _KIND.size or not (sender and ancillary):
        return
    if _HEADER.unpack_from(message)[1].partition(b"\0")[0] != b"req":
        return
    peer = Peer(*CREDENTIALS.unpack(ancillary[0][2]))
    if peer.uid != os.geteuid() or peer.pid not in job:
        return
    is_free = _KIND.unpack_from(message, _HEADER.size)[0] & _ACTIVITIES
    text = config_for(peer.pid) if is_free else b""
    if isinstance(sender, str):  # A path, which may be relative. An abstract address is bytes.
        sender = str(Path(f"/proc/{peer.pid}/cwd", sender))
    server.sendto(_HEADER.pack(len(text), b"req") + text, sender)


def _config(trace: Path, order: Order) -> bytes:
    settings: dict[str, object] = {
        "ACTIVITIES_LOG_FILE": trace,
        "PROFILE_REPORT_INPUT_SHAPES": "true",
        "PROFILE_WITH_STACK": str(order.stacks).lower(),
        # Unless this is 0, a job that has taken no step yet is recorded for that long instead.
        "ACTIVITIES_DURATION_MSECS": round((order.seconds or 0) * 1000),
    }
    if order.seconds:
        settings["PROFILE_START_TIME"] = 0
    else:
        settings["ACTIVITIES_ITERATIONS"] = order.steps
        settings["PROFILE_START_ITERATION"] = 0
        settings["PROFILE_START_ITERATION_ROUNDUP"] = 1
    return os.fsencode("".join(f"{name}={value}\n" for name, value in settings.items()))
