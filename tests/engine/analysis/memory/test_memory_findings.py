"""What memory is for in a trace, running out of it, growth, and the gate."""

import pytest

from tests.build import annotation, frame, kineto_text, op, run, run_json, saved, step
from tests.drive import App
from tests.engine.analysis.source.cases import allocation

MIB = 1 << 20
BACKWARD = "autograd::engine::evaluate_function: MmBackward0"


def training(kept=(0, 0, 0, 0), activation=30, fails=None):
    """100 MiB is older. A step saves an activation, and makes 10 of gradients and 7 of scratch."""
    events, total = [], 100 * MIB

    def change(at, size, address):
        nonlocal total
        total += size * MIB
        events.append(allocation(at, size * MIB, address, total, reserved=200 * MIB))

    for n, keeps in enumerate(kept):
        at = 1000 * n
        events += [step(n, at, 1000), frame("net.py(1): train", at + 1, 990)]
        events.append(op("aten::mm", at + 10, 50))
        change(at + 20, activation, 1)
        if fails and n == len(kept) - 1:
            failure = allocation(at + 30, fails * MIB, 0, total, reserved=200 * MIB)
            return [*events, failure | {"name": "[OutOfMemory]"}]
        events += [
            op(BACKWARD, at + 100, 100),
            annotation("Optimizer.step#Adam.step", at + 300, 99),
        ]
        for offset, size, address in ((110, 10, 2), (120, 7, 3), (130, -7, 3)):
            change(at + offset, size, address)
        change(at + 140, -activation, 1)
        change(at + 500, -10, 2)
        if keeps:
            events.append(op("aten::clone", at + 600, 50))
            change(at + 610, keeps, 100 + n)
    return events


def file_of(events, **header):
    return saved(kineto_text(*events, **header))


def rules(path, *flags):
    return [row["rule"] for row in run_json("findings", path, *flags)["rows"]]


def test_the_split_of_a_trace():
    found = run_json("memory", file_of(training()))
    assert {key: size / MIB for key, size in found["split"].items()} == {
        "parameters": 10,
        "gradients": 10,
        "optimizer_state": 20,
        "activations": 30,
        "temporaries": 7,
        "unknown": 70,
    }
    assert found["inferred"] == {"parameters": 10 * MIB, "optimizer_state": 20 * MIB}


def test_running_out_leads_and_names_the_line():
    path = file_of([*training(fails=90), frame("<built-in method mm of type>", 3005, 60)])
    (path.parent / "net.py").write_text("def train():\n    x = 1\n    torch.mm(x, x)\n")
    found = run_json("findings", path)
    assert found["verdict"]["headline"] == (
        "Out of memory: aten::mm at net.py:3 asked for 90.0 MiB on cuda:0."
    )
    assert [(row["rule"], row["source"]) for row in found["rows"]] == [
        ("out_of_memory", "net.py:3")
    ]
    assert "in use" in found["rows"][0]["evidence"]
    assert "out_of_memory" not in rules(path, "--step", 1)
    use = run_json("memory", path, "--at", "failure")
    assert (use["rows"][0]["likely_line"], use["growth_bytes"]) == ("net.py:3", 0)


def test_a_trace_tells_fragments_and_other_holders():
    def cause(fails, capacity):
        devices = [{"id": 0, "totalGlobalMem": capacity}]
        path = file_of(training(fails=fails), deviceProperties=devices)
        return run_json("memory", path)["failures"][0]["cause"]

    assert cause(60, 210 * MIB) == "fragmented"
    assert cause(90, 210 * MIB) == "in_use"
    assert cause(90, 40 << 30) == "held_elsewhere"


def test_whichever_rank_ran_out(tmp_path):
    for rank in range(3):
        events = training(fails=90 if rank == 2 else None)
        text = kineto_text(*events, distributedInfo={"rank": rank, "world_size": 3})
        (tmp_path / f"rank{rank}.json").write_text(text)
    assert "Rank 2. Out of memory" in run("summary", tmp_path).stdout
    assert "out_of_memory" not in rules(tmp_path, "--rank", 0)
    assert "Out of memory: aten::mm" in App.open(tmp_path).text


@pytest.mark.parametrize(
    ("kept", "fails", "grows"),
    [
        ((50, 4, 4, 4), None, True),
        ((50, 0, 0, 0), None, False),
        ((0, 0, 9, 0), None, False),
        ((0, 30, 0), 90, False),
    ],
)
def test_only_steady_growth_is_a_finding(kept, fails, grows):
    rows = run_json("findings", file_of(training(kept, fails=fails)))["rows"]
    assert any(row["rule"] == "memory_growth" for row in rows) == grows
    if grows:
        assert "4.00 MiB a step" in rows[0]["title"]
        assert "aten::clone" in rows[0]["evidence"]


def test_growth_displaces_none_of_the_findings_that_the_summary_adds_up():
    fetch = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
    loading = [annotation(fetch, 1000 * n + 700, 250) for n in range(4)]
    compiling = [annotation("entire_frame_compile", 1000 * n + 402, 90) for n in range(4)]
    trace = file_of([*training((4, 4, 4, 4)), *loading, *compiling])
    facts, text = run_json("summary", trace), " ".join(run("summary", trace).stdout.split())
    growth, *timed = facts["findings"][:4]
    assert (growth["rule"], len(timed)) == ("memory_growth", 3)
    assert all(finding["title"] in text for finding in (growth, *timed))
    assert "Fix the first 3 that cost time" in text


def test_the_gate_on_traces():
    a, b = file_of(training()), file_of(training(activation=45))  # Peaks of 147 and 162.
    assert [run("diff", a, b, "--fail-memory-above", n).exit_code for n in (10, 11)] == [1, 0]
    (first, *_) = run_json("diff", a, b)["memory"]["rows"]
    assert (first["op"], first["change_bytes"]) == ("aten::mm", 15 * MIB)
    result = run("diff", a, file_of([op("aten::mm", 0, 9)]), "--fail-memory-above", 5)
    assert (result.exit_code, "B has no memory events" in result.stderr) == (2, True)


def test_the_public_cases(shared):
    assert rules(shared / "cases/out_of_memory") == ["out_of_memory"]
    assert rules(shared / "cases/leak")[0] == "memory_growth"
    older = run_json("memory", shared / "cases/leak")["uncounted"]
    assert sum(older.values()) == 3 * 4 * (4096 * 4096 + 4096)  # A Linear, and Adam's two moments.
