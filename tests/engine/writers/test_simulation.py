"""Our Chakra and ET+ files, given to models of ASTRA-sim and of Chakra's converter."""

import json

import pytest

from et_engine.writers.workload.groups import number_groups
from tests.build import (
    call,
    et_roots,
    et_text,
    kernel,
    kineto_text,
    launch,
    node,
    op,
    run_json,
    saved,
    step,
    tensor,
)
from tests.engine.writers.consumers import converter_sizes, simulate
from tests.engine.writers.test_chakra import converted, gpu_step, makespan, traffic

US = 1000
MEGABYTE = 1_000_000


def collective(start, dur, correlation, name="allreduce", group=None, size=2):
    facts = {"Collective name": name, "In msg nelems": MEGABYTE // 4, "dtype": "Float"}
    facts |= {"Group size": size} | ({"Process Group Name": group} if group else {})
    return kernel("ncclDevKernel_AllReduce", start * US, dur * US, correlation, stream=20, **facts)


def launching(name, start, correlation):
    return [op(name, start * US, 10 * US), launch(start * US + 1, US, correlation)]


def job_of_pairs(folder, events_of, names=("1", "2")):
    """Four ranks, in two groups of two."""
    folder.mkdir()
    for rank in range(4):
        group = {"pg_name": names[rank // 2], "pg_desc": "Ann's", "ranks": [rank & 2, rank | 1]}
        info = {"rank": rank, "world_size": 4, "pg_config": [group]}
        text = kineto_text(*events_of(rank, group["pg_name"]), distributedInfo=info)
        (folder / f"rank-{rank}.json").write_text(text)
    return folder


def chain(rank, group):
    """100 µs of compute, an all-reduce and 100 µs more, with no record of the waits."""
    return [
        *(*launching("a", 0, 1), kernel("before", 10 * US, 100 * US, 1)),
        *(*launching("b", 10, 2), collective(112, 50, 2, group=group)),
        *(*launching("c", 20, 3), kernel("after", 164 * US, 100 * US, 3)),
    ]


@pytest.mark.parametrize("names", [("1", "2"), ("2147", "999999"), ("9f2c41d07be3", "mesh_tp")])
def test_every_rank_with_process_groups_finishes_when_the_network_lets_it(names, tmp_path):
    ranks = converted(tmp_path, job_of_pairs(tmp_path / "job", chain, names))
    assert simulate(ranks, bytes_per_us=1000) == [10 + 100 + 1000 + 100] * 4
    a, b, c, d = (traffic(nodes)[0][2] for nodes in ranks)
    assert a == b != c == d
    [alone] = converted(tmp_path, tmp_path / "job", "--rank", 3)
    assert traffic(alone)[0][2] == d


def test_the_model_stalls_if_a_thread_depends_on_the_groups(tmp_path):
    ranks = converted(tmp_path, job_of_pairs(tmp_path / "job", chain))
    for groups, thread, *_ in ranks:
        thread.data_deps.append(groups.id)
    assert simulate(ranks, bytes_per_us=1000) == [None] * 4


def test_groups_get_distinct_small_numbers_and_small_ones_keep_theirs():
    ids = number_groups(["0", "7", "007", *(f"group {n}" for n in range(2144))])
    assert (ids["0"], ids["7"]) == ("0", "7")
    assert sorted(map(int, ids.values())) == list(range(2147))


def test_a_recorded_wait_holds_though_the_collective_ended_long_before(tmp_path):
    def events(rank, group):
        record = {"wait_on_stream": 20, "wait_on_cuda_event_record_corr_id": 2}
        return [
            *(*launching("a", 0, 1), collective(10, 50, 1, group=group)),
            call("cudaEventRecord", 12 * US, US, 2),
            call("cudaStreamWaitEvent", 14 * US, US, 3),
            kernel("Stream Wait Event", 14 * US, US, 3, category="cuda_sync", **record),
            *(*launching("b", 500, 4), kernel("after", 510 * US, 100 * US, 4)),
        ]

    job = job_of_pairs(tmp_path / "job", events)
    run_json("convert", job, "--to", "et+", "-o", tmp_path / "plus" / "run")
    for source in (job, tmp_path / "plus"):
        assert simulate(converted(tmp_path, source), bytes_per_us=1000) == [10 + 1000 + 100] * 4


def test_a_kernel_that_overlapped_a_collective_does_not_wait_but_a_device_sync_does(tmp_path):
    def events(rank, group):
        return [
            *(*launching("a", 0, 1), collective(10, 50, 1, group=group)),
            *(*launching("b", 10, 2), kernel("beside", 20 * US, 100 * US, 2)),
            call("cudaDeviceSynchronize", 20 * US, 100 * US, 3),
            op("c", 120 * US, 7 * US),
        ]

    ranks = converted(tmp_path, job_of_pairs(tmp_path / "job", events))
    assert simulate(ranks, bytes_per_us=1000) == [10 + 1000 + 7] * 4


@pytest.mark.parametrize(
    ("name", "is_named"), [("reduce", True), ("sendrecv", True), ("allreduce", False)]
)
def test_what_would_stop_the_simulator_takes_its_recorded_time(name, is_named, tmp_path):
    def events(rank, group):
        if rank >= 2:
            return [op("idle", 0, 5 * US)]
        return [*launching("a", 0, 1), collective(10, 50, 1, name, group if is_named else "9")]

    ranks = converted(tmp_path, job_of_pairs(tmp_path / "job", events))
    assert simulate(ranks, bytes_per_us=1000) == [60, 60, 5, 5]


def test_time_between_the_main_threads_ops_is_simulated_and_a_workers_is_not(tmp_path):
    events = [op("a", 0, 10 * US), op("b", 90 * US, 10 * US)]
    events += [op("poll", start * US, US, tid=5) for start in (20, 80)]
    [nodes] = converted(tmp_path, saved(kineto_text(*events)))
    assert (makespan(nodes), sum(node.duration for node in nodes)) == (100, 102)


def test_a_gloo_run_is_simulated_to_the_end(samples, tmp_path):
    ranks = converted(tmp_path, samples / "ddp", "--step", 2)
    assert None not in simulate(ranks, bytes_per_us=1000)


def test_the_shared_case_of_process_groups(shared, tmp_path):
    ranks = converted(tmp_path, shared / "cases/process_groups")
    # The step took 3,000 µs, 500 of them in an all-reduce of 16 MiB that now takes 3,355.
    assert simulate(ranks, bytes_per_us=5000) == [pytest.approx(5855, rel=0.01)] * 4


def test_the_converter_takes_our_et_plus_and_finds_the_size(tmp_path):
    run_json("convert", gpu_step(), "--to", "et+", "-o", tmp_path / "plus.json")
    plus = json.loads((tmp_path / "plus.json").read_text())
    assert converter_sizes(plus) == [(512, "0")]
    plus["nodes"][-1]["attrs"].append({"name": "comm_size", "value": 512})
    with pytest.raises(AttributeError):
        converter_sizes(plus)


def test_an_op_that_ran_with_other_shapes_than_its_et_node_has_its_own(tmp_path):
    def add(start, rf_id, rows):
        shapes = {"Input Dims": [[rows, 8], []], "Input type": ["float", "Scalar"]}
        more = {"Concrete Inputs": ["", "2"], "Record function id": rf_id}
        return op("aten::mul", start * US, US, **shapes, **more)

    schema = "aten::mul.Scalar(Tensor self, Scalar other) -> Tensor"
    inputs = [tensor(1, (4, 8)), ("Int", 2, [])]
    described = [
        node(3, "ProfilerStep#1", 2, scope=7, rf_id=1),
        *(node(id, "aten::mul", 3, inputs=inputs, op_schema=schema, rf_id=id) for id in (4, 5)),
    ]
    first = step(1, 0, 9 * US, **{"Record function id": 1})
    timed = saved(kineto_text(first, add(1, 4, 4), add(3, 5, 6)))
    et = saved(et_text(*described, *et_roots()))
    run_json("convert", timed, et, "--to", "et+", "-o", tmp_path / "plus.json")
    last = json.loads((tmp_path / "plus.json").read_text())["nodes"][-1]
    assert last["inputs"] == {
        "values": [[0, 0, 0, 48, 4, ""], 2],
        "shapes": [[6, 8], []],
        "types": ["Tensor(float)", "Int"],
    }
    assert run_json("validate", tmp_path / "plus.json")["ok"]
