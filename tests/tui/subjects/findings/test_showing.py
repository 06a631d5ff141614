"""The verdict, the findings and the GPU's time, in the commands and on the screen."""

import csv
import threading

import pytest

from et_engine.analysis.findings.model import Model
from tests.build import kineto_text, run, run_json, saved
from tests.drive import App
from tests.engine.analysis.findings.programs import annotation, call, launched, op, step

FETCH = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


@pytest.fixture(scope="module")
def training():
    """Steps of 1 ms: 600 µs of loading, 100 of allocating, two kernels of 100. Step 4 is long."""
    events = []
    for number in range(1, 5):
        at = 1000 * (number - 1)
        events += [
            step(number, at, at + (3000 if number == 4 else 1000)),
            annotation(FETCH, at, at + 600),
            call("cudaMalloc", at + 600, at + 700),
            op("aten::mm", at + 700, at + 720),
            *launched("gemm", at + 700, at + 720, at + 820),
            *launched("relu", at + 710, at + 820, at + 920),
        ]
    return saved(kineto_text(*events))


def test_the_summary_leads_with_the_verdict_and_the_findings(training):
    lines = run("summary", training, "--step", 2).stdout.splitlines()
    assert lines[2].startswith("Input-bound: getting the data takes 60% of 1.00 ms")
    titles = [line.split("%  ")[1] for line in lines[:14] if "%  " in line]
    assert titles == [
        "The loop waits for the data loader",
        "Memory is allocated from the driver inside a step",
    ]
    facts = run_json("summary", training, "--step", 2)
    assert facts["verdict"]["bound"] == "input-bound"
    assert [row["cost_ns"] for row in facts["findings"]] == [600_000, 100_000]


def test_the_node_of_a_finding_can_be_looked_up(training):
    first = run_json("findings", training, "--step", 2)["rows"][0]
    assert f"--node={first['node']}." in run("findings", training, "--step", 2).stdout
    assert run_json("tree", training, "--node", first["node"])["rows"][0]["name"] == FETCH
    table = csv.DictReader(run("findings", training, "--step", 2, "--csv").stdout.splitlines())
    assert [row["rule"] for row in table] == ["data_loader", "allocator"]


def test_the_summary_of_a_job_names_the_straggler_and_the_rank_that_the_path_is_in(samples):
    assert run_json("summary", samples / "ddp")["straggler"] == 1
    assert run_json("summary", samples / "cpu.kineto.json.gz")["straggler"] is None
    text = " ".join(run("summary", samples / "ddp").stdout.split())
    assert "Host-bound" in text
    assert "is in rank 1, the most in DistributedDataParallel.forward" in text
    assert "Communication-bound" in run("summary", samples / "ddp", "--rank", 0).stdout


def test_every_view_leads_with_what_a_fix_would_buy(training):
    promise = "Fix this and the step goes from 1.00 ms to about 400 µs"
    together = "Fix the first 2 and the step goes from 1.00 ms to about 300 µs"
    for command in ("summary", "findings", "report"):
        text = " ".join(run(command, training, "--step", 2).stdout.split())
        assert promise in text
        assert together in text
    app = App.open(training, size=(120, 30), step=2).press("F", "z")
    assert promise in app.text
    assert "2 fixes would gain 70%" in app.text


def test_the_first_screen_does_not_wait_for_gains(training, monkeypatch):
    may_go_on, solve = threading.Event(), Model.gain
    path = saved(training.read_text() + " ")  # Another file, with no stored answers.
    app = App.open(path, size=(200, 30), step=1).press("F", "z")
    monkeypatch.setattr(Model, "gain", lambda *args: may_go_on.wait(60) and solve(*args))
    app.press("]", wait=False).wait_for("until the gains are known")
    assert "The loop waits for the data loader" in app.text
    assert "Fix this" not in app.text
    may_go_on.set()
    assert "Fix this" in app.settle().text


@pytest.mark.parametrize("scope", [{}, {"rank": 0}, {"step": 3}])
def test_the_app_and_the_summary_give_one_verdict_for_a_folder(samples, scope):
    flags = [f"--{key}={value}" for key, value in scope.items()]
    headline = run_json("summary", samples / "ddp", *flags)["verdict"]["headline"]
    shown = App.open(samples / "ddp", size=(200, 30), **scope).lines[1].replace(" overall:", ":")
    assert shown.startswith(f" {headline.partition(' Of the path')[0]}")


def test_a_narrow_verdict_line_of_a_job_still_names_the_rank(samples):
    line = App.open(samples / "ddp", size=(100, 30)).lines[1]
    assert line.startswith(" Host-bound overall: code between the ops takes")
    assert "Mostly in rank 1." in line
    assert line.endswith("(!)")


