"""Five common jobs on public traces, each in under ten keys, at both sizes."""

import pytest

from tests.drive import App
from tests.pty_terminal import COMMAND, Terminal


@pytest.fixture(params=[(80, 24), (100, 30)])
def size(request):
    return request.param


def test_why_is_my_step_slow(shared, size):
    app = App.open(file := shared / "traces/tracelens/h100_bert_small.json.gz", size=size)
    assert "4.43 ms" in app.lines[0]
    # The GPU works for 309 µs: of the whole trace, as `summary` judges it, or of the one step.
    assert "Host-bound overall" in app.lines[1]
    assert "4.87 ms; the GPU is busy for 6.4%" in app.lines[1]
    assert "4.43 ms; the GPU is busy for 7.0%" in App.open(file, size=size, step=6).lines[1]
    assert "CUDA graph" in " ".join(app.press("F").text.split())


def test_which_op_shape_and_line_launched_the_longest_kernel(shared, size):
    app = App.open(shared / "traces/tracelens/h100_qwen.json.gz", size=size)
    app.press("H", "g", "enter", "o", "l", "enter")
    assert app.state.trace.col.correlation[app.state.selection] == 692104
    assert "op aten::_flash_attention_forward" in app.text
    assert "bf16[16,559,16,64]" in app.text
    assert "sdpa_attention.py(18): sdpa_attention_forward" in app.text
    assert "Qwen2Attention_13" in app.text


def test_did_my_change_help(shared, size):
    runs = [shared / f"traces/hta/diff/{name}.json.gz" for name in ("control", "test")]
    with Terminal(COMMAND, "diff", *runs, size=size) as terminal:
        terminal.wait_for("aten::item")
        assert "not alike" in terminal.text
        assert "77.5 ms to 118 ms (+51.8%)" in terminal.text
        terminal.send("tab")
        terminal.wait_for("18 → 4,645 calls")
        assert "Memcpy DtoD" in terminal.text


def test_which_rank_lags(shared, size):
    app = App.open(shared / "traces/hta/two_ranks", size=size)
    assert "Rank 1 is the straggler" in app.text
    assert "idle 323 ms" in app.text and "Fewer than 3 steps" in app.text


@pytest.mark.usefixtures("warm_commands")
def test_reproduce_this_op_alone(shared):
    with App.open(shared / "traces/param/linear_et.json.gz", size=(80, 24)) as app:
        app.press("/", *"addmm", "enter")
        assert app.state.trace.col.source_id[app.state.selection] == 14
        assert "f32[1024], f32[512,1024], f32[1024,1024]" in app.text
        assert "1 of 1 op ran, shapes match" in app.press("r").text
