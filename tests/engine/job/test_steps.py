"""The numbers of found steps across a job's ranks and files. Times are in milliseconds."""

import pytest

from tests.build import annotation, call, kernel, kineto_text, launch, op, run_json
from tests.engine.analysis.ranks.jobs import MS, folder_of

LENGTHS = [30, 10, 14, 30, 10, 22, 10]


def rank_file(rank, wanted, name="step[DECODE bs=2]", lengths=LENGTHS, ahead=0):
    """These of the iterations. Each ends in an all-reduce, to which rank 1 comes 3 ms late."""
    events, own = [], {"pid": 10 + rank, "tid": 10 + rank}
    for at in wanted:
        start, length = (ahead + sum(lengths[:at]) + at) * MS, lengths[at] * MS
        work = (2 + 3 * rank) * MS
        events += [
            annotation(name, start, length, **own),
            op("aten::mm", start + 10, 90, **own),
            launch(start + 20, 10, 2 * at + 1, **own),
            launch(start + 200, 10, 2 * at + 2, **own),
            call("cudaDeviceSynchronize", start + 300, length - 300, 100 + at, **own),
            kernel("gemm", start + MS, work, 2 * at + 1),
            kernel("ncclDevKernel_AllReduce", start + MS + work, length - MS - work, 2 * at + 2),
        ]
    return kineto_text(*events, distributedInfo={"rank": rank, "world_size": 2})


def numbers(folder, rank):
    return [row["step"] for row in run_json("steps", folder)["rows"] if row["rank"] == rank]


@pytest.mark.parametrize("late", [0, 1])
def test_a_rank_that_began_late_has_the_numbers_of_the_others(late):
    texts = {f"{r}.json": rank_file(r, range(2 if r == late else 0, 7)) for r in (0, 1)}
    folder = folder_of(texts)
    alone = run_json("steps", folder / f"{late}.json")["rows"]
    assert [row["step"] for row in alone] == [0, 1, 2, 3, 4]
    assert numbers(folder, late) == [2, 3, 4, 5, 6]
    rows = run_json("ranks", folder, "--step", 3)["rows"]
    assert [(row["step_ns"], row["wait_ns"]) for row in rows] == [(30 * MS, 3 * MS), (30 * MS, 0)]
    assert run_json("critical-path", folder, "--step", 5)["length_ns"] == 22 * MS


def test_windows_that_only_overlap_are_aligned_by_their_rhythm():
    first, second = rank_file(0, range(5), "train"), rank_file(1, range(1, 7), "train")
    assert numbers(folder_of({"0.json": first, "1.json": second}), 1) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("name", ["train", "step[DECODE bs=2]"])
@pytest.mark.parametrize("lengths", [[10] * 5, [10, 11, 10, 10, 11]])
def test_a_clock_that_is_one_step_ahead_moves_no_number(name, lengths):
    texts = {f"{r}.json": rank_file(r, range(5), name, lengths, ahead=11 * r) for r in (0, 1)}
    assert numbers(folder_of(texts), 1) == [0, 1, 2, 3, 4]


def test_the_steps_of_a_ranks_later_file_are_not_added_to_those_of_its_first():
    spans = {"a": range(3), "b": range(4, 7)}
    texts = {f"{r}{key}.json": rank_file(r, own) for r in (0, 1) for key, own in spans.items()}
    found = run_json("ranks", folder_of(texts))
    assert [row["step_ns"] for row in found["rows"]] == [16 * MS] * 2  # 96 ms in 6 steps
    assert found["straggler"] == 1


def test_a_jobs_path_through_a_phase_has_none_of_the_steps_between():
    names = ["step[DECODE bs=2]", "step[EXTEND bs=1 toks=9]"]
    texts = {}
    for rank in (0, 1):
        parts = rank_file(rank, range(7), "NAME").split("NAME")
        marks = [names[at == 3] for at in range(7)]
        texts[f"{rank}.json"] = "".join(map(str.__add__, parts, [*marks, ""]))
    found = run_json("critical-path", folder_of(texts), "--phase", "decode", "--what-if", "gemm=0")
    # Six decodes take 96 ms, with four gaps of 1 ms. Rank 1's product takes 5 ms of each.
    assert found["length_ns"] == sum(rank["critical_ns"] for rank in found["ranks"]) == 100 * MS
    assert found["predicted_ns"] == pytest.approx(70 * MS, abs=MS // 100)
    assert found["warnings"] == []
