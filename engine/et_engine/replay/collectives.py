"""Turn each rank's `c10d::` calls into collectives that the workers of one run can complete.

A call that its peers would never join must not be sent, or it would hang. So a group shrinks to
the ranks that are present, and a call with no match on those runs in a group of one.
"""

import math
from collections import defaultdict
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from et_engine.replay.batches import batch_messages
from et_engine.replay.comms_metadata import collective_record
from et_engine.replay.plan import Draft
from et_engine.replay.protocol import Call, CollectiveCall, Lost, Tensor, flatten, tensors_in

_FUNCTIONS = {
    # The c10d op: its function in torch.distributed, and which of its arguments hold tensors.
    "allreduce_": ("all_reduce", 1),
    "allreduce_coalesced_": ("all_reduce", 1),
    "broadcast_": ("broadcast", 1),
    "reduce_": ("reduce", 1),
    "allgather_": ("all_gather", 2),
    "_allgather_base_": ("all_gather_into_tensor", 2),
    "allgather_into_tensor_coalesced_": ("all_gather_into_tensor", 2),
    "reduce_scatter_": ("reduce_scatter", 2),
    "_reduce_scatter_base_": ("reduce_scatter_tensor", 2),
    "reduce_scatter_tensor_coalesced_": ("reduce_scatter_tensor", 2),
    "alltoall_base_": ("all_to_all_single", 2),
    "alltoall_": ("all_to_all", 2),
    "gather_": ("gather", 2),
    "scatter_": ("scatter", 2),
    "barrier": ("barrier", 0),
    "send": ("isend", 1),
    "recv_": ("irecv", 1),
}
_PEER_ARGUMENT = {
    # The option that names a root or a peer, and where the c10d op has it.
    "broadcast": ("src", 2),
    "reduce": ("dst", 3),
    "gather": ("dst", 3),
    "scatter": ("src", 3),
    "isend": ("dst", 2),
    "irecv": ("src", 2),
}
_LISTS_BY_RANK = {"all_gather": 0, "gather": 0, "reduce_scatter": 1, "scatter": 1}
"""The argument that holds, for each tensor of the other, a tensor for each rank."""
_NOT_REBUILT = "this collective cannot be rebuilt from what was recorded"
_DAMAGE = (TypeError, ValueError, LookupError, AttributeError, ZeroDivisionError)


@dataclass
class _Participant:
    """One rank's part in a collective."""

    worker: int
    call: Call
    function: str
    place: int
    """Its rank within the recorded group."""
    size: int | None
    """Of the recorded group."""
    peer: int | None = None
    tensors: list[Any] = field(default_factory=list)


def match_collectives(drafts: list[Draft]) -> None:
    """Give each `c10d::` call its `collective` and the arguments for it, or skip it."""
    groups: dict[Any, dict[int, list[_Participant]]] = defaultdict(lambda: defaultdict(list))
    messages: dict[Any, dict[str, list[_Participant]]] = defaultdict(
        lambda: {"isend": [], "irecv": []}
    )
    for worker, draft in enumerate(drafts):
        for call in draft.calls:
            if not call.name.startswith("c10d::") or call.status != "ran":
                continue
            try:
                group, side = _read(worker, draft, call)
            except _DAMAGE:
                _skip(call, _NOT_REBUILT)
                continue
            if side.function in ("isend", "irecv"):
                ends = (side.place, side.peer)
                route = ends if side.function == "isend" else ends[::-1]
                messages[group, route][side.function].append(side)
            else:
                groups[group][worker].append(side)
    for members in groups.values():
        _match_group(list(members.values()))
    pairs = [
        pair
        for sides in messages.values()
        for pair in _match_messages(sides["isend"], sides["irecv"], len(drafts))
    ]
    batch_messages([draft.calls for draft in drafts], pairs)


