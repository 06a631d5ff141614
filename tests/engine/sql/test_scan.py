"""A query covers every rank, and opens only those that it needs."""

import gc
import os
import subprocess
import weakref

import pytest

import et_engine
from et_engine import Scope
from et_engine.job.rank import RankFiles
from et_engine.sql import tables
from tests.build import kineto_text, op, run, run_json, step
from tests.drive import App
from tests.engine.analysis.ranks.jobs import folder_of
from tests.engine.sql.test_sql import SHAPES, rows
from tests.pty_terminal import COMMAND

RANKS = 65


def job(ranks=RANKS, shaped=range(RANKS)):
    """Rank r has a process, a thread, a step and an `mm` of 100 + r, with ids 4r to 4r + 3.

    Its clock begins r nanoseconds after rank 0's.
    """
    texts = {
        f"rank-{rank}.json": kineto_text(
            step(1, 1000, 1000),
            op("aten::mm", 1100, 100 + rank, mine=rank, **(SHAPES if rank in shaped else {})),
            distributedInfo={"rank": rank, "world_size": ranks},
            baseTimeNanoseconds=5000 + rank,
        )
        for rank in range(ranks)
    }
    return folder_of(texts)


@pytest.fixture(scope="module")
def folder():
    return job()


@pytest.fixture
def opened(monkeypatch):
    """The rank of each trace that is opened, with how many were still in memory by then."""
    found, alive, really_open = [], weakref.WeakSet(), RankFiles.open

    def noting(files):
        found.append((files.place.rank, len(alive)))
        alive.add(trace := really_open(files))
        return trace

    monkeypatch.setattr(RankFiles, "open", noting)
    gc.disable()  # A command seldom collects cycles.
    yield found
    gc.enable()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("SELECT count(*) FROM nodes", [(260,)]),
        ("SELECT sum(dur_ns) FROM nodes WHERE kind LIKE 'o%'", [(6500 + 64 * 65 // 2,)]),
        (
            "SELECT id, parent, track, start_ns FROM nodes WHERE dur_ns = 164",
            [(259, 258, 64, 1164)],
        ),
        ("SELECT track, id, process FROM tracks WHERE rank = 64", [(64, 257, 256)]),
        ("SELECT id, start_ns FROM steps WHERE rank = 10", [(42, 1010)]),
        ("SELECT sum(flops), max(id) FROM ops WHERE counted", [(65 * 120, 259)]),
        ("SELECT rank FROM nodes JOIN args USING (id) WHERE key = 'mine' AND number = 7", [(7,)]),
        ("SELECT count(*) FROM nodes a JOIN nodes b ON a.parent = b.id", [(3 * 65,)]),
        ("SELECT id FROM nodes WHERE rank = 1 AND kind = 'op' OR dur_ns = 164", [(7,), (259,)]),
        ("SELECT id FROM (SELECT * FROM nodes LIMIT 6) t WHERE rank > 0", [(4,), (5,)]),
        ("SELECT id FROM nodes LIMIT 2 OFFSET 255", [(255,), (256,)]),
        ("SELECT id FROM nodes WHERE kind = 'op' ORDER BY dur_ns DESC LIMIT 1", [(259,)]),
        ("SELECT count(*) FROM nodes WHERE rank = 99", [(0,)]),
    ],
)
def test_the_tables_have_every_rank_with_the_jobs_ids_and_clock(folder, text, expected):
    assert rows(folder, text) == expected


def test_a_scope_keeps_the_jobs_ids(folder):
    assert rows(folder, "SELECT id FROM ops", "--rank", 64) == [(259,)]
    assert rows(folder, "SELECT id FROM nodes", "--node", 258) == [(258,), (259,)]
    assert rows(folder, "SELECT count(*) FROM steps", "--node", 258) == [(65,)]
    assert et_engine.load(folder).sql("SELECT count(*) FROM nodes", Scope(step=1)).item() == 130


def test_an_aggregate_holds_a_few_ranks_at_a_time(folder, opened):
    assert rows(folder, "SELECT max(dur_ns) FROM nodes WHERE kind = 'op'") == [(164,)]
    assert [rank for rank, _ in opened] == list(range(RANKS))
    assert max(alive for _, alive in opened) <= 3


@pytest.mark.parametrize(
    ("condition", "ranks"),
    [("rank = 40", [40]), ("kind = 'op' AND rank IN (3, 64)", [3, 64]), ("id = 83", [20])],
)
def test_a_condition_on_rank_or_id_opens_no_other_rank(folder, opened, condition, ranks):
    assert rows(folder, f"SELECT DISTINCT rank FROM nodes WHERE {condition} ORDER BY rank") == [
        (rank,) for rank in ranks
    ]
    assert [rank for rank, _ in opened] == [0, *ranks]  # The lowest gives the columns' types.


def test_the_limit_on_args_is_for_each_rank(folder, monkeypatch):
    text = "SELECT count(*) FROM args WHERE key = 'mine'"
    monkeypatch.setattr(tables, "MOST_WITH_ARGS", 4)
    assert rows(folder, text) == [(65,)]
    monkeypatch.setattr(tables, "MOST_WITH_ARGS", 3)
    result = run("sql", folder, text)
    assert result.exit_code == 2 and "4 nodes of one rank" in result.stderr


def test_ranks_with_no_shapes_are_named_and_with_none_there_is_no_table():
    some, none = job(3, shaped=[1]), job(3, shaped=[])
    result = run("sql", some, "SELECT id FROM ops", "--csv")
    assert result.stdout.split() == ["id", "7"] and "leaves out ranks 0" in result.stderr
    result = run("sql", none, "SELECT id FROM ops")
    assert result.exit_code == 2 and "There is no table 'ops' here" in result.stderr
    assert run_json("sql", none, "SELECT count(*) AS ops FROM steps")["rows"] == [{"ops": 3}]


def test_a_query_over_ranks_reads_no_file(folder, tmp_path):
    (tmp_path / "secret.csv").write_text("word\nhidden\n")
    result = run(
        "sql", folder, f"SELECT * FROM nodes CROSS JOIN read_csv('{tmp_path}/secret.csv') t"
    )
    assert (result.exit_code, result.stdout) == (2, "") and "cannot read" in result.stderr


def test_several_scans_at_once_need_only_one_thread(folder):
    text = "SELECT count(*) FROM nodes JOIN ops USING (id) JOIN tracks USING (track)"
    env = os.environ | {"POLARS_MAX_THREADS": "1"}
    printed = subprocess.check_output([COMMAND, "sql", folder, text, "--csv"], env=env, timeout=60)
    assert printed.split()[-1] == b"65"


def test_the_pane_shows_the_jobs_ids_and_enter_jumps_there(folder):
    app = App.open(folder, rank=64).press(";").type("SELECT id FROM nodes WHERE kind = 'op'")
    assert app.cursor_row == "259"
    assert (app.press("enter").state.rank, app.selected) == (64, "aten::mm")
    app.press(";").type("SELECT 7 AS id")
    assert (app.press("enter").state.rank, app.selected) == (1, "aten::mm")
