import json

import pytest

from tests import build
from tests.build import et_roots, kernel, kineto_text, launch, node, op, run, saved, step, tensor

RELU = "aten::relu(Tensor self) -> Tensor"
X = tensor(101, [8])
COMM_ATTRS = {"collective_name": "allreduce", "dtype": "Float", "pg_name": "0", "pg_size": 2}
COMM_ATTRS |= {"in_msg_nelems": 8, "out_msg_nelems": 8}


def validate(*args):
    result = run("validate", *args, "--json")
    found = json.loads(result.stdout)
    assert result.exit_code == (0 if found["ok"] else 1)
    assert found["ok"] == (not found["problems"])
    return found


def failed(found):
    return [row["check"] for row in found["checks"] if row["status"] == "failed"]


def et(*nodes, schema="1.1.1-chakra.0.0.4", name="et.json"):
    header = {"schema": schema} if schema else {}
    return saved(json.dumps({**header, "pid": build.PID, "nodes": [*nodes, *et_roots()]}), name)


def relu(id=10, parent=2, name="aten::relu", inputs=(X,), schema=RELU):
    return node(id, name, parent, inputs=inputs, outputs=[X], op_schema=schema)


def old_comm(group):
    inputs = [X, ("Int", 1, []), group, ("Int", 0, []), ("String", "allreduce", [])]
    return node(10, "record_param_comms", 2, inputs=inputs)


def without_a_shape():
    entry = relu()
    entry["inputs"]["shapes"] = []
    return entry


@pytest.mark.parametrize(
    ("nodes", "check", "words"),
    [
        ([relu(parent=77)], "missing parents", "at node 10"),
        ([relu(), relu()], "duplicate ids", "at node 10"),
        ([relu(10, 11), relu(11, 10)], "cycles", "own ancestor"),
        ([relu(name="")], "op schemas", "no name"),
        ([relu(inputs=(X, X))], "op schemas", "more or fewer inputs"),
        ([relu(name="aten::tanh")], "op schemas", "another op"),
        ([relu(schema="aten::relu(Tensor")], "op schemas", "cannot be parsed"),
        ([without_a_shape()], "op schemas", "unequal numbers"),
        (
            [node(10, "record_param_comms", 2, **COMM_ATTRS | {"in_msg_nelems": -1})],
            "collective arguments",
            "in_msg_nelems",
        ),
        ([node(10, "record_param_comms", 2)], "collective arguments", "collective_name"),
        ([node(10, "triton_add", 2, inputs=[X], kernel_file="")], "Triton kernels", "kernel_file"),
        ([node(10, "triton_add", 2, kernel_file="k.py")], "Triton kernels", "no tensor"),
    ],
)
def test_each_fault_fails_its_own_check(nodes, check, words):
    found = validate(et(*nodes))
    assert failed(found) == [check]
    assert words in " ".join(found["problems"])


def test_one_faulty_node_is_found_among_thousands_of_its_name():
    nodes = [relu(id) for id in range(10, 3010)]
    nodes[2500] = relu(2510, inputs=())
    found = validate(et(*nodes))
    assert "(once, at node 2510" in found["problems"][0]
    assert {row["check"]: row["checked"] for row in found["checks"]}["op schemas"] == 3000


def test_sound_nodes_of_every_kind_pass():
    schema = 'aten::f(Tensor self, int[2] k=[1, 1], *, str mode="a,b") -> (Tensor, Tensor)'
    found = validate(
        et(
            relu(),
            relu(11, name="aten::f", inputs=[X, X, X], schema=schema),
            node(12, "record_param_comms", 2, **COMM_ATTRS),
            node(13, "record_param_comms", 2, collective_name="wait"),
            node(14, "triton_add", 2, inputs=[X], kernel_backend="triton", kernel_file="k.py"),
        )
    )
    assert (found["ok"], found["notes"]) == (True, [])
    checked = {row["check"]: row["checked"] for row in found["checks"]}
    assert [checked[c] for c in ("op schemas", "collective arguments", "Triton kernels")] == [
        5,
        2,
        1,
    ]


@pytest.mark.parametrize("schema", ["2.0.0-chakra.0.0.4", "one", 7, None])
def test_an_unknown_schema_version_fails(schema):
    assert failed(validate(et(relu(), schema=schema))) == ["schema version"]


def test_a_collectives_group_must_have_the_form_of_its_schema_version():
    named, address = ("Tuple[String,String]", ["0", "default"], []), ("Int", 94594108284448, [])
    assert validate(et(old_comm(named), schema="1.0.3-chakra.0.0.4"))["ok"]
    assert not validate(et(old_comm(address), schema="1.0.3-chakra.0.0.4"))["ok"]
    older = validate(et(old_comm(address), schema="1.0.2-chakra.0.0.4"))
    assert older["ok"]
    assert "PARAM" in older["notes"][0]


