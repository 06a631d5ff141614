"""Unix sockets in a folder of the job's own."""

from __future__ import annotations

import json
import os
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

CREDENTIALS = struct.Struct("iII")
_LONGEST_MESSAGE = 1 << 16


class Peer(NamedTuple):
    pid: int
    uid: int
    gid: int


def peer_of(connection: socket.socket) -> Peer:
    packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    return Peer(*CREDENTIALS.unpack(packed))


@contextmanager
def address_of(path: Path) -> Iterator[str]:
    """A short name for it: an address has room for 107 bytes, and TMPDIR may be longer."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def request_socket(scratch: Path, pid: int) -> Path:
    """Where a process under `record --on-demand` listens."""
    return scratch / f"{pid}.requests"


def send(connection: socket.socket, **message: object) -> None:
    connection.send(json.dumps(message).encode(), socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> dict[str, Any]:
    """Empty if the other end has closed."""
    return dict(json.loads(connection.recv(_LONGEST_MESSAGE) or "{}"))
