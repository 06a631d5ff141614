"""The gate goes by periods, and says when it cannot judge."""

import json

import pytest

from tests.build import call, et_text, kernel, kineto_text, launch, node, op, run, saved, step

US = 1000


def text_of(host=100, gemm=400, steps=4, lost=0, marked=True):
    """The host launches one kernel a step, and waits for them only at the end."""
    events = [call("cudaDeviceSynchronize", steps * host * US, steps * (gemm - host) * US, 99)]
    for at in range(steps):
        began = at * host * US
        events += [op("aten::mm", began, 10 * US), launch(began + US, US, at + 1)]
        if marked:
            events.append(step(at, began, host * US))
        if at < steps - lost:
            events.append(kernel("gemm", (5 + at * gemm) * US, gemm * US, at + 1))
    return kineto_text(*events)


def gate(text, *flags):
    return run("diff", saved(text_of()), saved(text), "--fail-above", 5, *flags)


def test_slower_kernels_fail_and_a_slower_host_that_is_ahead_passes():
    assert gate(text_of(gemm=800)).exit_code == 1
    assert gate(text_of(host=200)).exit_code == 0


@pytest.mark.parametrize(
    ("text", "why"),
    [
        (text_of()[:-400], "B is cut off"),
        (text_of(lost=2), "B lost the kernels of 2 launches"),
        (text_of(marked=False), "only A has steps"),
        (kineto_text(step(1, 0, 60)), "B has no finished step"),
        (et_text(node(3, "aten::mm", 2)), "B has no times"),
    ],
    ids=lambda value: value[:12],
)
def test_a_gate_that_cannot_judge_exits_2_and_says_why(text, why):
    result = gate(text)
    assert result.exit_code == 2 and why in result.stderr
    assert result.stdout.startswith(f"**Cannot judge: {why}") and "Passed" not in result.stdout
    data = json.loads(gate(text, "--json").stdout)
    assert data["failed"] is None and data["cannot_judge"][0].startswith(why)


def test_an_unreadable_side_leaves_no_empty_comment():
    result = gate("not a trace")
    assert result.exit_code == 2 and result.stdout.startswith("**Cannot judge")
