"""Work on threads gives what it would in turn, and loses no error."""

import threading

import pytest

from et_engine.workers.threads import LONG_ROWS, in_background, map_on_threads, read_ahead


@pytest.fixture(autouse=True)
def two_workers(monkeypatch):
    monkeypatch.setenv("ET_TUI_WORKERS", "2")


@pytest.mark.parametrize(("rows", "is_here"), [(LONG_ROWS - 1, True), (LONG_ROWS, False)])
def test_only_long_work_leaves_the_callers_thread(rows, is_here):
    here = threading.get_ident()
    found = map_on_threads(lambda n: (n * n, threading.get_ident() == here), range(4), rows)
    assert found == [(0, is_here), (1, is_here), (4, is_here), (9, is_here)]


def test_background_calls_are_made_in_order_and_all_before_leaving():
    seen = []
    with in_background(seen.append, LONG_ROWS) as add:
        for n in range(50):
            add(n)
    assert seen == list(range(50))


@pytest.mark.parametrize("divisors", [(0, 1, 1), (1, 1, 0)])
def test_an_error_in_the_background_is_raised(divisors):
    with pytest.raises(ZeroDivisionError), in_background(lambda n: 1 / n, LONG_ROWS) as divide:
        for n in divisors:
            divide(n)


@pytest.mark.parametrize("rows", [0, LONG_ROWS])
def test_reading_ahead_keeps_the_order_and_raises_an_error_in_its_place(rows):
    items = read_ahead((12 // n for n in (1, 2, 3, 0)), rows)
    assert [next(items) for _ in range(3)] == [12, 6, 4]
    with pytest.raises(ZeroDivisionError):
        next(items)
    assert list(read_ahead(iter([0, "", ()]), rows)) == [0, "", ()]
