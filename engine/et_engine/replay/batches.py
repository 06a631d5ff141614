"""Which sends and receives start together, as they do in `batch_isend_irecv`.

NCCL runs a rank's batches one after another, and a send ends only once its receive has started. So
two ranks that each send before they receive hang, unless both calls are in one batch.
"""

from collections import deque

from et_engine.replay.protocol import Call, tensors_in


def batch_messages(ranks: list[list[Call]], pairs: list[tuple[Call, Call]]) -> None:
    """Set `batched` and `deferred` on each rank's messages. `pairs` are their two ends."""
    other_end = {id(one): other for pair in pairs for one, other in (pair, pair[::-1])}
    _defer_what_would_hang([_adjacent(calls) for calls in ranks], other_end)


def _adjacent(calls: list[Call]) -> deque[list[Call]]:
    """Batches of the messages with no op between them, short of one that needs another's tensor."""
    batches: deque[list[Call]] = deque()
    previous = None
    sent: set[tuple[int, int]] = set()
    received: set[tuple[int, int]] = set()
    for call in (call for call in calls if call.will_run):
        message = call.collective
        if message is None or not message.is_message:
            previous = None
            continue
        places = {(t.storage, t.offset) for t in tensors_in(call.args) if t.storage is not None}
        receives = message.function == "irecv"
        if previous is None or places & received or (receives and places & sent):
            batches.append([])
            sent, received = set(), set()
        else:
            previous.batched = True
        batches[-1].append(call)
        (received if receives else sent).update(places)
        previous = message
    return batches


def _defer_what_would_hang(queues: list[deque[list[Call]]], other_end: dict[int, Call]) -> None:
    """Play the batches through. Where ranks wait in a circle, one joins its batch to its next."""
    rank_of = {id(c): rank for rank, queue in enumerate(queues) for batch in queue for c in batch}
    started = {id(call) for queue in queues if queue for call in queue[0]}
    for first, own in enumerate(queues):
        while own:
            rank, seen = first, set[int]()
            while rank not in seen:
                seen.add(rank)
                ends = (id(other_end[id(call)]) for call in queues[rank][0])
                if (awaited := next((end for end in ends if end not in started), None)) is None:
                    queues[rank].popleft()
                    break
                rank = rank_of[awaited]
            else:
                held = queues[rank].popleft()
                assert held[-1].collective is not None
                held[-1].collective.deferred = True
                queues[rank][0][:0] = held
            started.update(map(id, queues[rank][0] if queues[rank] else ()))
