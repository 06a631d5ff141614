"""Who the others wait for, and what it did meanwhile."""

import random
from pathlib import Path

import pytest

from tests.build import run, run_json
from tests.engine.analysis.ranks.jobs import MS, Simulation, data_parallel, slow, with_clock_moved


def test_the_straggler_is_the_rank_with_the_shortest_collectives():
    result = run_json("ranks", data_parallel(extra=slow(2)).folder())
    assert (result["straggler"], result["late_ns"]) == (2, 5 * MS)
    keys = ("rank", "step_ns", "wait_ns", "compute_ns", "comm_ns", "idle_ns")
    assert [tuple(row[key] for key in keys) for row in result["rows"]] == [
        (0, 17 * MS, 5 * MS, 10 * MS, 7 * MS, 0),
        (1, 17 * MS, 5 * MS, 10 * MS, 7 * MS, 0),
        (2, 17 * MS, 0, 15 * MS, 2 * MS, 0),
        (3, 17 * MS, 5 * MS, 10 * MS, 7 * MS, 0),
    ]
    assert [(r["name"], r["place"], r["extra_ns"]) for r in result["meanwhile"]] == [
        ("slow_kernel", "GPU", 5 * MS)
    ]


def test_a_rank_that_only_passes_a_delay_on_is_not_blamed():
    job = Simulation(4)
    for _ in job.steps(4):
        for rank in job.ranks:
            job.compute(rank, (16 if rank == 3 else 10) * MS)
        job.collective(MS, (0, 1), group="left", size=2)
        job.collective(MS, (2, 3), group="right", size=2)  # Rank 2 waits here,
        job.collective(MS, (0, 2), group="even", size=2)  # and so is late here.
        job.collective(MS, (1, 3), group="odd", size=2)
    assert run_json("ranks", job.folder())["stragglers"] == [3]


def test_a_clock_that_runs_ahead_makes_no_straggler():
    result = run_json("ranks", data_parallel(clock={1: 4 * MS, 3: 5000 * MS}).folder())
    assert result["straggler"] is None
    assert [row["clock_offset_ns"] for row in result["rows"]] == [0, -4 * MS, 0, -5000 * MS]


@pytest.mark.parametrize("seed", range(5))
def test_ranks_that_take_turns_at_being_late_have_no_straggler(seed):
    jitter = random.Random(seed)
    job = data_parallel(8, steps=6, extra=lambda *_: jitter.randrange(MS // 10, 2 * MS))
    assert run_json("ranks", job.folder())["straggler"] is None


def test_one_bad_step_is_told_from_a_habit():
    folder = data_parallel(steps=6, extra=lambda *cell: 30 * MS * (cell == (1, 4))).folder()
    assert (
        "No steady straggler, but rank 1 is 30.0 ms late in step 4" in run("ranks", folder).stdout
    )
    assert run_json("ranks", folder, "--step", 4)["straggler"] == 1
    assert run_json("ranks", folder, "--step", 3)["straggler"] is None


def test_a_balanced_recording_names_none():
    # It was made on a busy host, where rank 0 lost about a time slice in each of its three steps.
    result = run_json("ranks", Path(__file__).with_name("balanced"))
    assert [row["matched"] for row in result["rows"]] == [6, 6]
    assert result["straggler"] is None


@pytest.fixture(params=["samples", "shared"])
def sleepy(request):
    """A recorded job in which rank 1 sleeps 30 ms in each forward pass."""
    folder = request.getfixturevalue(request.param)
    return folder / ("ddp" if request.param == "samples" else "recorded/ddp")


@pytest.mark.parametrize(("rank", "seconds"), [(0, 0), (0, 3), (1, 3), (1, -40)])
def test_the_rank_that_sleeps_is_the_straggler_whatever_its_clock(sleepy, rank, seconds):
    result = run_json("ranks", with_clock_moved(sleepy, rank, seconds) if seconds else sleepy)
    assert result["straggler"] == 1
    assert result["late_ns"] == pytest.approx(30 * MS, abs=5 * MS)
    assert result["rows"][0]["wait_ns"] == pytest.approx(30 * MS, abs=5 * MS)
    assert result["meanwhile"][0]["name"] == "DistributedDataParallel.forward"
    assert result["meanwhile"][0]["extra_ns"] == pytest.approx(30 * MS, abs=2 * MS)


def test_of_two_public_ranks_the_second_lags(shared):
    result = run_json("ranks", shared / "traces/hta/two_ranks")
    assert result["straggler"] == 1
    assert result["rows"][0]["total_wait_ns"] == pytest.approx(31.865 * MS, abs=0.1 * MS)
    assert result["missing"] == list(range(2, 128))


def test_where_nothing_shows_a_wait_it_is_unknown_and_the_reason_is_given(samples):
    for paths, reason in (
        ([samples / "ddp/rank-0.kineto.json.gz"], "only between ranks"),
        (sorted(samples.glob("ddp/*.et.json.gz")), "have no times"),
    ):
        result = run_json("ranks", *paths)
        assert result["straggler"] is None
        assert {row["wait_ns"] for row in result["rows"]} == {None}
        assert reason in result["notes"][-1]


@pytest.mark.parametrize("flag", ["--rank", "--step"])
def test_a_rank_or_step_that_is_not_there_is_refused(samples, flag):
    result = run("ranks", samples / "ddp", flag, 9)
    assert result.exit_code == 2 and "It holds" in result.stderr
