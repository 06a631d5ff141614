"""Read a pickle of plain data. No class, function or persistent id is ever looked up.

The standard library has two unpicklers. The one in C trusts the file: five bytes make it fill a
memo of 64 GiB, and hashing nested tuples overflows its stack. So it gets only pickles whose every
opcode is known to be harmless, as PyTorch's are. The rest go to the slower one in Python.
"""

import gc
import io
import pickle
import re
import struct
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, ClassVar, Literal, NoReturn

from et_engine.base.limits import OverLimit
from et_engine.base.problems import Unreadable, damage

MAX_BYTES = 4 << 30
MAX_NESTING = 32
MAX_VALUES_PER_BYTE = 16
"""A shared value counts each time that it is used."""

NAMES_CODE = damage(
    "pickle-names-code", "is a pickle that names a class or function, so it was not loaded."
)
BROKEN = damage("broken-pickle", "is a pickle that is cut off or damaged.")

_KEYS: dict[Literal["snapshot", "flight"], bytes] = {
    "snapshot": rb"segments|device_traces|allocator_settings|external_annotations",
    "flight": rb"pg_config|pg_status|entries|nccl_comm_state",
}
_LENGTH_BYTES = {b"X": 4, b"B": 4, b"\x8d": 8, b"\x8e": 8}
"""The opcodes of long strings, and the width of the length that follows each."""


def pickle_kind(head: bytes) -> Literal["snapshot", "flight"] | None:
    """Which of PyTorch's pickles begins so, going by the first of their keys that appears."""
    if not re.match(rb"\x80[\x02-\x05]", head):
        return None
    found = [
        (match.start(), kind)
        for kind, keys in _KEYS.items()
        if (match := re.search(rb"(?:\x8c.|X.\0\0\0)(?:%b)" % keys, head, re.DOTALL))
    ]
    return min(found)[1] if found else None


def load_plain(chunks: Iterable[bytes], max_bytes: int = MAX_BYTES, *, walk: bool = True) -> Any:
    """The value in a pickle. Raises `Unreadable` or `OverLimit`.

    With `walk=False`, lists and dicts may be of any depth or contain themselves. That saves a
    pass, for a caller that follows fixed keys and never prints, compares or copies a container.
    """
    buffer = io.BytesIO()
    for chunk in chunks:
        buffer.write(chunk)
        if buffer.tell() > max_bytes:
            raise OverLimit(f"is a pickle of more than {max_bytes >> 20:,} MiB.")
    data = buffer.getvalue()
    collecting = gc.isenabled()
    gc.disable()  # It would scan the growing heap again and again.
    try:
        value = (_Quick(_Whole(data)) if _is_harmless(data) else _Careful(io.BytesIO(data))).load()
        if walk:
            _count([[value]], 0, MAX_VALUES_PER_BYTE * len(data))
    except (
        pickle.UnpicklingError,
        struct.error,
        ArithmeticError,
        AttributeError,
        EOFError,
        LookupError,
        TypeError,
        ValueError,
    ):
        raise Unreadable(BROKEN) from None
    finally:
        if collecting:
            gc.enable()
    return value


def _refuse(*_: Any, **__: Any) -> NoReturn:
    raise Unreadable(NAMES_CODE)


class _Quick(pickle.Unpickler):
    find_class = persistent_load = _refuse


class _Whole:
    """Gives all the bytes at once, so that no frame can shift where an opcode begins."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def read(self, _size: int = -1, /) -> bytes:
        data, self._data = self._data, b""
        return data

    readline = read


def _flat_tuple(load: Callable[[Any], None]) -> Callable[[Any], None]:
    def checked(unpickler: Any) -> None:
        load(unpickler)
        made = unpickler.stack[-1]
        if len(made) > 1024 or any(isinstance(item, tuple | frozenset) for item in made):
            raise OverLimit("is a pickle with nested or very long tuples.")

    return checked


def _unexpected(_: object) -> NoReturn:
    raise pickle.UnpicklingError


class _Careful(pickle._Unpickler):
    find_class = persistent_load = get_extension = _refuse
    dispatch: ClassVar[dict[int, Callable[[Any], None]]] = {
        **pickle._Unpickler.dispatch,
        **{code: _flat_tuple(pickle._Unpickler.dispatch[code]) for code in b"t\x85\x86\x87\x91"},
        # BUILD, BYTEARRAY8 (which allocates before it reads) and READONLY_BUFFER.
        **dict.fromkeys(b"b\x96\x98", _unexpected),
    }


def _is_harmless(data: bytes) -> bool:
    opcodes = _harmless_opcodes(len(data).bit_length(), data.startswith(b"\x80\x02"))
    at = 0
    while at < len(data) and (run := opcodes.match(data, at)):
        at = run.end()
        code = data[at : at + 1]
        if code in _LENGTH_BYTES:
            start = at + 1 + _LENGTH_BYTES[code]
            at = start + int.from_bytes(data[at + 1 : start], "little")
        elif code == pickle.STOP:
            return True
        else:
            break
    if len(data) > 1 << 20 and not data.endswith(pickle.STOP):
        raise EOFError  # Without the wait for the slower unpickler to find that.
    return False


@cache
def _harmless_opcodes(size_bits: int, from_cpp: bool) -> re.Pattern[bytes]:
    """A run of opcodes that make scalars, lists, dicts, and pairs that cannot nest further."""

    def counted(gap: bytes, below: int) -> bytes:
        return b"(?:%b)" % b"|".join(rb"\x%02x%b.{%d}" % (n, gap, n) for n in range(below))

    # No index in the memo is much greater than the file's length.
    whole, bits = divmod(min(max(size_bits, 8), 31), 8)
    long_put = rb"r%b[\0-\x%02x]%b" % (b"." * whole, (1 << bits) - 1, rb"\0" * (3 - whole))
    text = b"X" + counted(rb"\0\0\0", 256) if from_cpp else rb"\x8c" + counted(b"", 256)
    pair = b""
    if from_cpp:
        # A pair that may hold a pair is buried at once, so it cannot be stored to nest again.
        put = rb"(?:q.|%b|)" % long_put
        pair = rb"(?:%b(?:h.|j....|%b)%b\x86(?=[hjXu])|)" % (put, text, put)
    opcodes = [
        b"h." + pair,
        b"j...." + pair,
        rb"[\x94(}\]uesaN)\x88\x89]",
        rb"K.(?:K.\x86|)",
        b"M..",
        b"J....",
        rb"\x8a" + counted(b"", 10),
        text + pair,
        b"q.",
        long_put,
        rb"[G\x95].{8}",
        rb"\x80[\x02-\x05]",
    ]
    return re.compile(b"(?:%b)*+" % b"|".join(opcodes), re.DOTALL)


def _count(containers: list[Any], depth: int, budget: int) -> int:
    """Take the values below `containers` from `budget`, and return what is left."""
    if depth > MAX_NESTING:
        raise OverLimit(f"is a pickle nested more than {MAX_NESTING} levels deep.")
    for start in range(0, len(containers), 256):
        some = containers[start : start + 256]
        budget -= sum(map(len, some))
        if budget < 0:
            raise OverLimit("is a pickle whose shared values repeat too often.")
        # What the collector does not track holds only scalars.
        if inner := list(filter(gc.is_tracked, gc.get_referents(*some))):
            budget = _count(inner, depth + 1, budget)
    return budget
