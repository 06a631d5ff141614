"""The peak of memory, what is live there, and growth."""

import csv

import numpy as np
import pytest

from et_engine.analysis.memory.allocations import pools
from et_engine.analysis.memory.usage import memory
from et_engine.model.scope import Scope
from tests.build import (
    frame,
    id_of,
    kineto_text,
    op,
    open_rank,
    run,
    run_json,
    saved,
    step,
    trace_of,
)
from tests.drive import App
from tests.engine.analysis.source.cases import (
    AUTOGRAD,
    allocation,
    module,
    raw_events,
    training,
    words,
)


def passes():
    """Over 1000 bytes from before the trace, the total peaks at 1750, in the first backward op."""
    return [
        *training(),
        op("aten::empty", 142, 4),
        allocation(143, 100, 0xA, 1100, reserved=2000),  # Linear_0
        allocation(240, 30, 0xB, 1130, reserved=2000),  # relu
        allocation(270, -30, 0xB, 1100, reserved=2000),
        allocation(325, 200, 0xB, 1300, reserved=2000),  # Linear_1, at an address used before
        allocation(345, 50, 0xC, 1350, reserved=2000),
        allocation(500, 8, 0xA, 8, device=None),
        allocation(615, 400, 0xD, 1750, reserved=4000, tid=AUTOGRAD),
        allocation(690, -400, 0xD, 1350, reserved=4000, tid=AUTOGRAD),
        allocation(950, -200, 0xB, 1150, reserved=4000, tid=999),
    ]


def leak():
    """Step 1 sets up 500 bytes. Each step needs 100 for a while, and keeps 10."""
    events, total = [allocation(5, 500, 1, 500)], 500
    for n in range(1, 5):
        at = 100 * (n - 1)
        events += [
            step(n, at, 100),
            frame("log.py(2): keep", at + 50, 20),
            allocation(at + 10, 100, 2, total + 100),
            allocation(at + 20, -100, 2, total),
            allocation(at + 60, 10, 10 + n, total := total + 10),
        ]
    return events


def test_the_peak_and_the_op_that_reached_it():
    trace = trace_of(*passes())
    usage = memory(trace, Scope()).usage
    assert usage[:6] == ("cuda:0", 1000, 1750, 1150, 4000, 615)
    assert trace.col.start[usage.node] == 610


def test_what_is_live_at_the_peak_by_op_module_and_line():
    found = memory(trace_of(*passes()), Scope())
    assert found.live.select("op", "module", "source", "bytes", "blocks").rows() == [
        ("AddmmBackward0", "Linear_1", "src/model.py(4): forward", 400, 1),
        ("aten::addmm", "Linear_1", "src/model.py(4): forward", 250, 2),
        ("aten::addmm", "Linear_0", "src/model.py(4): forward", 100, 1),  # Not its aten::empty.
    ]
    assert found.earlier_bytes == 1000


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--by", "op"], [("AddmmBackward0", 400), ("aten::addmm", 350)]),
        (["--by", "module"], [("Linear_1", 650), ("Linear_0", 100)]),
        (["--by", "source"], [("src/model.py(4): forward", 750)]),
        (["--by", "module", "--at", "end"], [("Linear_0", 100), ("Linear_1", 50)]),
        (["--by", "op", "--device", "cpu"], [("(no op)", 8)]),
        (["--top", "1"], [("AddmmBackward0", 400)]),
    ],
)
def test_the_command_groups_as_asked(flags, expected):
    rows = run_json("memory", saved(kineto_text(*passes())), *flags)["rows"]
    assert [(row["name"], row["bytes"]) for row in rows] == expected


def test_the_command_prints_every_device_and_totals_the_rows_that_it_cuts():
    path = saved(kineto_text(*passes()))
    printed = " ".join(run("memory", path, "--top", 1).stdout.split())
    for fact in ("cuda:0 peak 1.71 KiB in autograd: Addmm", "cpu peak 8 B", "2 more, 350 B"):
        assert fact in printed
    rows = csv.DictReader(run("memory", path, "--csv").stdout.splitlines())
    assert [row["bytes"] for row in rows] == ["400", "250", "100"]


def test_a_scope_has_its_own_peak():
    trace = trace_of(*passes())
    usage = memory(trace, Scope(node=id_of(trace, "aten::relu"))).usage
    assert (usage.start_bytes, usage.peak_bytes, usage.reserved_bytes) == (1100, 1130, 2000)


def test_a_scope_that_only_frees_peaks_at_its_start():
    trace = trace_of(op("aten::free", 10, 10), allocation(15, -40, 1, 60))
    found = memory(trace, Scope())
    assert (found.usage.peak_bytes, found.usage.node, found.earlier_bytes) == (100, None, 100)


def test_growth_leaves_out_the_first_step_and_the_end_shows_the_leak():
    found = memory(trace_of(*leak()), Scope(), by="source", at="end")
    assert found.steps.drop("is_finished").rows() == [
        (1, 0, 600, 510, 510),
        (2, 510, 610, 520, 10),
        (3, 520, 620, 530, 10),
        (4, 530, 630, 540, 10),
    ]
    assert found.growth_bytes == 10
    assert found.live.filter(name="log.py(2): keep").select("bytes", "blocks").row(0) == (40, 4)
    assert "+10 B a step" in run("memory", saved(kineto_text(*leak()))).stdout


