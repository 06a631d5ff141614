"""When the GPU runs behind the host, the text says what each figure covers."""

from tests.build import kernel, kineto_text, launch, run, run_json, saved, step
from tests.drive import App

MS = 1_000_000


def two_steps(first, second):
    """Steps of 10 ms, each launching one kernel that runs over the milliseconds given."""
    events = []
    for number, (start, end) in enumerate((first, second), 1):
        began = (number - 1) * 10 * MS
        events += [step(number, began, 10 * MS), launch(began + 1000, 1000, number)]
        events.append(kernel("gemm", start * MS, (end - start) * MS, number))
    return saved(kineto_text(*events))


def test_each_of_a_steps_three_figures_says_what_it_covers():
    path = two_steps((1, 17), (17, 40))
    gpu = run_json("gpu", path, "--step", 2)
    assert run_json("summary", path, "--step", 2)["device"]["busy_ns"] == 23 * MS
    assert (gpu["total"]["busy_ns"], gpu["steps"][0]["busy_ns"]) == (30 * MS, 10 * MS)
    window = "to the end of its work: 23.0 ms busy with that, 7.00 ms with other work"
    summary = run("summary", path, "--step", 2).stdout
    assert "step 2: 10.0 ms on the host" in summary
    assert "23.0 ms, first to last of the work that it launched" in summary
    assert f"window  30.0 ms, from its start {window}" in summary
    text = run("gpu", path, "--step", 2).stdout
    assert window in text and "step: what ran during its time on the host" in text


def test_over_the_whole_trace_only_the_steps_need_a_word():
    path = two_steps((1, 17), (17, 40))
    text = run("gpu", path).stdout
    assert "step: what ran" in text and "window:" not in text
    assert "runs behind" in run("summary", path).stdout
    assert "runs behind" not in run("gpu", path, "--by", "stream").stdout


def test_nothing_is_said_of_a_gpu_that_keeps_up():
    path = two_steps((1, 9), (11, 19))
    for command in ("gpu", "summary"):
        for scope in ((), ("--step", 2)):
            text = run(command, path, *scope).stdout
            assert "compute" in text and "runs behind" not in text and "its work" not in text


def test_the_pane_says_so_too():
    def said(path, *keys):
        return " ".join(App.open(path, size=(80, 24), step=2).press(*keys).text.split())

    behind = two_steps((1, 17), (17, 40))
    assert "23.0 ms of this scope's work and 7.00 ms of other work; a step," in said(behind, "G")
    assert "runs behind the host. A step holds whatever ran" in said(behind, "u", "G")
    keeping_up = said(two_steps((1, 9), (11, 19)), "G")
    assert "window" in keeping_up and "runs behind" not in keeping_up
