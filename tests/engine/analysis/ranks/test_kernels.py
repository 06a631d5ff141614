"""Kernels that state no group or peer. Times are in milliseconds, worked by hand."""

import itertools

import pytest

from tests.build import kernel, kineto_text, launch, op, run_json, step
from tests.engine.analysis.ranks.jobs import MS, Simulation, folder_of

SEND_RECV = "ncclDevKernel_SendRecv(ncclDevKernelArgsStorage<4096ul>)"
_numbers = itertools.count(1)


def batch(start, end, *messages, name=SEND_RECV):
    """A kernel, launched just after a note of each of its messages."""
    number, at, events = next(_numbers), start * MS, []
    for place, (verb, peer) in enumerate(messages):
        facts = {"Collective name": verb, "In msg nelems": 10, "dtype": "Float"}
        facts["Dst Rank" if verb == "send" else "Src Rank"] = peer
        events.append(op("record_param_comms", at - 9000 + 1000 * place, 500, **facts))
    return [*events, launch(at - 2000, 1000, number), kernel(name, at, (end - start) * MS, number)]


def job(*ranks):
    files = {}
    for rank, events in enumerate(ranks):
        info = {"rank": rank, "world_size": len(ranks)}
        files[f"{rank}.json"] = kineto_text(step(1, 0, 100 * MS), *events, distributedInfo=info)
    return folder_of(files)


def calls(folder, *keys):
    rows = run_json("collectives", folder, "--calls")["rows"]
    return [(*(row[key] for key in keys), row["wait_ns"] and row["wait_ns"] / MS) for row in rows]


def offsets(folder):
    return [row["clock_offset_ns"] for row in run_json("ranks", folder)["rows"]]


def test_each_message_of_a_batch_pairs_with_its_own_peer():
    folder = job(
        batch(10, 11, ("send", 1)) + batch(20, 41, ("send", 1), ("recv", 1)),
        batch(1, 31, ("recv", 0), ("recv", 2)) + batch(40, 41, ("recv", 0), ("send", 0)),
        batch(30, 31, ("send", 1)),
    )
    assert calls(folder, "kind", "peer", "bytes", "last_rank") == [
        ("send", 1, 40, 0, 0),
        ("send_recv", 1, 80, 1, 20),
        ("send_recv", None, 80, 2, 29),
        ("send_recv", 0, 80, 1, 0),
        ("send", 1, 40, 2, 0),
    ]
    assert offsets(folder) == [0, 0, 0]


def test_with_no_peers_stated_only_those_that_end_together_pair_and_no_clock_moves():
    folder = job(batch(10, 11), batch(1, 11) + batch(20, 21), batch(1, 21) + batch(50, 51))
    assert calls(folder, "last_rank") == [(0, 0), (0, 9), (1, 0), (1, 19), (None, None)]
    assert not any(offsets(folder))


@pytest.mark.parametrize(
    ("name", "kind", "backend", "wait"),
    [
        (
            "void (anonymous namespace)::multimem_all_reduce_kernel<8>()",
            "all_reduce",
            "symm_mem",
            4,
        ),
        ("void <unnamed>::multimem_all_reduce_kernel<(int)8>()", "all_reduce", "symm_mem", 4),
        ("void flashinfer::allreduce_fusion_kernel_oneshot<1>()", "all_reduce", "flashinfer", 4),
        ("void deep_ep::intranode::notify_dispatch<8>(int*)", "barrier", "deepep", 4),
        ("void deep_ep::internode_ll::combine<false>(int*)", "all_to_all", "deepep", None),
        ("nvshmemi_proxy_rma_entrypoint(void*)", "unknown", "nvshmem", None),
    ],
)
def test_a_library_kernel_is_matched_only_if_its_ranks_leave_together(name, kind, backend, wait):
    folder = job(batch(1, 6, name=name), batch(5, 6, name=name))
    assert calls(folder, "kind", "backend")[0] == (kind, backend, wait)


def test_groups_of_a_library_that_overlap_in_time_stay_apart():
    spans = (1, 6), (5, 6), (2, 9), (8, 9)
    folder = job(*(batch(*span, name="vllm::cross_device_reduce_1stage") for span in spans))
    assert calls(folder, "last_rank") == [(1, 4), (1, 0), (3, 6), (3, 0)]


def test_replicas_share_no_collective_and_their_peers_are_ranks_of_the_job():
    files = {}
    for replica, late in enumerate((2, 7)):
        pair = Simulation(2)
        pair.compute(1, late * MS)
        pair.collective(MS)
        pair.comm(0, MS, "send", **{"Dst Rank": 1})
        pair.comm(1, MS, "recv", **{"Src Rank": 0})
        for rank in pair.ranks:
            text = pair.text(rank).replace(f'"pid": 10{rank}', f'"pid": 1{replica}{rank}')
            files[f"17.5-TP-{rank}-DP-{replica}.trace.json"] = text
    assert calls(folder_of(files), "rank", "peer", "last_rank") == [
        *((0, None, 1, 2), (0, 1, 0, 0), (1, None, 1, 0), (1, 0, 0, 0)),
        *((2, None, 3, 7), (2, 3, 2, 0), (3, None, 3, 0), (3, 2, 2, 0)),
    ]
