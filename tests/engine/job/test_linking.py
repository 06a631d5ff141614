"""Which arguments an event takes from an ET, and which ET goes to which trace."""

import json

import pytest

from et_engine import TraceError
from et_engine.browse import bookmarks
from tests.build import (
    et_roots,
    et_text,
    kineto_text,
    node,
    op,
    open_rank,
    run,
    run_json,
    saved,
    step,
    tensor,
)

RF_ID = "Record function id"


def iteration(rows, rate=0.5):
    """Each op's name, its inputs as (storage, shape) or a number, and its output."""
    x, w, y, z = (20, [rows, 4]), (21, [4, 3]), (22, [rows, 3]), (23, [rows, 3])
    return [
        ("aten::mm", [x, w], y),
        ("aten::relu", [y], z),
        ("aten::sum", [z], (24, [])),
        ("aten::mul_", [w, rate], w),
        ("aten::neg", [w], (25, [4, 3])),
    ]


def others(count, name="other"):
    return [(f"aten::{name}{at}", [(30, [2])], (31, [2])) for at in range(count)]


def timed(steps, *, shapes=True, first_id=None, start=0, **header):
    """A Kineto trace of {step: ops}. With `first_id`, its calls are numbered from that."""
    events, at = [], 0
    for number, ops in steps.items():
        events.append(step(number, start + 1000 * at, 1000 * len(ops)))
        for name, inputs, _ in ops:
            args = {} if first_id is None else {RF_ID: first_id + at}
            if shapes:
                args |= {
                    "Input Dims": [x[1] if type(x) is tuple else [] for x in inputs],
                    "Input type": ["float" if type(x) is tuple else "Scalar" for x in inputs],
                    "Concrete Inputs": ["" if type(x) is tuple else str(x) for x in inputs],
                }
            events.append(op(name, start + 1000 * at + 1, 900, **args))
            at += 1
    return kineto_text(*events, **header)


def described(steps, *, first_id=1, dtype="float", **header):
    def value(x):
        return tensor(*x, dtype=dtype) if type(x) is tuple else ("Double", round(x, 6), [])

    nodes, rf_id = [], first_id
    for number, ops in steps.items():
        mark = 100 + len(nodes)
        nodes.append(node(mark, f"ProfilerStep#{number}", 2, scope=7))
        for name, inputs, output in ops:
            sides = {"inputs": [*map(value, inputs)], "outputs": [value(output)]}
            nodes.append(node(100 + len(nodes), name, mark, rf_id=rf_id, **sides))
            rf_id += 1
    return json.dumps(header | json.loads(et_text(*nodes, *et_roots())))


def folder_of(**files):
    folder = saved("", ".keep").parent
    for name, text in files.items():
        (folder / f"{name}.json").write_text(text)
    return folder


def with_node(trace, number):
    """The ops of a step that have an ET node's arguments."""
    ops = trace.nodes.filter(kind="op", step=number)
    return [entry.name.removeprefix("aten::") for entry in trace.et_nodes(ops["id"]) if entry]


ALL = ["mm", "relu", "sum", "mul_", "neg"]


def test_an_event_keeps_its_own_shapes_and_no_warning_is_due():
    folder = folder_of(
        k=timed({2: iteration(100), 3: iteration(8)}), et=described({4: iteration(8)})
    )
    trace = open_rank(folder)
    assert (with_node(trace, 2), with_node(trace, 3)) == (["mul_", "neg"], ALL)
    assert trace.warnings == []
    rows = run_json("hotspots", folder, "--by", "shape")["rows"]
    assert rows == run_json("hotspots", folder / "k.json", "--by", "shape")["rows"]
    flops = {row["name"]: row["flops"] for row in rows}
    assert flops["aten::mm f32[100,4] f32[4,3]"] == 2 * 100 * 4 * 3
    link = run_json("summary", folder)["link"]
    assert (link["timed_ops"], link["with_node"], link["other_arguments"]) == (10, 7, 3)


def test_equal_ids_do_not_put_another_runs_shapes_on_an_event():
    folder = folder_of(k=timed({2: iteration(9)}, first_id=1), et=described({2: iteration(8)}))
    trace = open_rank(folder)
    assert with_node(trace, 2) == ["mul_", "neg"]
    assert "may be of another run" in trace.warnings[0]