def _read(worker: int, draft: Draft, call: Call) -> tuple[Any, _Participant]:
    function, count = _FUNCTIONS[call.name.removeprefix("c10d::")]
    name, start, stride, size = _group_of(draft, call)
    side = _Participant(worker, call, function, (draft.share.rank - start) // stride, size)
    side.tensors = [arg if isinstance(arg, list) else [arg] for arg in call.args[:count]]
    if function == "all_to_all":
        side.tensors = [[tensors] for tensors in side.tensors]
    if function in _LISTS_BY_RANK:
        at = _LISTS_BY_RANK[function]
        if isinstance(call.args[at], Lost):  # Kineto drops nested lists. Take equal parts.
            side.tensors[at] = [[_apart(one)] for one in side.tensors[1 - at]]
    if function in _PEER_ARGUMENT:
        side.peer = int(call.args[_PEER_ARGUMENT[function][1]])
    if count and not all(isinstance(leaf, Tensor) for leaf in flatten(side.tensors)):
        raise ValueError("The shapes were lost.")
    return (name, start, stride), side


def _group_of(draft: Draft, call: Call) -> tuple[str, int, int, int | None]:
    """The group's name, first rank, stride and size. Gloo records none: then it is the world."""
    trace = draft.share.trace
    facts = collective_record(trace, call.node)
    world = trace.metadata.world_size
    size = world if facts.group_size is None else facts.group_size
    return facts.group or "", max(facts.first_rank or 0, 0), max(facts.rank_stride or 1, 1), size


def _match_group(members: list[list[_Participant]]) -> None:
    """The nth call of each member belongs together, for as long as they agree."""
    matched = 0
    for sides in zip(*members, strict=False):
        if not _join(list(sides)):
            break
        matched += 1
    for side in (side for member in members for side in member[matched:]):
        if not _join([side]):
            _skip(side.call, _NOT_REBUILT)
        elif len(members) > 1:
            side.call.status = "substituted"
            side.call.reason = "ran in a group of one: the other ranks have no call to match it"


def _join(sides: list[_Participant]) -> bool:
    """Make one collective of these sides, if they fit together."""
    try:
        forms = [_form(side, sides) for side in sides]
        if len({_signature(side, form) for side, form in zip(sides, forms, strict=True)}) > 1:
            return False
        if not _amounts_agree(sides[0].function, forms):
            return False
    except _DAMAGE:
        return False
    for side, (tensors, options) in zip(sides, forms, strict=True):
        call = side.call
        call.collective = CollectiveCall(side.function, [each.worker for each in sides], options)
        call.args, call.outputs = tensors, []
        if len(sides) < (side.size or 2):
            among = f"{len(sides)} of its {side.size} ranks" if side.size else "a group of one"
            call.status, call.reason = "substituted", f"ran in {among}".replace("in 1 ", "on 1 ")
    return True


Form = tuple[list[Any], dict[str, Any]]
"""The tensor arguments and the options of a call in torch.distributed."""


def _form(side: _Participant, sides: list[_Participant]) -> Form:
    """One side's arguments, cut down to the members that are present."""
    function, tensors, count = side.function, side.tensors, len(sides)
    places = [each.place for each in sides] if count > 1 else [side.place]
    options: dict[str, Any] = {}
    root = next((each for each in sides if each.place == side.peer), sides[0])
    if function in _PEER_ARGUMENT:
        options[_PEER_ARGUMENT[function][0]] = root.worker

    def present(listed: list[Any]) -> list[Any]:
        return [copy(listed[place % len(listed)]) for place in places]

    if function == "all_gather":
        tensors = [[present(listed) for listed in tensors[0]], tensors[1]]
    elif function == "reduce_scatter":
        tensors = [tensors[0], [present(listed) for listed in tensors[1]]]
    elif function == "all_to_all":
        tensors = [[present(listed[0])] for listed in tensors]
    elif function in ("gather", "scatter"):
        many, one = tensors if function == "gather" else tensors[::-1]
        listed = present(many[0]) if many and many[0] else [_apart(one[0]) for _ in sides]
        tensors = [one, [listed if side is root else None]]
    elif function in ("all_gather_into_tensor", "reduce_scatter_tensor"):
        big, small = tensors if function == "all_gather_into_tensor" else tensors[::-1]
        big = [_flat(b, count * _numel(s)) for b, s in zip(big, small, strict=True)]
        small = [_flat(tensor, _numel(tensor)) for tensor in small]
        tensors = [big, small] if function == "all_gather_into_tensor" else [small, big]
    elif function == "all_to_all_single":
        names, flat = ("output_split_sizes", "input_split_sizes"), []
        for name, (tensor,), rows in zip(names, tensors, side.call.args[3:5], strict=True):
            even = [_numel(tensor) // (side.size or count)]
            options[name] = present([int(n) * math.prod(tensor.shape[1:]) for n in rows] or even)
            flat.append([_flat(tensor, sum(options[name]))])
        tensors = flat
    return tensors, options


def _signature(side: _Participant, form: Form) -> tuple[Any, ...]:
    """What must be equal on all sides. A difference in size would abort gloo."""
    varies = side.function.startswith("all_to_all")
    tensors = tensors_in(form[0][:1] if side.function in ("gather", "scatter") else form[0])
    sizes = ((tensor.dtype, 0 if varies else _numel(tensor)) for tensor in tensors)
    return side.function, side.peer, *sizes


def _amounts_agree(function: str, forms: list[Form]) -> bool:
    """In an all-to-all, each side must expect what each other sends."""
    if function == "all_to_all":
        expects, sends = ([[*map(_numel, form[0][at][0])] for form in forms] for at in (0, 1))
    elif function == "all_to_all_single":
        expects, sends = (
            [form[1][f"{end}_split_sizes"] for form in forms] for end in ("output", "input")
        )
    else:
        return True
    return expects == [list(column) for column in zip(*sends, strict=True)]


def _match_messages(
    sends: list[_Participant], receives: list[_Participant], workers: int
) -> list[tuple[Call, Call]]:
    """Pair the nth send of a route with its nth receive, and skip what is left over."""
    pairs = []
    for send, receive in zip(sends, receives, strict=False):
        same = [[(t.dtype, _numel(t)) for t in tensors_in(s.tensors)] for s in (send, receive)]
        if same[0] != same[1] or send.worker == receive.worker:
            break
        for side, other in ((send, receive), (receive, send)):
            peer = {_PEER_ARGUMENT[side.function][0]: other.worker}
            side.call.collective = CollectiveCall(side.function, list(range(workers)), peer)
            side.call.args, side.call.outputs = side.tensors, []
            side.call.reason = "its time is that of starting the transfer"
        pairs.append((send.call, receive.call))
    for side in (*sends, *receives):
        if side.call.collective is None:
            _skip(side.call, "the other end of this message is not in the replay")
    return pairs


def _skip(call: Call, reason: str) -> None:
    call.status, call.reason, call.args, call.outputs = "skipped", reason, [], []


def _numel(tensor: Tensor) -> int:
    return math.prod(tensor.shape)


def _flat(tensor: Tensor, length: int) -> Tensor:
    return replace(tensor, shape=[length], strides=[1], inferred=False)


def _apart(tensor: Tensor) -> Tensor:
    return replace(tensor, storage=None, offset=0)
