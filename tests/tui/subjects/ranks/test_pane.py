"""The Ranks pane, and the key from a wait to its cause."""

import pytest

from tests.build import id_of, kineto_text, op, saved
from tests.drive import App
from tests.engine.analysis.ranks.jobs import ALL_REDUCE, MS, data_parallel, folder_of, slow


@pytest.fixture(scope="module")
def folder():
    """Rank 2 is 5 ms late in each step, and 7 ms in step 3."""
    return data_parallel(extra=lambda rank, n: (5 + 2 * (n == 3)) * MS * (rank == 2)).folder()


@pytest.fixture
def app(folder):
    return App.open(folder)


def row_of(app, rank):
    below = app.lines[app.lines.index(app.line_with("waits")) :]
    return next(line for line in below if line.split()[:2] == ["rank", str(rank)])


@pytest.mark.parametrize("size", [(100, 30), (80, 24)])
def test_a_job_opens_on_its_straggler(folder, size):
    app = App.open(folder, size=size)
    assert app.state.tab == "Ranks"
    assert "Rank 2 is the straggler: it comes 5.50 ms late a step" in app.text
    assert "+5.50 ms in slow_kernel" in app.text
    assert "late 7.00 ms" in app.line_with("rank 2, step 3")
    assert row_of(app, 2).split()[2:6] == ["▓▓▓▓▓▓", "▓▓▓▓▓▓", "[████]", "▓▓▓▓▓▓"]
    assert row_of(app, 0).split()[2:6] == ["······"] * 4


def test_each_rank_shows_its_split_of_time(folder):
    app = App.open(folder, size=(120, 30))
    waiting, late = (row_of(app, rank).split()[-1] for rank in (0, 2))
    assert waiting.count("▒") / len(waiting) == pytest.approx(7.5 / 17.5, abs=0.02)
    assert late.count("▒") / len(late) == pytest.approx(2 / 17.5, abs=0.02)


def test_enter_goes_into_that_rank_at_that_step_and_escape_comes_back(app):
    app.press("down", "left", "enter")
    assert (app.state.rank, app.state.scope.step, app.state.tab) == (3, 2, "Ops")
    assert "rank 3  step 2" in app.lines[0]
    app.press("escape")
    assert app.state.tab == "Ranks" and "rank 3, step 2" in app.text


def test_the_callers_pane_follows_to_another_ranks_thread(samples):
    """Within their ranks, both threads have the same id."""
    app = App.open(samples / "ddp", size=(80, 24)).press("A")
    first = app.selected
    assert app.press("}").selected != first
    assert f"Callers · of {app.selected}" in app.text


def test_a_click_picks_a_cell(folder):
    app = App.open(folder)
    line = row_of(app, 1)
    app.shell.click(line.rindex("·"), app.lines.index(line), False)
    assert "rank 1, step 4" in app.settle().text


def test_the_map_can_show_another_measure_and_sort_by_it(folder):
    app = App.open(folder).press("o")
    assert app.lines.index(row_of(app, 2)) < app.lines.index(row_of(app, 0))
    app.press("g").type("waits")
    assert app.lines.index(row_of(app, 2)) > app.lines.index(row_of(app, 3))
    assert "█" in row_of(app, 0).split()[4]


def test_a_steps_collectives_lead_to_the_longest_wait_and_on_to_its_cause(app):
    app.press(".")
    assert app.cursor_row.startswith("all_reduce 3.81 MiB 7.00 ms 2 2.00 ms 3.00 GB/s 2.00 GB/s")
    app.press("enter")
    assert (app.state.rank, app.selected) == (0, ALL_REDUCE)
    assert "7.00 ms for rank 2" in app.press("i").text
    app.press("@")
    assert (app.state.rank, app.state.scope.step, app.selected) == (2, 3, "slow_kernel")
    assert "Rank 0 waited 7.00 ms in all_reduce for rank 2" in app.text
    assert (app.press("escape").state.rank, app.selected) == (0, ALL_REDUCE)


def test_what_waits_for_nobody_says_so(app):
    app.state.jump(id_of(app.state.trace, "gemm"))
    assert "does not wait for another" in app.press("@").text
    assert app.state.rank == 2


def test_from_a_wait_on_the_critical_path_one_key_goes_to_the_rank_that_caused_it(samples):
    app = App.open(samples / "ddp", step=2).press("C", ".", "down", "up")
    assert (app.state.rank, app.selected) == (0, "gloo:all_reduce")
    app.press("@")
    assert (app.state.rank, app.state.scope.step) == (1, 2)
    assert app.selected == "DistributedDataParallel.forward"


def test_a_step_that_a_rank_lacks_is_blank_and_cannot_be_entered():
    job = data_parallel(2, extra=slow(1))
    del job.events[0][len(job.events[0]) // 2 :]
    app = App.open(job.folder()).press("home", *["right"] * 3)
    assert "not recorded" in app.line_with("rank 0, step 4")
    assert "Rank 0 has no step 4" in app.press("enter").text


def test_many_ranks_and_steps_scroll_under_an_overview_of_all():
    job = data_parallel(70, steps=2, extra=slow(61))
    app = App.open(job.folder(), size=(80, 24))
    assert app.line_with("all 70").split()[-1] == "·" * 61 + "█" + "·" * 8
    assert "[████]" in row_of(app, 61)
    assert app.press("end", "enter").state.rank == 69
    app = App.open(data_parallel(2, steps=60).folder(), size=(80, 24))
    assert "rank 0, step 60" in app.press(*["right"] * 70).text and "◆" in row_of(app, 0)


def test_ranks_with_no_steps_or_no_times_still_show(samples):
    files = {f"rank{r}.json": kineto_text(op("aten::add", 1000, 10 + r, pid=r)) for r in (0, 1)}
    app = App.open(folder_of(files))
    assert "No collectives were recorded" in app.text
    assert app.press("down", "enter").state.rank == 1
    app = App.open(*samples.glob("ddp/*.et.json.gz"))
    assert app.state.tab != "Ranks" and "have no times" in app.press("K").text
    assert "have no times" in app.press("enter", "right", "down", "o").text


def test_one_rank_has_no_ranks_tab():
    assert "Ranks" not in App.open(saved(kineto_text(op("aten::add", 1000, 10)))).text


def test_with_lines_to_spare_no_words_are_cut(samples):
    app = App.open(samples / "ddp", size=(60, 30))
    first = app.lines.index(app.line_with("is the straggler"))
    pane = "\n".join(app.lines[first : app.lines.index(app.line_with("stalled"))])
    assert "Meanwhile" in pane and "idle" in pane.partition("rank 1, step")[2]
    assert "…" not in pane


def test_spare_lines_list_the_collectives_under_the_cursor():
    app = App.open(data_parallel(2, extra=slow(1)).folder(), size=(100, 30))
    title = app.lines.index(app.line_with("collectives of rank 1"))
    assert app.lines[title + 2].split()[0] == "all_reduce"
    assert "collectives of rank 0" in app.press("up").text
