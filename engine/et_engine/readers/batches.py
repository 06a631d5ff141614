"""Decode a document in batches: here at first and wherever it needs repair, else on all cores."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import TypeVar

import msgspec

from et_engine import processes
from et_engine.readers import crew
from et_engine.readers.json_stream import Document
from et_engine.readers.pieces import Block, Decoder

E = TypeVar("E")
B = TypeVar("B")

BLOCK = 1 << 21
"""Bytes of text in one batch."""
BLOCKS_ALONE = 4
"""A file no longer than this is read before new processes could start. Copies are quicker."""


def batches(
    document: Document,
    decoder: Decoder[E],
    pack: Callable[[Iterable[tuple[bytes, list[E]]]], B],
    batch: type[B],
) -> Iterator[B]:
    """What `pack` makes of each block, in order. Its module must call `pieces.serve` when run."""
    members, alone = crew.size(), 1 if processes.can_copy() else BLOCKS_ALONE
    with crew.Crew(pack.__module__, members or 1) as helpers:
        while not document.ended:
            for _ in range(alone):
                if document.ended:
                    return
                yield pack(document.pieces(decoder, BLOCK))
            shared = 0
            for answer in _shared_out(document, helpers, 2 * members):
                shared += 1
                yield msgspec.msgpack.decode(answer, type=batch)
            # Work sent out beyond a damaged block is wasted, so back off where those are many.
            alone = 1 if shared > 2 * members else min(2 * alone, 256)


def _shared_out(document: Document, helpers: crew.Crew, ahead: int) -> Iterator[bytes]:
    """Answers in order, up to the last block of the file or the first that does not parse."""
    waiting: deque[tuple[tuple[Block, bytes], Future[bytes]]] = deque()
    while True:
        while len(waiting) < ahead and (block := document.take_block(BLOCK)):
            waiting.append((block, helpers.submit(block[0])))
        if not waiting or not (answer := waiting[0][1].result()):
            break
        waiting.popleft()
        yield answer
    for _, future in waiting:
        future.cancel()
    document.put_back(b"".join(text for (parts, comma), _ in waiting for text in (*parts, comma)))