def test_a_kernel_with_no_launch_fails_unless_it_was_queued_before_the_recording():
    linked = [op("aten::mm", 0, 100), launch(10, 10, 50), kernel("gemm", 200, 10, 50)]
    early = validate(saved(kineto_text(*linked, kernel("earlier", 100, 10, 49))))
    assert early["ok"]
    assert "before recording began" in early["notes"][0]
    for lost in (kernel("lost", 300, 10, 51), kernel("lost", 300, 10, 49)):
        found = validate(saved(kineto_text(*linked, lost)))
        assert failed(found) == ["unlinked kernels"]
        assert "'lost'" in found["problems"][0]


def job(*ranks, numbered=False, worlds=None):
    """Each rank is its steps, by number, and each step a list of (kind, elements, group)."""
    folder = saved("", "notes.txt").parent
    for rank, steps in enumerate(ranks):
        events = []
        for number, calls in steps.items():
            origin = (number or 0) * 10_000
            events += [step(number, origin, 9_000)] if number else []
            for at, (kind, count, group) in enumerate(calls, 1):
                start = origin + 100 * at
                facts = {"Collective name": kind, "In msg nelems": count, "dtype": "Float"}
                facts["Process Group Name"] = group
                facts |= {"Seq": 10 * number + at} if numbered else {}
                events += [
                    launch(start, 5, start),
                    kernel("ncclKernel", start + 9, 9, start, **facts),
                ]
        info = {"rank": rank, "world_size": worlds[rank] if worlds else len(ranks)}
        text = kineto_text(*events, distributedInfo=info)
        (folder / f"rank-{rank}.json").write_text(text)
    return folder


def et_job(*ranks):
    """As `job`, in Execution Traces."""
    folder = saved("", "notes.txt").parent
    for rank, steps in enumerate(ranks):
        nodes = []
        for number, calls in steps.items():
            parent = 100 * number if number else 2
            nodes += [node(parent, f"ProfilerStep#{number}", 2, rf_id=parent)] if number else []
            for at, (kind, count, group) in enumerate(calls, 1):
                attrs = {"collective_name": kind, "in_msg_nelems": count, "pg_name": group}
                attrs = COMM_ATTRS | {"pg_desc": "default"} | attrs
                nodes.append(
                    node(parent + at, "record_param_comms", parent, rf_id=parent + at, **attrs)
                )
        (folder / f"rank-{rank}.et.json").write_text(build.et_text(*nodes, *et_roots()))
    return folder


SUM, SHARE = ("allreduce", 8, "0"), ("broadcast", 2, "0")


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        ([("allreduce", 9, "0"), SHARE], "all_reduce of 36 bytes on rank 1, but all_reduce of 32"),
        ([SUM, ("allgather", 2, "0")], "all_gather of 8 bytes on rank 1, but broadcast"),
        ([SUM], "0 × broadcast of 8 bytes on rank 1, but 1 on ranks 0, 2"),
        ([], "0 × all_reduce of 32 bytes on rank 1"),
        ([SHARE, SUM], "number 1 is broadcast of 8 bytes on rank 1"),
    ],
)
def test_ranks_that_disagree_are_named(odd, words):
    usual = {1: [SUM, SHARE], 2: [SUM, SHARE]}
    folder = et_job(usual, {**usual, 2: odd}, usual)
    found = validate(folder)
    assert failed(found) == ["ranks agree"]
    assert len(found["problems"]) == 1
    assert "in step 2" in found["problems"][0]
    assert words in found["problems"][0]
    assert validate(folder, "--step", 1)["ok"]
    assert validate(folder, "--rank", 1)["ok"]


@pytest.mark.parametrize("odd", [[SUM, SHARE], [SUM], [], [SHARE, SHARE, SUM]])
def test_timed_traces_that_lack_each_others_collectives_are_only_noted(odd):
    found = validate(job({1: [("allreduce", 9, "0"), SHARE]}, {1: odd}))
    assert found["ok"]
    assert any("in step 1 have no partner" in note for note in found["notes"])


@pytest.mark.parametrize(
    ("groups", "is_fault"), [([[]], True), ([[0, 1]], True), ([[], [0], [1]], False), ([], False)]
)
def test_calls_that_name_no_group_must_agree_only_if_all_ranks_are_one_group(groups, is_fault):
    listed = [{"pg_name": str(name), "ranks": ranks} for name, ranks in enumerate(groups)]
    init = node(3, "## process_group:init ##", 2, inputs=[("String", json.dumps(listed), [])])
    folder = saved("", "notes.txt").parent
    for rank in (0, 1):
        summed = node(11, "gloo:all_reduce", 10, scope=7, inputs=[build.tensor(1, (8 + rank,))])
        nodes = [init, node(10, "ProfilerStep#1", 2, scope=7), summed, *et_roots()]
        (folder / f"rank-{rank}.et.json").write_text(build.et_text(*nodes))
    found = validate(folder)
    assert failed(found) == (["ranks agree"] if is_fault else [])
    assert any("may hold only some ranks" in note for note in found["notes"]) != is_fault


