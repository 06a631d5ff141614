"""A host thread that is blocked on communication. Times are in milliseconds, worked by hand."""

import subprocess
import sys

import pytest

from et_engine.job.opening import open_job
from tests import build
from tests.build import kineto_text, run_json
from tests.engine.analysis.ranks.jobs import MS, folder_of


def timed(make):
    def made(name, start, end, *args, **more):
        return make(name, round(start * MS), round((end - start) * MS), *args, **more)

    return made


op, annotation, step, kernel = map(timed, (build.op, build.annotation, build.step, build.kernel))


def message(verb, peer, start, end):
    """The op takes 1 ms, and the span opens in its last tenth."""
    inputs = {
        "Input type": ["TensorList", "", "Scalar", "Scalar"],
        "Input Dims": [[[8]], [], [], []],
        "Concrete Inputs": ["", "", str(peer), "0"],
    }
    name = "c10d::send" if verb == "send" else "c10d::recv_"
    return op(name, start, start + 1, **inputs), annotation(f"gloo:{verb}", start + 0.9, end)


def job(*ranks, groups=(), ahead=()):
    files = {}
    for rank, events in enumerate(ranks):
        info = {"rank": rank, "world_size": len(ranks), "backend": "gloo"}
        info["pg_config"] = [
            {"pg_name": str(name), "pg_size": len(members), "ranks": members}
            for name, members in enumerate([[*range(len(ranks))], *groups])
            if rank in members
        ]
        base = 10**18 + dict(ahead).get(rank, 0) * MS
        files[f"{rank}.json"] = kineto_text(*events, distributedInfo=info, baseTimeNanoseconds=base)
    return folder_of(files)


def figures(folder, *keys, command=("ranks",)):
    rows = run_json(*command, folder)["rows"]
    return [tuple(row[f"{key}_ns"] and row[f"{key}_ns"] / MS for key in keys) for row in rows]


def comm_in_path_and_verdict(folder, rank):
    path = run_json("critical-path", folder, "--rank", rank)["by_kind"]["cpu_comm"]
    verdict = run_json("summary", folder, "--rank", rank)["verdict"]
    return path / MS, verdict["parts"]["communication"] / MS


def reducing(queued, *more):
    return (
        step(1, 0, 100),
        op("aten::mm", 0, queued - 1),
        op("c10d::allreduce_", queued - 1, queued),
        annotation("gloo:all_reduce", queued, 80, tid=2),
        *more,
    )


def test_a_wait_in_wait_tensor_is_communication_and_not_the_op_around_it():
    waits = op("aten::add", 20, 90), op("_c10d_functional::wait_tensor", 21, 82)
    folder = job(reducing(10, *waits), reducing(70, op("aten::add", 80, 90)))
    # Rank 0 pauses from 10 to 20 with the collective in flight, but goes on before it is done.
    assert figures(folder, "compute", "comm", "idle") == [(10 + 9, 61, 20), (70 + 10, 10, 10)]
    assert run_json("ranks", folder)["straggler"] == 1
    # The path follows the collective from its start, and the verdict counts what it held up.
    assert comm_in_path_and_verdict(folder, 0) == (70 + 2, 61)


@pytest.mark.parametrize(
    ("around", "comm"),
    [("autograd::engine::evaluate_function: MmBackward0", 60), ("aten::mm", 0)],
)
def test_a_hook_of_the_backward_pass_can_wait_and_a_kernel_cannot(around, comm):
    folder = job(reducing(10, op(around, 20, 81)))
    assert figures(folder, "compute", "comm") == [(10 + 61 - comm, comm)]


PIPELINE = (
    (step(1, 0, 100), op("aten::mm", 0, 5), *message("send", 1, 5, 7), *message("send", 1, 8, 50)),
    (
        step(1, 0, 100),
        *message("recv", 0, 0, 7),
        *message("send", 2, 46, 95),  # After a sleep, and open during the next.
        *message("recv", 0, 48, 50),
        op("aten::mm", 50, 55),
        *message("send", 2, 90, 96),
        op("aten::mm", 91, 94),
    ),
    (step(1, 0, 100), *message("recv", 1, 0, 48), *message("recv", 1, 50, 92)),
)


def test_work_under_an_open_send_is_no_communication_and_a_starved_stage_waits():
    folder = job(*PIPELINE)
    assert figures(folder, "comm", "wait", "clock_offset") == [
        (1 + 41, 48 - 9, 0),
        (6 + 1 + 2, 5 - 1, 0),
        (47 + 41, (46 - 1) + (90 - 51), 0),
    ]
    assert run_json("ranks", folder)["straggler"] == 1
    for rank, comm in enumerate((42, 9, 88)):
        assert comm_in_path_and_verdict(folder, rank) == (comm, comm)


def test_the_transfer_of_a_message_is_over_when_either_side_is_done():
    transfers = figures(job(*PIPELINE), "transfer", command=("collectives", "--calls"))
    assert transfers == [(2,)] * 8


@pytest.mark.parametrize("ahead", [5000, -5000])
def test_messages_move_a_clock_that_cannot_be_right(ahead):
    (offset, wait) = figures(job(*PIPELINE, ahead={0: ahead}), "clock_offset", "wait")[1]
    assert (offset, wait) == (ahead, 4)


