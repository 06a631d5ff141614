"""The path of every recorded trace, and the figures that docs/critical-path.md compares."""

import json

import pytest

from et_engine import Scope
from et_engine.analysis.critical_path import critical_path
from tests.build import open_rank
from tests.engine.analysis.critical_path.events import US, assert_sound

FORWARD = Scope(annotation="[param|pytorch.model.alex_net|0|0|0|measure|forward]", instance=1)


def assert_all_sound(trace):
    scopes = [Scope()]
    scopes += [Scope(rank=rank, step=step) for rank, step in trace.steps["rank", "step"].rows()]
    for scope in scopes:
        path = critical_path(trace, scope)
        assert (path.start_ns, path.end_ns) == scope.window(trace), (trace.label, scope)
        assert_sound(path)


def test_the_samples_tile(samples):
    for name, rank in (("cpu.kineto.json.gz", 0), ("ddp", 0), ("ddp", 1)):
        assert_all_sound(open_rank(samples / name, rank=rank))


def test_every_public_trace_and_each_of_its_steps_tiles(shared):
    census = json.loads((shared / "expected/census.json").read_text())
    names = {key.partition(":")[0] for key, facts in census.items() if facts["kind"] == "kineto"}
    files = [*(shared / "traces" / name for name in names), *shared.glob("recorded/**/*kineto*")]
    quirks = json.loads((shared / "quirks/expected.json").read_text())
    files += [shared / "quirks" / name for name, q in quirks.items() if q["outcome"] != "refuse"]
    timed = [trace for file in sorted(files) if (trace := open_rank(file)).has_times]
    assert len(timed) > len(names) > 30
    for trace in timed:
        assert_all_sound(trace)


@pytest.mark.parametrize(
    ("name", "scope", "cpu", "gpu", "launch", "gap", "untraced"),
    [
        ("simple_add", FORWARD, 241_735, 0, 0, 0, 1_616),
        ("alexnet", FORWARD, 32_072, 3_712, 22, 51, 499),
        ("event_sync", Scope(step=100), 2_397, 38, 1, 0, 718),
        ("event_sync_multi_stream", Scope(), 1_083, 123, 1, 0, 18_723),
        ("ns_resolution", Scope(step=102), 0, 94_591, 0, 1_146, 0),
    ],
)
def test_the_split_of_htas_test_traces(shared, name, scope, cpu, gpu, launch, gap, untraced):
    time = critical_path(open_rank(shared / f"traces/hta/{name}.json.gz"), scope).by_kind
    on_gpu = sum(ns for kind, ns in time.items() if kind.startswith("gpu_"))
    found = time["cpu"], on_gpu, time["launch_delay"], time["kernel_gap"], time["untraced"]
    assert [round(ns / US) for ns in found] == [cpu, gpu, launch, gap, untraced]


@pytest.mark.parametrize(("factor", "length"), [(2, 3190), (0.5, 3136), (0, 3128)])
def test_what_if_on_a_real_event_sync(shared, factor, length):
    """The kernel runs for 36 µs, and its sync begins 10 µs in: below that the thread binds."""
    path = critical_path(open_rank(shared / "traces/hta/event_sync.json.gz"), Scope(step=100))
    assert path.what_if({"*spin_kernel*": factor}).predicted_ns == length * US
