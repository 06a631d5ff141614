import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from et_engine.analysis.hang.culprits import find_hang
from et_engine.formats.flight.reader import read_dump
from et_engine.job.dumps import DumpedJob
from et_tui.subjects.hang.text import as_json
from tests.flight import START_NS, Op, asleep, dumps, programs, run_until_stuck

SECOND = 10**9
quick = settings(max_examples=60, derandomize=True, deadline=None)
shapes = st.tuples(*[st.integers(1, 3)] * 3).filter(lambda shape: max(shape) > 1)
buffers = st.sampled_from([{}, {"keep": 12}, {"only_active": True}])
ahead = st.integers(1, 6)


def hang_of(by_rank, world_size=None, after_ns=None, stacks=None):
    read = {
        rank: read_dump(SimpleNamespace(head=b"{", chunks=[json.dumps(dump).encode()]))
        for rank, dump in by_rank.items()
    }
    written = {} if after_ns is None else dict.fromkeys(read, START_NS + after_ns)
    return find_hang(DumpedJob(read, world_size or len(read), written, stacks or {}))


def blamed(*args, **options):
    return {each.rank: each.state for each in hang_of(*args, **options).ranks if each.is_culprit}


def place(data, calls):
    """A rank, and one of its calls in the second step."""
    rank = data.draw(st.integers(0, len(calls) - 1))
    step = len(calls[rank]) // 3
    return rank, data.draw(st.integers(step, 2 * step - 1))


@quick
@given(shapes, buffers, ahead, st.data())
def test_a_rank_that_sleeps_is_the_only_culprit(shape, buffer, ahead, data):
    calls = programs(*shape)
    rank, at = place(data, calls)
    hang = hang_of(asleep(calls, rank, at, ahead, **buffer))
    assert {each.rank: each.state for each in hang.ranks} == {
        each: "never_arrived" if each == rank else "waiting" for each in range(len(calls))
    }


@quick
@given(shapes, buffers, ahead, st.data())
def test_of_two_ranks_that_sleep_no_victim_is_blamed(shape, buffer, ahead, data):
    calls = programs(*shape)
    limits = dict(place(data, calls) for _ in range(2))
    done = run_until_stuck(calls, limits)
    issued = [min(count + ahead, limits.get(rank, 1000)) for rank, count in enumerate(done)]
    stopped = {rank for rank, at in limits.items() if done[rank] == at}
    assume(len(stopped) < len(calls))
    found = blamed(dumps(calls, done, issued, **buffer))
    assert found.keys() <= stopped
    assert found.keys() >= {
        other
        for rank, ops in enumerate(calls)
        if rank not in stopped
        for other in stopped
        if other == (op := ops[done[rank]]).peer or (op.peer is None and other in op.group[1])
    }


@quick
@given(shapes, buffers, ahead, st.data())
def test_a_killed_rank_is_the_only_culprit(shape, buffer, ahead, data):
    calls = programs(*shape)
    rank, at = place(data, calls)
    by_rank = asleep(calls, rank, at, ahead, **buffer)
    del by_rank[rank]
    assert blamed(by_rank, len(calls)) == {rank: "no_dump"}


@quick
@given(shapes, buffers, ahead, st.data())
def test_a_failed_device_is_the_only_culprit(shape, buffer, ahead, data):
    """Its last calls completed, but it can no longer see that."""
    calls = programs(*shape)
    rank, at = place(data, calls)
    assume(at >= 3 and any(op.peer is None for op in calls[rank][at - 3 : at]))
    done = run_until_stuck(calls, {rank: at})
    issued = [count + ahead for count in done]
    done[rank] -= 3
    assert blamed(dumps(calls, done, issued, **buffer)) == {rank: "stuck_on_device"}


@quick
@given(shapes, buffers, ahead, st.booleans(), st.data())
def test_the_odd_call_is_the_culprit(shape, buffer, ahead, other_size, data):
    calls = programs(*shape)
    rank, at = place(data, calls)
    op = calls[rank][at]
    assume(op.peer is None and (len(op.group[1]) > 2 or not buffer))
    calls[rank][at] = replace(op, size=5) if other_size else replace(op, name="broadcast")
    done = run_until_stuck(calls)
    by_rank = dumps(calls, done, [count + ahead for count in done], **buffer)
    assert blamed(by_rank) == {rank: "other_sizes" if other_size else "other_call"}


