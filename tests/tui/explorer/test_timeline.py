"""How the timeline of one rank tells its events apart. A cell is 1 µs here."""

import pytest

from et_tui.explorer.panes.spans import label_of
from tests.build import annotation, id_of, kernel, kineto_text, launch, op, saved, step
from tests.drive import App

US = 1000


def timeline(*events, height=30):
    app = App.open(saved(kineto_text(step(1, 0, 100 * US), *events)), size=(114, height))
    return app.press("home", ":").type("marks of the critical").press("t")


def row(app, text):
    return app.line_with(text)[13:]


@pytest.fixture
def app():
    return timeline(
        annotation("forward", 0, 20 * US),
        op("aten::addmm", 0, 10 * US),
        launch(0, US, 1),
        op("aten::relu", 10 * US, 10 * US),
        launch(10 * US, US, 2),
        op("aten::tiny", 50 * US, US),
        kernel("gemm", 20 * US, 10 * US, 1),
        kernel("clamp", 30 * US, 10 * US, 2),
    )


def test_phases_ops_and_kernels_differ_in_shape_and_each_has_an_edge(app):
    assert row(app, "├forward").startswith("├forward───────────┤")
    assert row(app, "▎addmm") == "▎addmm▄▄▄▄▎relu▄▄▄▄▄"
    assert row(app, "▎gemm")[20:] == "▎gemm     ▎clamp"


def test_neighbours_differ_in_colour(app):
    colours = {
        text[1:].strip(): style.color.name
        for line in app.frame
        for text, style in line
        if text.startswith("▎")
    }
    assert (colours["addmm"], colours["relu"]) == ("blue", "bright_blue")
    assert (colours["gemm"], colours["clamp"]) == ("green", "bright_green")


def test_a_short_event_is_named_beside_it_and_the_selection_above_the_chart(app):
    assert row(app, "‹tiny")[50:] == "▖‹tiny"
    app.state.select(id_of(app.state.trace, "aten::tiny"))
    assert "Timeline · aten::tiny, 1.00 µs" in app.settle().text
    assert row(app, "‹tiny")[50] == "┃"
    app.state.select(id_of(app.state.trace, "aten::relu"))
    assert "▎addmm▄▄▄▄[relu    ]" in app.settle().text


def test_events_that_span_the_window_give_way_to_those_inside_them():
    wrappers = [annotation(f"outer{at}", at, 100 * US - 2 * at) for at in range(1, 31)]
    app = timeline(*wrappers, op("aten::addmm", 40 * US, 20 * US))
    app.state.select(id_of(app.state.trace, "ProfilerStep#1"))
    assert "addmm" in app.press("w").text and "outer30" in app.text and "outer2─" not in app.text
    assert " above" in app.text
    app.state.select(id_of(app.state.trace, "outer2"))
    assert "[outer2 " in app.settle().text and "addmm" in app.text


@pytest.mark.parametrize(
    ("name", "width", "label"),
    [
        ("aten::addmm", 3, "add"),
        ("aten::addmm", 1, ""),
        ("c10d::allreduce_", 12, "allreduce_"),
        ("models/net.py(12): forward", 30, "net.py(12): forward"),
        ("models/net.py(12): forward", 9, "forward"),
        ("Backward 12", 5, "Bac12"),
        ("前向传播", 5, "前向"),
    ],
)
def test_a_label_keeps_what_tells_its_event_apart(name, width, label):
    assert label_of(name, width) == label
