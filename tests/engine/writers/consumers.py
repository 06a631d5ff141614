"""Small models of the programs that read our Chakra and ET+ files, as their source has them.

`simulate` follows ASTRA-sim's Workload.cc, HardwareResource.cc and CommunicatorGroup.cc, with a
ring for a network. `converter_sizes` follows Chakra's pytorch_node.py.
"""

import heapq
import itertools
import json
from collections import defaultdict

from tests.engine.formats.chakra import wire

_IMPLEMENTED = {0, 2, 5, 6, 7}


def simulate(ranks, bytes_per_us):
    """When each rank finishes, in µs, or None if it never does. Takes each rank's nodes."""
    waiting = [{node.id: node for node in nodes} for nodes in ranks]
    done, busy = [set() for _ in ranks], [set() for _ in ranks]
    groups = [{} for _ in ranks]
    arrived, events, order = defaultdict(list), [], itertools.count()
    finished = [None] * len(ranks)

    def start(rank, node, now):
        if node.type != wire.COLLECTIVE or node.attrs["comm_type"] == wire.BROADCAST:
            heapq.heappush(events, (now + node.duration, next(order), rank, node))
            return
        if node.attrs["comm_type"] not in _IMPLEMENTED:
            raise NotImplementedError("Unsupported collective comm type")
        name = node.attrs.get("pg_name", "0")
        members = range(len(ranks)) if name == "0" else groups[rank][int(name)]
        arrived[name].append((rank, node))
        if {each for each, _ in arrived[name]} == set(members):
            moved = 2 * node.attrs["comm_size"] * (len(members) - 1) / len(members)
            for member in arrived.pop(name):
                heapq.heappush(events, (now + moved / bytes_per_us, next(order), *member))

    def issue(rank, now):
        """One pass over the nodes that were free when it began."""
        free = [node for node in waiting[rank].values() if done[rank].issuperset(node.data_deps)]
        for node in sorted(free, key=lambda node: node.id):
            if _unit(node) in busy[rank]:
                continue
            del waiting[rank][node.id]
            if node.type == wire.METADATA:
                groups[rank] = _groups(node, len(ranks))
                done[rank].add(node.id)
            else:
                busy[rank].add(_unit(node))
                start(rank, node, now)

    for rank in range(len(ranks)):
        issue(rank, 0)
    while events:
        now, _, rank, node = heapq.heappop(events)
        busy[rank].remove(_unit(node))
        done[rank].add(node.id)
        issue(rank, now)
        if len(done[rank]) == len(ranks[rank]):
            finished[rank] = now
    return finished


def _unit(node):
    return "cpu" if node.attrs["is_cpu_op"] else "gpu" if node.type == wire.COMPUTE else "network"


def _groups(node, world):
    found = {}
    for group in json.loads(node.inputs[0][2:-2]):
        if (int(group["pg_name"]) + 1) * 1_000_000 >= 1 << 31:
            raise OverflowError(group["pg_name"])
        found[int(group["pg_name"])] = group["ranks"] or range(world)
    return found


class _ConverterNode:
    def __init__(self, fields):
        self.fields, self.pg_name = fields, fields.get("pg_name", "")
        for attr in fields["attrs"]:
            setattr(self, attr["name"], attr["value"])

    @property
    def comm_size(self):
        inputs, tensors = self.fields["inputs"], []
        for kind, value in zip(inputs["types"], inputs["values"], strict=True):
            if "Tensor" in kind:
                tensors += value if kind.startswith("GenericList[Tensor") else [value]
        return sum(tensor[3] * tensor[4] for tensor in tensors)


def converter_sizes(et_plus):
    """The size and group that the converter gives each NCCL kernel."""
    nodes = [_ConverterNode(fields) for fields in et_plus["nodes"]]
    kernels = [node for node in nodes if "cat" in node.fields and "nccl" in node.fields["name"]]
    return [(node.comm_size, node.pg_name) for node in kernels]
