"""What `summary` says of a job, and of a part of one."""

from tests.build import kernel, kineto_text, op, run, run_json, saved
from tests.engine.analysis.ranks.jobs import data_parallel, slow


def test_a_node_or_an_annotation_lists_only_its_own_step():
    folder = data_parallel(2, 3).folder()
    steps = run_json("summary", folder)["steps"]
    assert len(steps) == 6
    assert run_json("summary", folder, "--node", steps[4]["id"] + 1)["steps"] == [steps[4]]
    assert run_json("summary", folder, "--annotation", "ProfilerStep#3")["steps"] == [steps[2]]


def test_a_straggler_of_few_steps_comes_with_its_caveat():
    for steps, is_doubted in ((1, True), (3, False)):
        text = run("summary", data_parallel(2, steps, slow(1)).folder()).stdout
        assert ("habit from chance" in text) == is_doubted


def test_a_device_with_no_kernels_still_has_a_table_of_its_work():
    copy = kernel("Memcpy HtoD", 10, 50, 1, category="gpu_memcpy")
    text = run("summary", saved(kineto_text(op("aten::to", 0, 100), copy))).stdout
    assert "first to last event" in text
    assert "Memcpy HtoD" in text.partition("\ndevice work")[2]