def test_types_and_scalars_must_agree_too_to_the_decimals_that_an_et_keeps():
    steps = {2: iteration(8, 1 / 3), 3: iteration(8, 0.25)}
    trace = open_rank(folder_of(k=timed(steps), et=described({4: iteration(8, 1 / 3)})))
    assert (with_node(trace, 2), with_node(trace, 3)) == (ALL, ["mm", "relu", "sum", "neg"])
    halves = described({4: iteration(8, 1 / 3)}, dtype="c10::Half")
    assert with_node(open_rank(folder_of(k=timed(steps), et=halves)), 2) == []


def test_each_of_many_timed_steps_takes_the_et_step_that_fits_it():
    steps = {2 + at: iteration(rows) for at, rows in enumerate([16, 8, 8, 16, 16])}
    et = described({7: iteration(8), 8: iteration(16)})
    trace = open_rank(folder_of(k=timed(steps), et=et))
    assert [with_node(trace, number) for number in steps] == [ALL] * 5
    products = trace.et_nodes(trace.nodes.filter(name="aten::mm")["id"])
    assert [entry.inputs[0].shape[0] for entry in products] == [16, 8, 8, 16, 16]
    assert trace.nodes["source_id"].drop_nulls().is_unique().all()
    assert (trace.link_share, trace.warnings) == (1, [])


def test_tensors_are_followed_through_the_et_and_sized_by_the_timed_ops():
    steps = {2: iteration(100), 3: iteration(50)}
    folder = folder_of(k=timed(steps), et=described({4: iteration(8)}))
    edges = run_json("tensors", folder, "--edges", "--step", 3)["rows"]
    assert [(e["producer_name"], e["label"], e["name"]) for e in edges[:3]] == [
        ("aten::mul_", "f32[4,3]", "aten::mm"),
        ("aten::mm", "f32[50,3]", "aten::relu"),
        ("aten::relu", "f32[50,3]", "aten::sum"),
    ]
    made = {r["producer"]: r for r in run_json("tensors", folder, "--step", 2)["rows"]}
    assert (made["aten::mm"]["shape"], made["aten::mm"]["bytes"]) == ([100, 3], 1200)
    assert (made["aten::sum"]["label"], made["aten::sum"]["bytes"]) == ("f32[?]", None)


def test_an_export_has_no_shape_of_another_step():
    folder = folder_of(k=timed({2: iteration(100)}), et=described({4: iteration(8)}))
    assert run("convert", folder, "--to", "et+", "-o", folder / "out.json").exit_code == 0
    nodes = json.loads((folder / "out.json").read_text())["nodes"]
    assert [n["name"] for n in nodes if "::" in n["name"]] == [f"aten::{name}" for name in ALL]
    shapes = [shape for n in nodes for shape in n["inputs"]["shapes"]]
    assert [4, 3] in shapes and not any(8 in shape for shape in shapes)


@pytest.mark.parametrize(("rows", "known"), [(8, ALL), (9, ["mul_", "neg"])])
def test_with_no_shapes_of_its_own_an_event_takes_only_those_that_never_vary(rows, known):
    kineto = timed({2: iteration(0), 3: iteration(0)}, shapes=False)
    trace = open_rank(folder_of(k=kineto, et=described({4: iteration(8), 5: iteration(rows)})))
    assert with_node(trace, 2) == with_node(trace, 3) == known
    assert "times are from steps 2, 3, and shapes from steps 4, 5" in trace.warnings[0]
    assert ("6 ops vary" in trace.warnings[0]) == (rows == 9)


def test_what_agrees_is_linked_around_a_recompile():
    ops = iteration(8)
    steps = {2: [*others(3), *others(300, "a"), *ops, *others(100, "b"), *others(2, "z")]}
    et = described({3: [*others(3), *others(9, "c"), *ops, *others(2, "z")]})
    trace = open_rank(folder_of(k=timed(steps), et=et))
    assert with_node(trace, 2) == ["other0", "other1", "other2", *ALL, "z0", "z1"]
    assert "has other ops than were timed" in trace.warnings[0]


@pytest.mark.parametrize("name", ["et", "pytorch_et_0"])
def test_one_et_goes_to_every_cycle_that_it_covers(name):
    ops = iteration(8)
    first, second = timed({1: ops}, first_id=1), timed({3: ops}, first_id=6, start=10**6)
    trace = open_rank(folder_of(a=first, b=second, **{name: described({1: ops, 3: ops})}))
    assert trace.nodes.filter(name="aten::mm")["source_id"].to_list() == [101, 107]
    assert trace.warnings == []