def test_collectives_with_one_sequence_number_must_agree():
    found = validate(job({1: [SHARE, SUM]}, {1: [SHARE, ("allreduce", 9, "0")]}, numbered=True))
    assert found["problems"] == [
        "Collectives of group 0 with sequence number 12 disagree between ranks: "
        "all_reduce of 36 bytes on rank 1, but all_reduce of 32 bytes on rank 0."
    ]
    assert found["checks"][-1]["checked"] == 4
    assert validate(job({1: [SHARE, SUM]}, {1: [SHARE]}, numbered=True))["ok"]
    assert validate(job({1: [("send", 1, "0"), SUM]}, {1: [SUM, SHARE]}, numbered=True))["ok"]


def test_linked_traces_are_compared_by_their_ets():
    folder = et_job({1: [SUM]}, {1: [SHARE]})
    for rank in (0, 1):
        whole = step(1, 0, 9_000, **{"Record function id": 100})
        asks = op("record_param_comms", 10, 5, **{"Record function id": 101})
        text = kineto_text(whole, asks, distributedInfo={"rank": rank})
        (folder / f"rank-{rank}.json").write_text(text)
    assert failed(validate(folder)) == ["ranks agree"]


def test_files_of_different_jobs_fail_for_that_alone():
    found = validate(job({1: [SUM]}, {1: [SHARE]}, numbered=True, worlds=[2, 8]))
    [problem] = found["problems"]
    assert "not one job" in problem and problem not in found["notes"]


def test_ranks_may_differ_in_their_groups_their_steps_and_their_all_to_alls():
    found = validate(
        job(
            {1: [SUM, ("all_to_allv", 5, "0"), ("allreduce", 1, "1")]},
            {1: [SUM, ("all_to_allv", 6, "0"), ("allreduce", 1, "1")]},
            {1: [SUM, ("all_to_allv", 7, "0"), ("allreduce", 2, "2")], 2: [SUM]},
        )
    )
    assert found["ok"]
    assert found["checks"][-1]["checked"] == 8
    assert any(note.startswith("2 of the collectives were not") for note in found["notes"])


@pytest.mark.parametrize("make", [job, et_job])
@pytest.mark.parametrize("more", [SUM, SHARE])
def test_with_no_steps_a_longer_file_is_only_noted(make, more):
    found = validate(make({None: [SUM, SUM]}, {None: [SUM, SUM, more]}))
    assert found["ok"]
    assert any("no steps marked" in note for note in found["notes"])


def test_an_unreadable_rank_fails_the_job():
    folder = job({1: [SUM]}, {1: [SUM]})
    (folder / "rank-2.json").write_text('{"schemaVersion": 1, "traceEv')
    assert "rank-2.json" in validate(folder)["problems"][0]


def test_a_repair_fails_and_is_printed(samples):
    result = run("validate", saved(kineto_text(op("a", 0, 5), op("b", 9, 5))[:-30]))
    assert result.exit_code == 1
    assert "not valid, 1 problem\n" in result.stdout
    assert "FAILED  syntax and times" in result.stdout
    assert "cut off" in result.stdout


def test_it_says_what_a_trace_is_good_for_and_what_would_add_the_rest(samples):
    def lacking(*paths):
        found = validate(*paths)
        assert found["ok"]
        return {row["use"]: row["option"] for row in found["uses"] if not row["available"]}

    bare = lacking(saved(kineto_text(op("aten::mm", 0, 5))))
    assert set(bare) == {"gpu", "steps", "shapes", "source", "memory", "dataflow", "replay"}
    assert (bare["shapes"], bare["source"]) == ("record_shapes=True", "with_stack=True")
    assert set(lacking(samples / "cpu.et.json.gz")) == {"times", "gpu", "source", "memory"}
    assert set(lacking(samples / "cpu.kineto.json.gz")) == {"gpu", "dataflow"}
    assert set(lacking(samples / "cpu.et.json.gz", samples / "cpu.kineto.json.gz")) == {"gpu"}


def test_the_ranks_of_the_sample_agree_with_and_without_times(samples):
    for paths in ([samples / "ddp"], (samples / "ddp").glob("*.et.json.gz")):
        found = validate(*paths)
        assert found["ok"]
        assert (found["checks"][-1]["status"], found["checks"][-1]["checked"]) == ("passed", 12)


def test_a_scope_narrows_the_checks_of_nodes(samples):
    notes = validate(samples / "ddp", "--annotation", "forward")["notes"]
    assert "The scope covers only rank 0." in notes
    path = et(relu(10), relu(11, inputs=()))
    assert validate(path, "--node", 2)["ok"]
    assert not validate(path, "--node", 3)["ok"]
    assert run("validate", path, "--csv").stdout.startswith("check,status,checked")


@pytest.mark.parametrize(
    "name",
    [
        *("param/pt2_et.json.gz", "param/dlrm_pytorch_et.tar.gz", "chakra/1.0.2-chakra.0.0.4.tgz"),
        *("chakra/feeder_tests_trace.tar.gz", "tracelens/h100_qwen.json.gz", "hta/add_pair"),
    ],
)
def test_public_traces_pass(shared, name):
    assert validate(shared / "traces" / name)["problems"] == []
