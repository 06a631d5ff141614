"""Matching collectives across ranks, and splitting them into waiting and transfer."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.build import run, run_json
from tests.engine.analysis.ranks.jobs import MS, Simulation, data_parallel, folder_of, slow


def table(folder, *keys, calls=False):
    rows = run_json("collectives", folder, *["--calls"] * calls)["rows"]
    return [tuple(row[key] for key in keys) for row in rows]


@pytest.mark.parametrize("clock", [{}, {0: 7000 * MS, 2: -3 * MS}], ids=["agree", "disagree"])
def test_a_collective_is_a_wait_for_the_last_rank_and_then_a_transfer(clock):
    folder = data_parallel(steps=1, extra=lambda rank, _: rank * MS, clock=clock).folder()
    assert table(folder, "rank", "wait_ns", "transfer_ns", "last_rank", calls=True) == [
        (rank, (3 - rank) * MS, 2 * MS, 3) for rank in range(4)
    ]


@pytest.mark.parametrize("spell", [float, str])
def test_a_count_that_a_tool_rewrote_gives_the_same_size(spell):
    job = Simulation(2)
    job.collective(MS, floats=spell(1000), size=spell(2))
    assert table(job.folder(), "bytes", "group_size", calls=True) == [(4000, 2)] * 2


@pytest.mark.parametrize(
    ("kind", "size", "factor"),
    [
        ("allreduce", 4e6, 2 * 3 / 4),
        ("_allgather_base", 16e6, 3 / 4),
        ("_reduce_scatter_base", 4e6, 3 / 4),
        ("all_to_all", 4e6, 3 / 4),
        ("broadcast", 4e6, 1),
    ],
)
def test_bandwidths_follow_nccl_tests_and_leave_out_the_wait(kind, size, factor):
    job = Simulation(4)
    job.compute(2, 5 * MS)
    job.collective(2 * MS, kind=kind, floats=1_000_000)
    assert table(job.folder(), "bytes", "algbw", "busbw", "complete") == [
        (size, size / 0.002, size / 0.002 * factor, True)
    ]


def test_rccl_kernels_are_told_apart_by_their_arguments():
    job = Simulation(2)
    job.compute(0, 3 * MS)
    job.collective(MS, kind="allgather", name="rccl_main_kernel(ncclDevComm*)")
    assert table(job.folder(), "kind", "wait_ns", "last_rank") == [("all_gather", 3 * MS, 0)]


def test_process_groups_that_run_at_the_same_time_stay_apart():
    job = Simulation(4)
    job.compute(1, 4 * MS)
    job.compute(2, 4 * MS)
    job.collective(MS, (0, 1), group="a", size=2)
    job.collective(MS, (2, 3), group="b", size=2)
    assert table(job.folder(), "group", "ranks", "last_rank", "wait_ns") == [
        ("a", 2, 1, 4 * MS),
        ("b", 2, 2, 4 * MS),
    ]


def test_sequence_numbers_pair_files_that_began_at_different_collectives():
    job = Simulation(2)
    job.clock[1] = 9000 * MS
    for number in range(6):  # All alike, so only the numbers tell which is which.
        job.compute(0, 10 * MS)
        job.compute(1, 11 * MS)
        job.collective(MS, Seq=number, unrecorded={0: [1], 5: [0]}.get(number, []))
    assert sorted(table(job.folder(), "sequence", "wait_ns")) == [
        (0, None),
        *((number, MS) for number in (1, 2, 3, 4)),
        (5, None),
    ]


def test_a_send_pairs_with_the_receive_of_its_peer():
    job = Simulation(3)
    for sender, work in ((0, 6 * MS), (1, 3 * MS)):
        job.compute(sender, work)
        end = job.now[sender] + MS
        job.comm(sender, MS, "send", **{"Dst Rank": sender + 1})
        job.comm(sender + 1, end - job.now[sender + 1], "recv", **{"Src Rank": sender})
    assert table(job.folder(), "rank", "kind", "wait_ns", "last_rank", calls=True) == [
        (0, "send", 0, 0),
        (1, "recv", 6 * MS, 0),
        (1, "send", 0, 1),
        (2, "recv", (6 + 1 + 3) * MS, 1),
    ]


def test_a_collective_that_one_file_lacks_stays_unmatched_and_shifts_no_other():
    job = Simulation(2)
    for number in job.steps(2):
        for at in range(3):
            job.compute(0, 20 * MS)
            job.compute(1, 21 * MS)
            job.collective(MS, unrecorded=[1] * ((number, at) == (1, 0)))
    result = run_json("collectives", job.folder())
    assert [row["wait_ns"] for row in result["rows"]] == [None] + [MS] * 5
    assert "1 of 11 collective calls have no partner" in result["notes"][0]


def test_files_from_different_steps_share_nothing():
    job = data_parallel(2, steps=4, extra=slow(1))
    half = len(job.events[0]) // 2, len(job.events[1]) // 2
    job.events[0], job.events[1] = job.events[0][: half[0]], job.events[1][half[1] :]
    result = run_json("ranks", job.folder())
    assert [row["matched"] for row in result["rows"]] == [0, 0]
    assert [row["wait_ns"] for row in result["rows"]] == [None, None]
    assert result["straggler"] is None


def test_with_ranks_missing_a_bandwidth_is_called_a_lower_bound():
    job = data_parallel()
    folder = folder_of({f"{rank}.json": job.text(rank) for rank in (0, 1)})
    assert "lower bound" in run("collectives", folder).stdout
    assert "lower bound" not in run("collectives", job.folder()).stdout


@settings(max_examples=15)
@given(
    st.lists(st.integers(-(10**10), 10**10), min_size=3, max_size=3),
    st.sets(st.tuples(st.integers(0, 11), st.integers(0, 2)), max_size=4),
    st.randoms(use_true_random=True),
)
def test_any_clocks_and_any_gaps_give_the_simulated_waits(clocks, gaps, random):
    job, expected = Simulation(3), {rank: [] for rank in range(3)}
    job.clock.update(enumerate(clocks))
    for number in job.steps(3):
        for at in range(4 * number - 4, 4 * number):
            for rank in job.ranks:
                job.compute(rank, random.randrange(2 * MS, 20 * MS))
            present = [rank for rank in job.ranks if (at, rank) not in gaps]
            for rank in present:
                wait = max(job.now[other] for other in present) - job.now[rank]
                expected[rank].append((rank, wait if len(present) > 1 else None))
            job.collective(MS, unrecorded=set(job.ranks) - set(present))
    found = table(job.folder(), "rank", "wait_ns", calls=True)
    assert found == [row for rows in expected.values() for row in rows]


def test_gloo_spans_get_their_size_from_their_inputs(samples):
    # The model has 399,370 weights, which DDP sends in two buckets.
    rows = table(samples / "ddp", "step", "backend", "kind", "bytes", "last_rank")
    assert {(backend, kind, last) for _, backend, kind, _, last in rows} == {
        ("gloo", "all_reduce", 1)
    }
    assert sum(size for step, _, _, size, _ in rows if step == 2) == 4 * 399_370


def test_of_two_public_ranks_only_five_collectives_are_shared(shared):
    result = run_json("collectives", shared / "traces/hta/two_ranks")
    matched = sorted((r for r in result["rows"] if r["matched"]), key=lambda r: r["start_ns"])
    assert (result["matched"], result["unmatched"]) == (10, 10)
    assert {row["last_rank"] for row in matched} == {1}
    assert [row["wait_ns"] / MS for row in matched] == pytest.approx(
        [4.859, 3.302, 0.084, 22.328, 1.292], abs=0.05
    )
