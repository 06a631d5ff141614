"""Decode a document in batches: here at first and wherever it needs repair, else on all cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from et_engine.formats.json.pieces import Block, Decoder, decode_block
from et_engine.formats.json.stream import Document
from et_engine.workers import tasks
from et_engine.workers.executor import result_of

if TYPE_CHECKING:
    from et_engine.workers.pool import Pool

E = TypeVar("E")
B = TypeVar("B")

BLOCK = 1 << 21
"""Bytes of text in one batch."""
BLOCKS_ALONE = 4
"""A file no longer than this starts no pool."""
BLOCKS_WHILE_STARTING = 64
"""At most so many more are decoded here until the first worker is ready."""
_MOST_WORKERS = 6  # With more, they wait for the one core that decompresses.


def batches(
    document: Document,
    decoder: Decoder[E],
    pack: Callable[[Iterable[tuple[bytes, list[E]]]], B],
) -> Iterator[B]:
    """What `pack`, a module's own function, makes of each block, in order."""

    def decoded_here() -> Iterator[B]:
        while not document.ended:
            yield pack(document.pieces(decoder, BLOCK))

    here = decoded_here()
    yield from islice(here, BLOCKS_ALONE)
    count = min(tasks.worker_count(), _MOST_WORKERS)
    if count > 1 and not document.ended:
        with tasks.local_pool(count, slot_bytes=BLOCK + BLOCK // 8) as pool:
            if pool:
                yield from _with_pool(document, here, pool, partial(decode_block, decoder, pack))
    yield from here


def _with_pool(
    document: Document,
    here: Iterator[B],
    pool: "Pool",
    decode: Callable[[bytes | memoryview], B | None],
) -> Iterator[B]:
    ready = pool.submit(decode, b"")
    for batch in islice(here, BLOCKS_WHILE_STARTING):
        yield batch
        if ready.done():
            break
    alone = 1
    while not document.ended:
        shared = 0
        for batch in _shared_out(document, pool, decode):
            shared += 1
            yield batch
        # Work sent out beyond a damaged block is wasted, so back off where those are many.
        alone = 1 if shared > pool.slots else min(2 * alone, 256)
        yield from islice(here, alone)


def _shared_out(
    document: Document, pool: "Pool", decode: Callable[[bytes | memoryview], B | None]
) -> Iterator[B]:
    """Batches in order, up to the last block of the file or the first that does not parse."""
    waiting: deque[tuple[tuple[Block, bytes], Future[B | None]]] = deque()
    while True:
        while len(waiting) < pool.slots and (block := document.take_block(BLOCK)):
            waiting.append((block, pool.submit_bytes(decode, block[0])))
        if not waiting or (batch := result_of(pool, waiting[0][1])) is None:
            break
        waiting.popleft()
        yield batch
    document.put_back(b"".join(text for (parts, comma), _ in waiting for text in (*parts, comma)))