def test_an_et_goes_to_the_profile_with_its_calls_and_not_to_one_that_looks_alike():
    ops = iteration(8)
    first, second = timed({1: ops}), timed({1: ops}, first_id=50, start=10**6)
    folder = folder_of(a=first, b=second, et=described({1: ops}, first_id=50))
    trace = open_rank(folder)
    assert trace.nodes.filter(name="aten::mm")["source_id"].to_list() == [None, 101]
    assert run_json("summary", folder)["link"]["reasons"] == ["no ET is of a.json"]


def test_of_two_ets_the_one_that_fits_is_linked():
    ets = {"et_a": described({1: others(5)}), "et_b": described({1: iteration(8)}, first_id=6)}
    trace = open_rank(folder_of(k=timed({1: iteration(8)}, first_id=6), **ets))
    assert with_node(trace, 1) == ALL
    assert [warning.split(":")[0] for warning in trace.warnings] == ["et_a.json was left out"]


def test_a_bookmark_holds_when_its_op_is_linked_to_another_node():
    trace = open_rank(folder_of(k=timed({2: iteration(7)}), et=described({4: iteration(7)})))
    node_id = trace.nodes.filter(name="aten::mm")["id"].item()
    bookmarks.add(trace, node_id, "slow")
    path = bookmarks.path_for(trace.keys.files[0].key)
    stored = json.loads(path.read_text())
    stored["bookmarks"][0]["source_id"] = None
    path.write_text(json.dumps(stored))
    assert [mark.node for mark in bookmarks.read(trace)] == [node_id]


def test_a_run_of_another_year_with_the_same_pid_is_refused():
    kineto = timed({2: iteration(8)}, baseTimeNanoseconds=1_700_000_000 * 10**9)
    ops = {4: iteration(8) + others(5)}
    same_day = folder_of(k=kineto, et=described(ops, time="2023-11-14 14:13:20"))
    assert with_node(open_rank(same_day), 2) == ALL
    with pytest.raises(TraceError, match="not from the same run"):
        open_rank(folder_of(k=kineto, et=described(ops, time="2024-11-14 14:13:20")))


def test_an_et_that_stopped_early_says_so_everywhere():
    ops = iteration(8) + others(15)
    folder = folder_of(k=timed({2: ops, 3: ops}), et=described({4: ops[:5]}))
    facts = run_json("summary", folder)
    assert (facts["link"]["share"], facts["link"]["not_in_et"]) == (0.25, 30)
    assert facts["link_share"] == 6 / 21  # The step's own node counts too.
    assert facts["warnings"] == [
        "et.json stopped early in step 4, so only 25% of the timed ops are in it."
    ]
    for command in ("summary", "validate"):
        text = " ".join(run(command, folder).stdout.split())
        assert "25% of the timed ops have an ET node" in text and "stopped early in step 4" in text


def test_one_timed_step_with_more_at_its_end_is_no_early_stop():
    ops = iteration(8) + others(95)
    folder = folder_of(k=timed({2: ops + others(9, "log"), 3: ops}), et=described({4: ops}))
    assert open_rank(folder).warnings == []


def test_the_samples_open_with_no_warning(samples):
    assert open_rank(samples / "ddp").warnings == []
    assert open_rank(*samples.glob("cpu.*.json.gz")).warnings == []


def test_an_op_whose_output_depends_on_the_data_differs_by_what_it_allocates():
    def sized(count):
        return {"Input Dims": [[]], "Input type": ["ScalarList"], "Concrete Inputs": [f"[{count}]"]}

    mask = {"Input Dims": [[9]], "Input type": ["float"]}
    events = op("aten::nonzero", 1, 90, **mask), op("aten::empty", 2, 9, **sized(5))
    nodes = (
        node(3, "ProfilerStep#4", 2, scope=7),
        node(4, "aten::nonzero", 3, inputs=[tensor(9, [9])], outputs=[tensor(8, [2, 1])]),
        node(5, "aten::empty", 4, inputs=[("GenericList[Int]", [2], [[]])]),
    )
    folder = folder_of(k=kineto_text(step(2, 0, 100), *events), et=et_text(*nodes, *et_roots()))
    assert with_node(open_rank(folder), 2) == []
