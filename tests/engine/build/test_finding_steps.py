"""Steps in traces that the profiler did not mark. Times are nanoseconds."""

import pytest

from et_engine.analysis.critical_path import critical_path
from et_engine.analysis.findings.diagnosis import findings
from et_engine.model.scope import Scope
from et_engine.model.serving import iteration_of
from tests.build import (
    annotation,
    et_of,
    frame,
    kernel,
    kineto_text,
    launch,
    node,
    op,
    open_rank,
    run,
    run_json,
    saved,
    span,
    step,
    trace_of,
)
from tests.drive import App

BACKWARD = "autograd::engine::evaluate_function: MmBackward0"
ADAM = "Optimizer.step#Adam.step"


def found(*events):
    """The rule, and each step's start and length on the host."""
    steps = trace_of(*events).steps
    return next(iter(steps["found_by"]), None), steps["start_ns", "dur_ns"].rows()


def loop(body, count=3):
    return [event for at in range(0, 100 * count, 100) for event in body(at)]


def training(at):
    backward = op(BACKWARD, at + 30, 30, tid=2)
    return [op("aten::mm", at + 5, 20), backward, annotation(ADAM, at + 70, 20)]


def kernels(at, names="abc"):
    for turn, name in enumerate(names):
        yield launch(at + 10 * turn, 5, at + turn + 1)
        yield kernel(name, at + 10 * turn + 6, 8, at + turn + 1)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("execute_new_2_cached_5", ("mixed", 7, None)),
        ("execute_context_2(300)_generation_0(0)", ("prefill", 2, 300)),
        ("execute_context_1(30_900)_generation_4(4)", ("mixed", 5, 34)),
        ("execute_3_context_0(sq0sk0sqsq0sqsk0)_generation_3(sq3sk9sqsq3sqsk9)", ("decode", 3, 3)),
        ("step[EXTEND bs=2 toks=70]", ("prefill", 2, 70)),
        ("step[DECODE bs=6]", ("decode", 6, 6)),
        ("step[VERIFY bs=6]", ("verify", 6, None)),
        ("[Executor] _forward_step 7: 0 ctx reqs, 4 gen reqs", ("decode", 4, 4)),
        ("[Executor] _forward_step: 1 ctx reqs, 4 gen reqs, 50 ctx tokens", ("mixed", 5, 54)),
        ("execute_model", None),
        ("step[3]", None),
    ],
)
def test_a_servers_mark_gives_phase_requests_and_tokens(name, said):
    iteration = iteration_of(name)
    assert (iteration and (iteration.phase, iteration.requests, iteration.tokens)) == said


def test_two_marks_and_their_device_copies_are_one_iteration():
    def body(at):
        yield annotation("execute_context_0(0)_generation_2(2)", at, 90)
        yield annotation("step[DECODE bs=2]", at + 5, 70)
        yield span("gpu_user_annotation", "step[DECODE bs=2]", at + 20, 75, pid=0, tid=7)

    assert found(*loop(body, 2)) == ("server", [(0, 90), (100, 90)])
    assert found(step(4, 0, 200), *loop(body, 2)) == ("ProfilerStep", [(0, 200)])


def test_a_prefill_is_neither_warm_up_nor_an_outlier():
    names = ["step[EXTEND bs=1 toks=9]", *["step[DECODE bs=1]"] * 4] * 2
    marks = [annotation(n, 1000 * at, 900 if "EXT" in n else 100) for at, n in enumerate(names)]
    assert not {"warm_up", "slow_step"} & set(findings(trace_of(*marks), Scope())["rule"])


def test_a_step_ends_with_the_optimizers():
    expected = "optimizer", [(5, 85), (90, 100), (190, 100)]
    assert found(*loop(training)) == expected
    assert found(op("aten::uniform_", -500, 100), *loop(training)) == expected
    assert found(*loop(training)[2:]) == ("optimizer", expected[1][1:])
    assert found(*training(0)) == (None, [])


def test_optimizers_that_share_a_backward_pass_end_one_step():
    events = loop(lambda at: [*training(at), annotation("Optimizer.step#SGD.step", at + 92, 3)])
    assert found(*events) == ("optimizer", [(5, 90), (95, 100), (195, 100)])


def test_an_execution_trace_has_steps_between_its_optimizers():
    nodes = [node(10 * n, "aten::mm", 2) for n in (1, 2, 3)]
    trace = et_of(*nodes, *(node(10 * n + 1, ADAM, 2, scope=7) for n in (1, 2, 3)))
    assert trace.nodes.filter(name="aten::mm")["step"].to_list() == [0, 1, 2]


