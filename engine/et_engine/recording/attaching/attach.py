"""Find out how a job can be asked, and ask it."""

import time

from et_engine.base.errors import TraceError
from et_engine.recording import files
from et_engine.recording.attaching import kineto_daemon, waiting_job
from et_engine.recording.attaching.order import Order, RankDelivery
from et_engine.recording.attaching.processes import JobProcess, process_tree
from et_engine.recording.launch import TRACES, recording_in

_HOW = "Start the job with `et-tui record --on-demand -- COMMAND`, or with KINETO_USE_DAEMON=1."
_SECONDS_TO_START = 2


def attach(pid: int, order: Order) -> list[RankDelivery]:
    """Record `pid` and the ranks under it. An earlier recording stays if that fails."""
    earlier = {path: files.stamp(path) for path in recording_in(order.folder, TRACES)}
    if earlier and not order.replace:
        raise TraceError(
            f"{order.folder} already holds a recording: {min(earlier).name}.",
            "Pass another folder to -o, or --force to replace it.",
        )
    deliveries = _ask(pid, order)
    if any(each.paths for each in deliveries):
        for path in recording_in(order.folder, TRACES):
            if earlier.get(path) == files.stamp(path):
                files.remove(path)
    return sorted(deliveries)


def _ask(pid: int, order: Order) -> list[RankDelivery]:
    """`record` may have been started a moment ago, and have no child yet."""
    give_up = time.monotonic() + _SECONDS_TO_START
    while True:
        tree = process_tree(pid)
        if waiting_job.scratch_folders(tree):
            return waiting_job.record(pid, order)
        if kineto_daemon.users(tree):
            return kineto_daemon.record(tree, order)
        if time.monotonic() > give_up:
            raise TraceError(f"Process {pid} cannot be attached to: {_lack(tree)}.", _HOW)
        time.sleep(0.2)


def _lack(tree: list[JobProcess]) -> str:
    if any("ET_TUI_RECORD" in each.environment for each in tree):
        return "`et-tui record` started it without --on-demand"
    if not any(each.has_torch for each in tree):
        return "neither it nor any process under it has loaded PyTorch"
    return "it was started with neither `record --on-demand` nor KINETO_USE_DAEMON=1"
