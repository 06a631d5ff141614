"""Flight recorder dumps of simulated jobs, with data, tensor and pipeline groups."""

import json
import pickle
from collections import Counter
from dataclasses import dataclass, replace
from itertools import product

START_NS = 1_700_000_000 * 10**9


@dataclass(frozen=True)
class Op:
    group: tuple[str, tuple[int, ...]]
    """Its description and members."""
    name: str
    size: int = 8
    peer: int | None = None


def programs(data, pipeline, tensor, steps=3):
    """Each rank's calls, in order."""

    def rank(p, d, t):
        return (p * data + d) * tensor + t

    world = ("default_pg", tuple(range(data * pipeline * tensor)))
    result = []
    for p, d, t in product(range(pipeline), range(data), range(tensor)):
        tp = ("TENSOR", tuple(rank(p, d, each) for each in range(tensor)))
        dp = ("DATA", tuple(rank(p, each, t) for each in range(data)))
        pp = ("PIPELINE", tuple(rank(each, d, t) for each in range(pipeline)))
        step = []
        for way, name in ((1, "_all_gather_base"), (-1, "all_reduce")):
            if 0 <= p - way < pipeline:
                step.append(Op(pp, "recv", peer=rank(p - way, d, t)))
            if tensor > 1:
                step += [Op(tp, name), Op(tp, "_reduce_scatter_base", 16)]
            if 0 <= p + way < pipeline:
                step.append(Op(pp, "send", peer=rank(p + way, d, t)))
        if data > 1:
            step.append(Op(dp, "all_reduce", 64))
        result.append([*step, Op(world, "all_reduce", 1)] * steps)
    return result


def run_until_stuck(calls, limits=None):
    """How many calls each rank completes, if none gets past its limit."""
    done = [0] * len(calls)

    def next_of(rank):
        limit = (limits or {}).get(rank, len(calls[rank]))
        return calls[rank][done[rank]] if done[rank] < limit else None

    moved = True
    while moved:
        moved = False
        for rank in range(len(calls)):
            if not (op := next_of(rank)):
                continue
            if op.peer is None:
                party, wanted = op.group[1], op
                others = party
            else:
                party, others = (rank, op.peer), [op.peer]
                wanted = replace(op, name="recv" if op.name == "send" else "send", peer=rank)
            if all(next_of(other) == wanted for other in others):
                moved = True
                for member in party:
                    done[member] += 1
    return done


def dumps(calls, done, issued, *, backend="nccl", keep=2000, only_active=False):
    """By rank, as torch writes them. A gloo call that was issued and not done has timed out."""
    groups = sorted({op.group for ops in calls for op in ops}, key=lambda g: g[0] != "default_pg")
    names = {group: str(number) for number, group in enumerate(groups)}
    is_gloo = backend == "gloo"
    result = {}
    for rank, ops in enumerate(calls):
        own = [group for group in groups if rank in group[1]]
        counts, status, entries = Counter(), {}, []
        for at, op in enumerate(ops[: issued[rank]]):
            is_p2p, local = op.peer is not None, own.index(op.group)
            counts[local, is_p2p] += 1
            counters = status.setdefault(str(local), {"last_completed_collective": -1})
            counters["last_enqueued_collective"] = counts[local, is_p2p]
            if at < done[rank] or is_gloo:
                counters["last_completed_collective"] = counts[local, is_p2p]
            name = f"{backend}:{op.name}"
            if is_p2p:
                arrow = "->" if op.name == "send" else "<-"
                name += f" {op.group[1].index(rank)}{arrow}{op.group[1].index(op.peer)}"
            entry = {
                "record_id": at,
                "pg_id": local,
                "process_group": (names[op.group], op.group[0]),
                "collective_seq_id": counts[local, False],
                "p2p_seq_id": counts[local, True],
                "op_id": counts[local, False] + counts[local, True],
                "profiling_name": name,
                "time_created_ns": START_NS + at * 10**6,
                "input_sizes": [[op.size]],
                "input_dtypes": ["Float"],
                "state": "completed" if at < done[rank] and not is_gloo else "scheduled",
                "retired": at < done[rank] or is_gloo,
                "timeout_ms": 600_000,
                "is_p2p": is_p2p,
                "frames": [{"name": op.name, "filename": "train.py", "line": 7}],
            }
            entries.append(entry)
        config = {names[g]: {"desc": g[0], "ranks": str(list(g[1]))} for g in own}
        result[rank] = {
            "version": "2.10",
            "pg_config": {"": {"desc": "", "ranks": "[]"}} if is_gloo else config,
            "pg_status": status,
            "entries": [e for e in entries[-keep:] if not (only_active and e["retired"])],
        }
    return result


def asleep(calls, rank, at, ahead=1, **options):
    """The dumps of a job in which `rank` stops before its call `at`."""
    done = run_until_stuck(calls, {rank: at})
    issued = [at if each == rank else count + ahead for each, count in enumerate(done)]
    return dumps(calls, done, issued, **options)


def save(by_rank, folder, *, as_json=True):
    for rank, dump in by_rank.items():
        if as_json:
            (folder / f"rank-{rank}.flight.json").write_text(json.dumps(dump, sort_keys=True))
        else:
            (folder / f"nccl_trace_rank_{rank}").write_bytes(pickle.dumps(dump, 2))
    return folder