def test_a_sleep_straight_before_the_wait_is_told_by_the_partner():
    sender, receiver = message("send", 1, 0, 90), message("recv", 0, 0, 3)
    folder = job((step(1, 0, 100), *sender), (step(1, 0, 100), *receiver))
    assert figures(folder, "comm", "idle") == [(2, 97), (2, 97)]


@pytest.mark.parametrize(("early", "late"), [("recv", "send"), ("send", "recv")])
def test_a_thread_that_slept_through_its_message_was_not_waiting_before_it_came(early, late):
    sleeper, partner = message(early, 1, 0, 90), message(late, 0, 40, 43)
    folder = job((step(1, 0, 100), *sleeper), (step(1, 0, 100), *partner))
    assert figures(folder, "wait", "late", "comm") == [(0, 0, 3), (0, 0, 2)]
    assert run_json("summary", folder)["verdict"]["bound"] == "host-bound"
    assert run_json("summary", folder, "--rank", 0)["verdict"]["bound"] == "host-bound"
    pauses = run_json("findings", folder, "--rank", 0)["rows"]
    assert any("lasts 89.0 ms" in row["evidence"] for row in pauses)


def test_a_long_wait_stays_one_though_the_thread_is_slow_to_wake():
    receiver, sender = message("recv", 1, 0, 315), message("send", 0, 300, 303)
    folder = job((step(1, 0, 320), *receiver), (step(1, 0, 320), *sender))
    assert figures(folder, "wait", "comm")[0] == (299, 314)
    assert run_json("critical-path", folder)["ranks"][1]["critical_ns"] == 300 * MS


def test_a_peer_is_counted_within_the_group_in_which_it_answers():
    first = (step(1, 0, 100), *message("send", 1, 20, 23))
    second = (step(1, 0, 100), *message("recv", 0, 0, 23))
    folder = job(first, first, second, second, groups=[[0, 1], [2, 3], [0, 2], [1, 3]])
    rows = run_json("collectives", folder, "--calls")["rows"]
    assert [(row["peer"], row["wait_ns"] / MS) for row in rows] == [
        (2, 0),
        (3, 0),
        (0, 19),
        (1, 19),
    ]


def test_a_rank_in_fewer_groups_is_matched_with_the_others():
    folder = job(reducing(10), reducing(70), reducing(10), groups=[[0, 2]])
    assert figures(folder, "wait") == [(60,), (0,), (60,)]


def test_compute_on_one_gpu_hides_no_communication_on_another():
    events = (
        step(1, 0, 100),
        kernel("gemm", 0, 80, 1),
        kernel("ncclDevKernel_AllReduce_Sum", 0, 60, 2, device=1),
        kernel("fill", 0, 0.01, 3, device=2),  # A GPU that is only touched is in no mean.
    )
    assert figures(job(events), "compute", "comm", "idle") == [(40, 30, 30)]


def test_a_step_is_its_period_and_an_unfinished_one_is_in_no_mean():
    events = [step(3, 20, 20.01)]
    for number in (1, 2):
        at = 10 * (number - 1)
        events += [step(number, at, at + 10), op("aten::mm", at, at + 9)]
        events += [build.launch(at * MS, MS, number), kernel("gemm", 3 * at, 3 * at + 30, number)]
    folder = job(events, events)
    assert figures(folder, "step", "compute") == [(30, 30)] * 2
    assert run_json("ranks", folder, "--step", 3)["steps"] == [3]


def test_a_digest_needs_no_polars():
    script = (
        "import sys, pathlib\n"
        "from et_engine.analysis.ranks.digest import digest_of\n"
        "from et_engine.job.opening import open_job\n"
        "digest_of(open_job([pathlib.Path(sys.argv[1])]).sources[0])\n"
        "print(any(name.startswith('polars.') for name in sys.modules))"
    )
    path = job(*PIPELINE) / "1.json"
    open_job([path])  # Reading these times does need it.
    command = [sys.executable, "-c", script, path]
    assert subprocess.check_output(command, text=True) == "False\n"


@pytest.mark.parametrize("late", [0, 1])
@pytest.mark.parametrize("on_gpu", [False, True])
def test_one_collective_that_ranks_leave_apart_moves_no_clock(on_gpu, late):
    def collective(rank):
        end = 40 if rank == late else 30
        if on_gpu:
            facts = {"Collective name": "allreduce", "Process Group Name": "0", "Group size": 2}
            return kernel("ncclDevKernel_AllReduce", 0, end, 1, **facts)
        return annotation("gloo:all_reduce", 0, end, tid=2)

    def messages(rank):
        for start in (50, 100, 150):
            if on_gpu:
                verb, peer = [("send", "Dst Rank"), ("recv", "Src Rank")][rank]
                facts = {"Collective name": verb, peer: 1 - rank}
                yield kernel("ncclDevKernel_SendRecv", start, start + 2, start, **facts)
            else:
                yield from message(["send", "recv"][rank], 1 - rank, start, start + 2)

    folder = job(*([collective(rank), *messages(rank)] for rank in (0, 1)))
    rows = run_json("ranks", folder)["rows"]
    assert [(row["clock_offset_ns"], row["unmatched"]) for row in rows] == [(0, 0)] * 2