def test_an_annotation_or_a_cycle_of_them_that_holds_the_work():
    counted = loop(lambda at: [annotation(f"iteration {at}", at, 80), op("aten::mm", at + 1, 9)])
    assert found(*counted) == ("annotation", [(0, 80), (100, 80), (200, 80)])
    cycle = loop(
        lambda at: [
            *(annotation("forward", at, 30), op("aten::mm", at + 1, 9)),
            *(annotation("backward", at + 40, 30), op("aten::mm", at + 41, 9)),
        ]
    )
    assert found(*cycle) == ("annotation", [(0, 70), (100, 70), (200, 70)])


def test_a_module_call_and_what_follows_it():
    def call(at):
        return [frame("nn.Module: Net_0", at, 30), op("aten::mm", at + 1, 9)]

    assert found(*loop(call)) == ("module", [(0, 30), (100, 30), (200, 30)])
    with_backward = loop(lambda at: [*call(at), op(BACKWARD, at + 40, 20)])
    assert found(*with_backward) == ("module", [(0, 100), (100, 100), (200, 60)])


def test_a_run_of_kernels():
    assert found(*loop(kernels)) == ("kernels", [(0, 100), (100, 100), (200, 25)])
    alone = [event for event in loop(kernels) if event["cat"] == "kernel"]
    assert found(*alone) == ("kernels", [(6, 100), (106, 100), (206, 28)])


@pytest.mark.parametrize(
    "events",
    [
        [*kernels(-100, "e"), *loop(kernels, 8), *kernels(900, "h")],
        [frame("nn.Module: Net_0", -1, 900), *loop(kernels)],
        loop(lambda at: [frame(f"nn.Module: Layer_{at}", at, 30), op("aten::mm", at + 1, 9)]),
        loop(lambda at: [annotation(f"layer {at}", at, 30), op("aten::mm", at + 1, 9)]),
        loop(lambda at: [annotation("## Call graph ##", at, 30), op("aten::mm", at + 1, 9)]),
        [
            annotation("forward", -1, 900),
            *loop(lambda at: [annotation("block", at, 30), op("aten::mm", at + 1, 9)]),
        ],
    ],
)
def test_the_layers_of_one_pass_are_no_steps(events):
    assert found(*events) == (None, [])


def test_the_user_can_name_the_steps():
    path = saved(kineto_text(*loop(training)))
    facts = run_json("summary", path, "--steps-by", "aten::m?")
    assert (facts["steps_by"], [s["start_ns"] for s in facts["steps"]]) == ("glob", [5, 105, 205])
    facts = run_json("summary", path, "--steps-by", "nothing")
    assert facts["steps_by"] is None and "No name fits --steps-by" in facts["warnings"][0]


def test_numbers_run_on_from_file_to_file():
    late = [event for at in (1000, 1100) for event in training(at)]
    trace = open_rank(saved(kineto_text(*loop(training, 2))), saved(kineto_text(*late)))
    assert trace.steps["step"].to_list() == [0, 1, 2, 3]
    assert trace.nodes.filter(name="aten::mm")["step"].to_list() == [0, 1, 2, 3]


def gpu_behind(at):
    return [*training(at), launch(at + 10, 5, at + 1), kernel("gemm", 20 + 3 * at, 300, at + 1)]


def test_the_path_of_a_step_with_no_node_tiles_its_period():
    path = critical_path(trace_of(*loop(gpu_behind)), Scope(step=1))
    assert (path.start_ns, path.end_ns, path.by_kind["gpu_compute"]) == (320, 620, 300)


@pytest.mark.parametrize(
    "command",
    ["summary", "findings", "gpu", "critical-path", "report", "tree", "hotspots", "threads"],
)
def test_each_command_takes_a_step_with_no_node(command):
    result = run(command, saved(kineto_text(*loop(gpu_behind))), "--step", 1)
    assert result.exit_code == 0 and result.stdout


def test_the_app_moves_between_steps_with_no_node():
    app = App.open(saved(kineto_text(*loop(gpu_behind))))
    assert "step 2 (3/3)  300 ns" in app.text and "aten::mm" in app.text
    assert "step 1 (2/3)" in app.press("[", "G", "enter").text


def test_public_servers_each_give_one_iteration(shared):
    paths = [p for p in (shared / "traces/tracelens").iterdir() if p.name[:4] in ("vllm", "sgla")]
    assert [open_rank(p).steps["found_by"].to_list() for p in paths] == [["server"]] * 5
