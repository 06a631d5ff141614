"""Several runs that left their traces in one folder."""

from et_engine.job.opening import open_job
from tests.build import et_roots, et_text, kineto_text, op, run_json, step
from tests.engine.analysis.ranks.jobs import MS, data_parallel, folder_of

MINUTE = 60_000 * MS


def trace(minute, pid, rank=None, number=1, **header):
    """One step, with an op that takes as many nanoseconds as the pid."""
    if rank is not None:
        header["distributedInfo"] = {"rank": rank, "world_size": 2}
    start = minute * MINUTE
    events = step(number, start, 1000, pid=pid), op("aten::mm", start + 1, pid, pid=pid)
    return kineto_text(*events, **header)


def opened(files):
    job = open_job([folder_of(files)])
    return {r: [each.main.label for each in own] for r, own in job.recordings.items()}, job.warnings


def test_only_the_latest_run_is_added_up():
    files = {"c.json": trace(1, 10, 0), "d.json": trace(1, 11, 1)}
    files |= {"a.json": trace(2, 20, 0), "b.json": trace(2, 21, 1)}
    files["old.et.json"] = et_text(*et_roots(), pid=10)
    result = run_json("hotspots", folder_of(files))
    assert [(row["calls"], row["total_ns"]) for row in result["rows"]] == [(2, 41)]
    [warning] = opened(files)[1]
    assert "several runs" in warning and "2 traces (c.json, d.json)" in warning


def test_a_program_with_no_ranks_that_ran_twice_is_not_two_ranks():
    names = "node7_10.1700000000.pt.trace.json", "node7_20.1700000060.pt.trace.json"
    ranks, _ = opened({names[0]: trace(1, 10), names[1]: trace(2, 20)})
    assert ranks == {0: [names[1]]}


def test_other_ranks_at_another_time_may_only_have_another_clock():
    job = data_parallel(4, clock={0: MINUTE, 1: MINUTE})
    ranks, [warning] = opened({f"{r}.json": job.text(r, host_name="localhost") for r in range(4)})
    assert list(ranks) == [0, 1, 2, 3] and "may be different runs" in warning


def test_the_cycles_of_one_run_stay_together():
    files = {f"{r}.{n}.json": trace(n, 10 + r, r, n, host_name="a") for r in (0, 1) for n in (1, 9)}
    assert opened(files) == ({r: [f"{r}.1.json", f"{r}.9.json"] for r in (0, 1)}, [])
