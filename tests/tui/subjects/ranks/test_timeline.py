"""All ranks on one timeline, and its summary in the Ranks pane."""

import pytest

from et_tui.toolkit.widgets.glyphs import to_ascii
from tests.build import kineto_text, op
from tests.drive import App
from tests.engine.analysis.ranks.jobs import MS, Simulation, data_parallel, folder_of, slow

SIZE = (120, 30)  # The lanes get 100 cells.


@pytest.fixture(scope="module")
def folder():
    """Steps of 20 ms: 10 of gemm, 8 more on rank 2, and 2 of transfer. The clocks differ."""
    return data_parallel(3, 3, slow(2, 8 * MS), clock={1: -40 * MS, 2: 900 * MS}).folder()


@pytest.fixture(scope="module")
def pipeline():
    """Two batches through stages of 2, 6 and 2 ms. A message takes 1 ms, and a step 20."""
    job = Simulation(3)
    for _ in job.steps(3):
        for _ in range(2):
            for rank, work in enumerate((2 * MS, 6 * MS, 2 * MS)):
                job.compute(rank, work)
                if rank < 2:
                    end = max(job.now[rank], job.now[rank + 1]) + MS
                    job.comm(rank, end - job.now[rank], "send", **{"Dst Rank": rank + 1})
                    job.comm(rank + 1, end - job.now[rank + 1], "recv", **{"Src Rank": rank})
        job.collective(MS // 100)
    return job.folder()


@pytest.fixture
def app(folder):
    return App.open(folder, size=SIZE, step=2).press("|")


def lane(app, name, below=0):
    top = app.lines.index(app.line_with("stalled"))
    at = next(at for at in range(top, len(app.lines)) if app.lines[at][1:11].strip() == name)
    return app.lines[at + below][11:].ljust(109)


def test_each_rank_has_a_lane_on_one_clock_and_a_wait_names_its_cause(app):
    for name in ("rank 0", "rank 1"):
        waiting = lane(app, name).replace("┃", "▒")  # The cursor.
        assert waiting.startswith("▎gemm")
        assert waiting[50:90].strip("╌") == " for rank 2 "
        assert waiting[90:100] == "▒" * 10 and waiting[100:].strip() == "40%"
    assert lane(app, "rank 2")[50:].startswith("▎slow_kernel")
    assert lane(app, "rank 2")[100:].strip() == "0%"


def test_the_path_is_drawn_under_the_rank_that_it_is_on(app):
    assert " " not in lane(app, "rank 2", 1)[:90] and not lane(app, "rank 2", 1)[91:].strip()
    assert not lane(app, "rank 0", 1)[:90].strip() and " " not in lane(app, "rank 0", 1)[90:100]
    assert lane(app, "rank 1", 1).strip() == "│"


def test_keys_lead_from_a_wait_to_its_cause_and_into_that_rank(app):
    assert "rank 0 waits 8.00 ms in all_reduce for rank 2" in app.press("left").text
    assert "rank 2 runs slow_kernel" in app.press("@").text
    assert (app.press("enter").state.rank, app.selected) == (2, "slow_kernel")
    assert "rank 2 runs slow_kernel" in app.press("escape").text
    assert "At 18.0 ms, rank 0 communicates" in app.press("c").text
    assert "no other rank after" in app.press("c").text
    assert "At 0 ns, rank 2 runs gemm" in app.press("V", "V").text


def test_it_zooms_pans_and_follows_the_step(app):
    whole = lane(app, "rank 1")
    assert lane(app.press("left", "=", "w"), "rank 1")[:100].strip("╌") == " for rank 2 "
    assert lane(app.press("d", "0"), "rank 1") == whole
    assert "step 3" in app.press("]").line_with("stalled")


def test_the_ranks_pane_shows_the_cursors_step_and_what_mending_would_buy(folder):
    app = App.open(folder, size=SIZE)
    assert "from 20.0 ms to about 12.0 ms" in app.line_with("With rank 2 at the others")
    assert "for rank 2" in lane(app, "rank 0")
    assert "step 3" in app.press("right", "right").line_with("stalled")
    assert "all on one clock" in app.click("for rank 2").text and app.state.scope.step == 3


def test_a_pipeline_shows_its_bubbles_and_the_stage_that_sets_the_pace(pipeline):
    """Stage 1 waits 2 ms for the first batch, and 2 ms for the last stage to end."""
    app = App.open(pipeline, size=SIZE)
    assert "Stage 1 (rank 1) sets the pipeline's pace" in app.text
    assert app.line_with("Bubbles").split()[-3:] == ["70%", "20%", "70%"]
    app.press("t")
    assert lane(app, "rank 1")[:10].strip("╌") == "←0"
    assert lane(app, "rank 2")[:45].strip("╌") == " for rank 1 "
    assert [lane(app, f"rank {r}")[100:].strip() for r in range(3)] == ["70%", "20%", "70%"]


def test_of_many_ranks_those_on_the_path_show_and_any_other_can_be_unfolded():
    app = App.open(data_parallel(20, 2, slow(13, 8 * MS)).folder(), size=SIZE).press("t")
    assert "▎slow_kernel" in lane(app, "rank 13")
    assert lane(app, "17 more")[:100] == " " * 50 + "█" * 40 + " " * 10
    app.press("down", "enter").type("rank 19")
    assert "for rank 13" in lane(app, "rank 19") and "rank 19 runs gemm" in app.text
    assert "16 more" in app.text


def test_an_idle_stretch_is_named_by_the_thread_that_works_and_not_by_a_watchdog(samples):
    app = App.open(samples / "job", size=SIZE).press("t")
    assert "rank 2 is idle: its host is in <built-in sleep>" in app.text


def test_on_a_recorded_job_the_hosts_phases_show_and_name_an_idle_stretch(samples):
    app = App.open(samples / "ddp", size=SIZE).press("t")
    assert "├forward" in lane(app, "rank 1", -1) and "├backward" in lane(app, "rank 0", -1)
    assert "rank 1 is idle: its host is in DistributedDataParallel.forward" in app.text


def test_ranks_that_nothing_ties_show_as_recorded_with_no_path():
    files = {f"rank{r}.json": kineto_text(op("aten::add", 1000, 500, pid=r)) for r in (0, 1)}
    app = App.open(folder_of(files), size=SIZE).press("|")
    assert "the times are as recorded" in app.text
    assert "No path runs through" in app.press("c").lines[-1]


def test_with_a_rank_missing_a_wait_is_a_lower_bound_and_none_is_unknown():
    """Ranks 0 and 1 of three: 1 is 4 ms later than 0, and both wait 4 ms more for the absent 2."""
    job = data_parallel(3, extra=lambda rank, step: 4 * MS * rank)
    app = App.open(folder_of({f"rank-{r}.json": job.text(r) for r in (0, 1)}), size=SIZE)
    assert "What mending that would buy is unknown" in app.text
    assert "can hide a wait" in app.press("t").text
    assert [lane(app, f"rank {r}")[100:].strip() for r in (0, 1)] == ["≥20%", "-"]


def test_a_step_that_a_rank_lacks_is_shown_without_it():
    job = data_parallel(3, extra=slow(1))
    del job.events[0][len(job.events[0]) // 2 :]
    app = App.open(job.folder(), size=SIZE).press("home", *["right"] * 3, "t")
    assert "Step 4 was not recorded on rank 0" in app.text


def test_it_draws_at_any_size_and_in_ascii(app):
    for app.size in [(1, 1), (20, 5), (21, 9), (80, 24), (220, 60)]:
        for key in ("w", "right", "down", "=", "t", "right", "t"):
            assert len(app.press(key).lines) == app.size[1]
            assert to_ascii(app.text).count("?") == app.text.count("?")