def test_a_lane_shows_a_spike_however_short():
    pool = pools(trace_of(*passes()))[0]
    edges = np.array([0, 100, 300, 600, 900, 940, 2000])
    assert pool.highs(edges).tolist() == [1000, 1130, 1350, 1750, 1350, 1350]
    assert pool.highs(edges, reserved=True).tolist() == [2000] * 3 + [4000] * 3


def test_each_rank_has_its_own_devices(tmp_path):
    for rank in range(2):
        events = [op("aten::ones", 0, 10), allocation(5, 10 + rank, 1, 10 + rank, device=rank)]
        text = kineto_text(*events, distributedInfo={"rank": rank})
        (tmp_path / f"rank-{rank}.json").write_text(text)
    found = run_json("memory", tmp_path, "--rank", 1)
    assert [(each["device"], each["peak_bytes"]) for each in found["devices"]] == [("cuda:1", 11)]
    assert found["rows"][0]["name"] == "aten::ones"


def test_a_request_that_ran_out_of_memory_is_reported_and_not_counted():
    path = saved(kineto_text(*passes(), allocation(700, 1 << 30, None, 1350, name="[OutOfMemory]")))
    assert run_json("memory", path)["peak_bytes"] == 1750
    assert "out of memory, asking for 1.00 GiB" in run("memory", path).stdout
    assert "out of memory, asking for 1.00 GiB" in App.open(path).press("M").text


@pytest.mark.parametrize(
    ("event", "warning"),
    [
        (allocation(400, "many", 0xF, 1350), "no readable size were left out (1)"),
        (allocation(400, 1 << 70, 0xF, 1350), "no readable size were left out (1)"),
        (allocation(400, 5, None, 1355), "no address count as from before the trace (1)"),
    ],
)
def test_an_event_that_cannot_be_used_is_counted(event, warning):
    path = saved(kineto_text(*passes(), event))
    assert warning in run("memory", path).stderr
    assert warning in words(App.open(path, size=(80, 24)).press("M"))
    assert sum(row["bytes"] for row in run_json("memory", path)["rows"]) == 750


@pytest.mark.parametrize(
    ("events", "flags", "reason"),
    [(training(), [], "profile_memory=True"), (passes(), ["--device", "x"], "It has cuda:0, cpu")],
)
def test_what_was_not_recorded_is_refused(events, flags, reason):
    result = run("memory", saved(kineto_text(*events)), *flags)
    assert result.exit_code == 2
    assert reason in result.stderr


def test_the_timeline_has_lanes_and_a_key_goes_to_the_peak():
    app = App.open(saved(kineto_text(*passes()))).press("p")
    assert app.state.trace.col.start[app.state.selection] == 610
    for fact in ("Peak on cuda:0: 1.71 KiB", "allocates on cuda:0 400 B, net 0 B", "cuda:0 mem"):
        assert fact in words(app)
    app.press("t")
    assert app.line_with("reserved").endswith("█")
    assert app.line_with("cpu mem")


def test_the_pane_lists_what_is_live_and_leads_to_the_op():
    app = App.open(saved(kineto_text(*passes()))).press("M", "j")
    assert app.cursor_row.endswith("aten::addmm 250 B Linear_1 model.py:4")
    assert app.press("enter").state.trace.col.start[app.state.selection] == 320
    assert "aten::addmm 50 B Linear_1" in words(app.press("M", "."))
    assert "cpu: peak 8 B" in app.press(",").text


def test_a_long_module_or_file_keeps_its_number():
    path = saved(
        kineto_text(
            module("Qwen2DecoderAttention_13", 0, 30),
            frame("modeling_qwen2_moe.py(150): forward", 1, 20),
            op("aten::add", 2, 9),
            allocation(5, 64, 1, 64),
        )
    )
    assert "Qwen2Decode…_13 modeling_qwen…:150" in App.open(path, size=(80, 24)).press("M").text


def test_the_pane_lists_steps_and_goes_to_one():
    app = App.open(saved(kineto_text(*leak()))).press("M", "g").type("step")
    assert "+10 B a step" in words(app)
    assert app.press("end", "enter").state.scope.step == 4


def test_the_pane_says_which_option_would_fill_it():
    assert "profile_memory=True" in App.open(saved(kineto_text(*training()))).press("M").text


def assert_agrees_with_a_plain_walk(path, device_type):
    events = [e for e in raw_events(path) if e["name"] == "[memory]"]
    live, peak = {}, (0, 0, 0)
    for args in (e["args"] for e in sorted(events, key=lambda e: e["ts"])):
        if args["Device Type"] == device_type:
            live[args["Addr"]] = max(0, args["Bytes"])
            if args["Total Allocated"] > peak[0]:
                peak = args["Total Allocated"], sum(live.values()), sum(map(bool, live.values()))
    found = memory(open_rank(path), Scope())
    assert (found.usage.peak_bytes, found.live["bytes"].sum(), found.live["blocks"].sum()) == peak


def test_the_sample_agrees_with_a_plain_walk_over_its_events(samples):
    assert_agrees_with_a_plain_walk(samples / "cpu.kineto.json.gz", 0)


def test_public_traces_agree_with_a_plain_walk_over_their_events(shared):
    assert_agrees_with_a_plain_walk(shared / "traces/tracelens/h100_qwen.json.gz", 1)
    found = run_json("memory", shared / "recorded/transformer.kineto.json.gz")
    assert found["peak_bytes"] == 16_875_528
