"""While a long file is read, its first step shows as a partial tree."""

import re
import threading

import pytest

from et_engine.formats.json import batches
from et_engine.formats.kineto import first_step, ranks
from et_tui.explorer import preview
from et_tui.toolkit.loading import Loading
from tests.build import kernel, kineto_text, launch, op, saved, step
from tests.drive import App

US = 1000
# As Kineto writes them: the autograd thread's ops of every step come before the first step's mark.
EVENTS = [
    op("warm up", 0, 50 * US, tid=9),
    op("first backward", 600 * US, 300 * US, tid=9),
    op("second backward", 1600 * US, 300 * US, tid=9),
    step(1, 100 * US, 900 * US),
    op("aten::linear", 200 * US, 300 * US),
    op("aten::addmm", 250 * US, 200 * US),
    step(2, 1000 * US, 1000 * US),
    op("aten::relu", 1200 * US, 100 * US),
    launch(260 * US, 10 * US, 1),
    kernel("gemm", 300 * US, 400 * US, 1),
]


@pytest.fixture
def held(monkeypatch, small_pieces):
    """Opens events in a slow load of many batches, which stops before nesting until released."""
    released, build = threading.Event(), ranks.build

    def build_later(*args):
        released.wait(60)
        return build(*args)

    def open_held(events, sign):
        with monkeypatch.context() as unsettled:
            unsettled.setattr(App, "settle", lambda app: app.wait_for(sign))
            return App.open(saved(kineto_text(*events)), size=(100, 20))

    small_pieces(piece=50)
    monkeypatch.setattr(batches, "BLOCK", 50)
    monkeypatch.setenv("ET_TUI_WORKERS", "0")
    monkeypatch.setattr(ranks, "build", build_later)
    monkeypatch.setattr(Loading, "_is_slow", lambda _: True)
    monkeypatch.setattr(preview, "SECONDS_BETWEEN_PREVIEWS", 0)
    yield open_held, released.set
    released.set()


def rows(app):
    return [" ".join(line.split()) for line in app.lines[4:-1] if line]


def all_read(app):
    """Take in the previews that are waiting."""
    app.wait_for("Nesting")
    while not app._posted.empty():
        app._posted.get()()
    return app.wait_for("Nesting")


def test_the_first_step_shows_with_no_totals_and_no_verdict(held):
    open_held, release = held
    with all_read(open_held(EVENTS, "Partial")) as app:
        app.press("end", "right", wait=False)
        assert "Host tree · ProfilerStep#1, as far as read" in app.text
        assert app.lines[3].split() == ["name", "starts", "at", "time"]
        assert rows(app) == [
            "▾ thread 100 - -",
            "▾ ProfilerStep#1 0 ns 900 µs",
            "▾ aten::linear 100 µs 300 µs",
            "▾ aten::addmm 150 µs 200 µs",
            "cudaLaunchKernel 160 µs 10.0 µs",
            "▾ thread 9 - -",
            "first backward 500 µs 300 µs",
        ]
        assert not re.search("bound|GPU|gemm", app.text)
        release()
        app.settle()
        assert "Partial" not in app.text
        assert (app.selected, app.state.scope.step) == ("first backward", 1)


def test_left_alone_it_gives_way_to_the_usual_first_screen(held):
    open_held, release = held
    with open_held(EVENTS, "Partial") as app:
        release()
        assert app.settle().state.scope.step == 2


def test_with_no_steps_it_has_the_first_events_up_to_a_limit(held, monkeypatch):
    monkeypatch.setattr(first_step, "MOST_EVENTS", 3)
    open_held, release = held
    ops = [op(f"op{n}", n * 10 * US, 5 * US) for n in range(6)]
    with all_read(open_held(ops, "Partial")) as app:
        assert "the file's first events, as far as read" in app.text
        assert [row.split()[0] for row in rows(app)[1:]] == ["op0", "op1", "op2"]
        release()
        app.settle()


def test_a_quick_file_gets_no_preview(monkeypatch):
    shown = []
    monkeypatch.setattr(preview.PreviewTree, "show", shown.append)
    with App.open(saved(kineto_text(*EVENTS))) as app:
        assert app.state.scope.step == 2 and not shown