def test_the_app_opens_on_the_verdict_of_all_steps_until_one_is_chosen(training):
    app = App.open(training)
    assert app.lines[1].startswith(" Host-bound overall: the host takes 60% of 6.00 ms")
    assert app.press("!", "!").selected == "ProfilerStep#4"
    assert (app.state.scope.step, "overall" in app.lines[1]) == (4, True)
    assert app.press("[").lines[1].startswith(" Input-bound: getting the data takes 60% of 1.00")


def test_enter_goes_to_a_finding_in_another_rank(samples):
    app = App.open(samples / "ddp").press("!", "enter")
    assert (app.state.rank, app.selected) == (1, "DistributedDataParallel.forward")


def test_a_name_in_a_finding_stays_text():
    path = saved(kineto_text(op("\x1b[2J[bold]op", 0, 100)))
    for text in (run("findings", path).stdout, App.open(path).text):
        assert "\\x1b[2J[bold]op" in text
        assert "\x1b" not in text


def test_the_first_screen_has_the_verdict_and_the_first_finding(training):
    app = App.open(training, step=3)
    assert app.lines[1].startswith(" Input-bound: getting the data takes 60% of 1.00 ms")
    assert app.lines[1].endswith("2 findings (!)")
    assert "600 µs  The loop waits for the data" in app.text
    assert "Try: Batches are built on the training" in app.text


@pytest.mark.parametrize("size", [(80, 24), (100, 30)])
def test_one_key_walks_the_findings_and_enter_goes_there(training, size):
    app = App.open(training, size=size, step=3)
    assert app.press("!").selected == FETCH
    assert app.press("enter").state.tab == "Ops"
    assert app.press("!").selected == "cudaMalloc"
    assert "expandable_segments" in app.text
    assert app.press("!").selected == FETCH


def test_the_row_above_the_findings_says_what_would_help(training):
    app = App.open(training, size=(80, 24), step=3).press("F", "up")
    assert "Feed it faster" in app.text
    assert "60% input" in app.text


def test_the_verdict_follows_the_scope(training):
    assert App.open(training, step=3).press("]").lines[1].startswith(" Host-bound")


def test_without_times_the_tab_says_why_and_no_line_is_spent(samples):
    app = App.open(samples / "cpu.et.json.gz")
    assert "erdict" not in app.lines[1]
    assert "has no times" in app.press("F", "z").text


def test_the_gpu_command_draws_steps_streams_and_delays(training):
    rows = [line.split() for line in run("gpu", training, "--ascii").stdout.splitlines()]
    assert rows[0][:3] == ["window", "6.00", "ms"]
    assert next(row for row in rows if row[:1] == ["7"])[1:3] == ["800", "us"]
    assert [row[0] for row in rows if "slow" in row] == ["4"]
    facts = run_json("gpu", training)
    assert facts["total"]["busy_ns"] == 800_000
    assert [row["outlier"] for row in facts["steps"]] == [None, None, None, "slow"]
    assert [row["events"] for row in facts["delays"]] == [0, 4, 4, 0, 0]  # 15 µs and 105 µs
    table = csv.DictReader(run("gpu", training, "--by", "step", "--csv").stdout.splitlines())
    assert [row["idle_ns"] for row in table] == ["800000"] * 3 + ["2800000"]


def test_without_a_gpu_both_name_the_profilers_option(samples):
    path = samples / "cpu.kineto.json.gz"
    result = run("gpu", path)
    assert (result.exit_code, "ProfilerActivity.CUDA" in result.stderr) == (2, True)
    app = App.open(path).press("G")
    assert "ProfilerActivity.CUDA" in app.text
    assert "queue" not in app.text


@pytest.mark.parametrize("size", [(80, 24), (100, 30)])
def test_the_gpu_tab_opens_a_step_a_stream_and_the_longest_delay(training, size):
    app = App.open(training, size=size, step=2).press("G")
    assert "20% compute" in app.line_with(" window ")
    assert app.cursor_row == "2 1.00 ms"
    assert app.press("end").cursor_row == "4 ▲ slow 3.00 ms"
    assert app.press("enter").state.scope.step == 4
    assert "6.7% compute" in app.line_with(" window ")
    assert app.press("g", "enter").selected.strip() == "stream 7"
    assert "longest 105 µs" in app.press("G", "g").line_with("launch delay")
    assert app.press("enter").selected == "relu"


def test_the_queue_lane_rises_where_launches_wait(training):
    app = App.open(training, size=(114, 30), step=2)  # 100 cells of 10 µs
    lane = app.line_with("queue 2")[13:]
    assert lane == " " * 70 + "▄█" + "▄" * 10


def test_the_gpu_tab_counts_the_rows_that_it_has_no_room_for(training):
    app = App.open(training, size=(100, 40), step=2).press("G")
    assert "other tables" not in app.text
    # Of 11 lines, the overview, 4 steps, a stream and 3 headings leave one for 5 rows of delays.
    app.size = (80, 19)
    assert "4 more in other tables (g)" in app.settle().text
