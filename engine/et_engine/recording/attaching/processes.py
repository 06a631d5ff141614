"""What Linux says of a process and of those under it."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from et_engine.base.errors import TraceError

_PROC = Path("/proc")


@dataclass(frozen=True)
class JobProcess:
    pid: int
    parent: int
    environment: dict[str, str]
    """As it was when the process started."""

    @property
    def is_running(self) -> bool:
        return _parent_of(self.pid) is not None

    @property
    def has_torch(self) -> bool:
        with suppress(OSError):
            return b"libtorch_cpu" in (_PROC / str(self.pid) / "maps").read_bytes()
        return False

    @property
    def shares_our_network(self) -> bool:
        return (_PROC / str(self.pid) / "ns/net").samefile(_PROC / "self/ns/net")

    @property
    def working_folder(self) -> Path:
        return _PROC / str(self.pid) / "cwd"


def process_tree(pid: int) -> list[JobProcess]:
    """This process, and then all of the user's under it."""
    if not (_PROC / "self").exists():
        raise TraceError("Attaching needs Linux.")
    if (parent := _parent_of(pid)) is None:
        raise TraceError(f"There is no process {pid}.")
    if not _is_ours(pid):
        raise TraceError(f"Process {pid} is another user's. Only a job's owner can attach to it.")
    children: dict[int | None, list[int]] = defaultdict(list)
    for entry in _PROC.glob("[0-9]*"):
        children[_parent_of(int(entry.name))].append(int(entry.name))
    tree = [JobProcess(pid, parent, _environment(pid))]
    for each in tree:
        under = (child for child in sorted(children[each.pid]) if child != os.getpid())
        tree.extend(JobProcess(c, each.pid, _environment(c)) for c in under if _is_ours(c))
    return tree


def _parent_of(pid: int) -> int | None:
    """None if it has ended."""
    with suppress(OSError, ValueError):
        state, parent, *_ = (_PROC / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()
        return None if state == b"Z" else int(parent)
    return None


def _is_ours(pid: int) -> bool:
    with suppress(OSError):
        return (_PROC / str(pid)).stat().st_uid == os.geteuid()
    return False


def _environment(pid: int) -> dict[str, str]:
    with suppress(OSError):
        entries = os.fsdecode((_PROC / str(pid) / "environ").read_bytes()).split("\0")
        return {name: value for name, _, value in (entry.partition("=") for entry in entries)}
    return {}