@quick
@given(st.integers(2, 3), st.integers(1, 3), st.booleans(), st.data())
def test_gloo_names_a_rank_that_sleeps_or_is_killed(replicas, tensor, killed, data):
    calls = programs(replicas, 1, tensor)
    rank, at = place(data, calls)
    by_rank = asleep(calls, rank, at, backend="gloo")
    if killed:
        del by_rank[rank]
    assert blamed(by_rank, len(calls)) == {rank: "no_dump" if killed else "never_arrived"}


@quick
@given(shapes, buffers, ahead, st.data())
def test_a_running_job_has_no_culprit_whenever_each_rank_dumped(shape, buffer, ahead, data):
    calls = programs(*shape)
    moments = [place(data, calls) for _ in range(2)]
    states = [run_until_stuck(calls, {rank: at}) for rank, at in moments]
    done = [data.draw(st.sampled_from(states))[rank] for rank in range(len(calls))]
    issued = [count + data.draw(st.integers(0, ahead)) for count in done]
    assert blamed(dumps(calls, done, issued, **buffer), after_ns=SECOND // 5) == {}


@quick
@given(shapes, buffers, st.data())
def test_a_dump_from_a_step_earlier_is_no_culprit_even_in_a_copy(shape, buffer, data):
    assume("only_active" not in buffer)
    calls = programs(*shape, steps=6)
    done = [len(each) * 5 // 6 for each in calls]
    rank = data.draw(st.integers(0, len(calls) - 1))
    done[rank] = len(calls[rank]) * 3 // 6
    assert blamed(dumps(calls, done, [count + 1 for count in done], **buffer)) == {}


@pytest.mark.parametrize("options", [{}, {"keep": 3}, {"only_active": True}, {"backend": "gloo"}])
def test_a_finished_job_has_no_culprit(options):
    calls = programs(2, 1, 2)
    done = [len(each) for each in calls]
    assert {each.state for each in hang_of(dumps(calls, done, done, **options)).ranks} == {"idle"}


def test_gloo_tells_an_early_dump_from_calls_that_timed_out_together():
    by_rank = dumps(programs(2, 1, 1), [6, 3], [6, 3], backend="gloo")
    assert blamed(by_rank) == blamed(by_rank, after_ns=5 * SECOND) == {}
    assert blamed(by_rank, after_ns=601 * SECOND) == {1: "never_arrived"}


def test_two_ranks_that_both_send_first_are_a_deadlock():
    group, world = ("PIPELINE", (0, 1)), ("default_pg", (0, 1, 2))
    calls = [[Op(group, "send", peer=1 - r), Op(group, "recv", peer=1 - r)] for r in (0, 1)]
    hang = hang_of(dumps([*calls, [Op(world, "all_reduce")]], [0, 0, 0], [2, 2, 1]))
    assert [(each.state, each.waits_for) for each in hang.ranks] == [
        ("deadlock", {1}),
        ("deadlock", {0}),
        ("waiting", {0, 1}),
    ]


@pytest.mark.parametrize("buffer", [{}, {"only_active": True}, {"backend": "gloo"}])
@pytest.mark.parametrize("rank", [0, 4])
def test_a_barrier_in_one_rank_alone_blames_none_of_the_ranks_that_it_deadlocks(rank, buffer):
    calls = programs(3, 1, 2)
    calls[rank].insert(6, Op(calls[rank][-1].group, "barrier", 1))
    done = run_until_stuck(calls)
    assert blamed(dumps(calls, done, [count + 1 for count in done], **buffer)) == {rank: "deadlock"}


@pytest.mark.parametrize("rank", [0, 1])
def test_of_two_ranks_in_a_deadlock_the_one_that_broke_its_habit_is_blamed(rank):
    first, second = Op(("A", (0, 1)), "all_reduce"), Op(("B", (0, 1)), "all_gather")
    calls = [[first, second] * 4 for _ in range(2)]
    del calls[rank][4]
    assert blamed(dumps(calls, [4, 4], [5, 5])) == {rank: "deadlock"}
    assert blamed(dumps(calls, [4, 4], [5, 5], only_active=True)).keys() == {0, 1}


def test_a_lost_dump_of_a_victim_is_not_blamed():
    by_rank = asleep(programs(4, 1, 1), 1, 2)
    del by_rank[3]
    assert blamed(by_rank, 4) == {1: "never_arrived"}
    by_rank = asleep(programs(1, 4, 1), 0, 3)
    del by_rank[2]
    assert blamed(by_rank, 4) == {0: "never_arrived"}


def test_all_in_one_call_is_no_culprit_unless_one_has_not_started_it():
    by_rank = dumps(programs(3, 1, 1), [2] * 3, [3] * 3)
    assert blamed(by_rank) == {}
    for rank in (0, 2):
        by_rank[rank]["entries"][-1]["state"] = "started"
    assert blamed(by_rank) == {1: "stuck_on_device"}


def test_an_open_receive_does_not_excuse_a_rank_that_stopped():
    """Ranks 0 and 1 have both posted a receive and gone on, and ranks 1 and 3 have stopped."""
    first, second = ("TENSOR", (0, 1)), ("TENSOR", (2, 3))
    calls = [
        [Op(("PIPELINE", (r, r + 2)), "recv", peer=r + 2), *[Op(first, "all_reduce")] * 2]
        for r in (0, 1)
    ] + [[Op(second, "all_reduce"), Op(("PIPELINE", (r, r + 2)), "recv", peer=r)] for r in (0, 1)]
    by_rank = dumps(calls, [2, 2, 0, 0], [3, 2, 1, 0])
    for rank in (0, 1):
        by_rank[rank]["entries"][0] |= {"state": "scheduled", "retired": False}
    assert blamed(by_rank) == {1: "never_arrived", 3: "never_arrived"}


@pytest.mark.parametrize("only_active", [False, True])
def test_messages_in_a_batch_take_the_state_of_the_entry_that_closes_it(only_active):
    def batches(rank, issued):
        entries = []
        for seq in range(1, issued + 1):
            for name in (f"send {rank}->{1 - rank}", f"recv {rank}<-{1 - rank}", "coalesced"):
                is_done = name == "coalesced" and seq <= 2
                entry = {
                    "record_id": len(entries),
                    "process_group": ["0", "default_pg"],
                    "p2p_seq_id": seq,
                    "is_p2p": True,
                    "profiling_name": f"nccl:{name}",
                    "state": "completed" if is_done else "scheduled",
                }
                entries.append(entry)
        return {
            "pg_config": {"0": {"desc": "default_pg", "ranks": "[0, 1]"}},
            "pg_status": {
                "0": {"last_enqueued_collective": issued, "last_completed_collective": 2}
            },
            "entries": [e for e in entries if not (only_active and e["state"] == "completed")],
        }

    assert blamed({0: batches(0, 2), 1: batches(1, 2)}) == {}
    assert blamed({0: batches(0, 3), 1: batches(1, 3)}) == {}
    assert blamed({0: batches(0, 3), 1: batches(1, 2)}) == {1: "never_arrived"}


def test_a_stack_shows_a_gloo_receive_that_the_dump_does_not():
    by_rank = dumps(programs(2, 1, 1), [2, 2], [2, 2], backend="gloo")
    stacks = {0: ["torch/distributed/distributed_c10d.py(2500): recv"], 1: ["train.py(9): load"]}
    assert blamed(by_rank, stacks=stacks) == {1: "never_arrived"}


def test_calls_from_before_a_group_was_made_again_are_passed_over():
    calls = programs(2, 1, 1)
    before = dumps(calls, [6, 6], [6, 6], backend="gloo")
    by_rank = asleep(calls, 1, 2, backend="gloo")
    for rank, dump in by_rank.items():
        again = [entry | {"pg_id": entry["pg_id"] + 2} for entry in dump["entries"]]
        dump["entries"] = before[rank]["entries"] + again
    assert blamed(by_rank) == {1: "never_arrived"}


@pytest.mark.parametrize("buffer", [{"keep": 12}, {"only_active": True}])
@pytest.mark.parametrize(("rank", "at", "suspects"), [(0, 28, [0, 1]), (2, 46, [1, 2])])
def test_a_failed_device_among_messages_that_cannot_be_counted_is_unknown(
    rank, at, suspects, buffer
):
    calls = programs(1, 4, 1, steps=12)
    done = run_until_stuck(calls, {rank: at})
    issued = [count + 1 for count in done]
    done[rank] -= 1
    assert blamed(dumps(calls, done, issued)) == {rank: "stuck_on_device"}
    result = as_json(hang_of(dumps(calls, done, issued, **buffer)))
    assert (result["culprits"], result["suspects"]) == ([], suspects)
    assert result["verdict"].startswith("It is unknown which of 4 ranks holds up the job. Suspect")


def test_a_skipped_message_is_a_deadlock_though_the_buffer_has_wrapped():
    calls = programs(1, 3, 1, steps=12)
    del calls[0][27]
    done = run_until_stuck(calls)
    assert blamed(dumps(calls, done, [count + 1 for count in done], keep=20)) == {0: "deadlock"}
