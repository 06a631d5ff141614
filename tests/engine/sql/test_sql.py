"""SQL gives right answers, explains wrong queries, and reaches nothing but the trace."""

import csv
import io

import pytest

import et_engine
from et_engine.sql.tables import TABLES
from et_tui.subjects.sql.pane import EXAMPLES
from tests.build import kernel, kineto_text, launch, op, run, run_json, saved, step
from tests.conftest import ROOT
from tests.drive import App

SHAPES = {"Input Dims": [[3, 4], [4, 5]], "Input type": ["float", "float"]}
ODD_NAMES = ["=SUM(1,2)", "\x1b[31mred", "[bold]x[/]", "'; DROP TABLE nodes; --", 'a "b",\nc']


@pytest.fixture(scope="module")
def path():
    return saved(
        kineto_text(
            step(1, 0, 1000),
            op("aten::mm", 100, 300, **SHAPES),
            launch(150, 50, 1),
            kernel("gemm", 500, 40, 1, grid=[8, 1, 1], **{"registers per thread": 96}),
            step(2, 1000, 1000),
            op("aten::mm", 1100, 500, **SHAPES),
            op("aten::relu", 1700, 70),
        )
    )


def rows(path, text, *flags):
    return [tuple(row.values()) for row in run_json("sql", path, text, *flags)["rows"]]


def test_queries_over_each_table(path):
    by_name = "SELECT name, sum(self_ns) FROM nodes WHERE kind = 'op' GROUP BY name ORDER BY name"
    assert rows(path, by_name) == [("aten::mm", 250 + 500), ("aten::relu", 70)]
    assert rows(path, "SELECT step, dur_ns FROM steps") == [(1, 1000), (2, 1000)]
    assert rows(path, "SELECT busy_ns FROM tracks WHERE is_stream") == [(40,)]
    assert rows(path, "SELECT flops, work_ns FROM ops WHERE counted") == [(120, 40), (120, None)]
    registers = "SELECT name, number FROM nodes JOIN args USING (id) WHERE key LIKE 'reg%'"
    assert rows(path, registers) == [("gemm", 96)]


@pytest.mark.parametrize("title", ["it's", "a--b", "a/*b"])
def test_a_quoted_title_hides_no_table(path, title):
    text = f"SELECT dur_ns AS \"{title}\" FROM nodes WHERE name = 'gemm' /* */"
    assert run_json("sql", path, text)["rows"] == [{title: 40}]


def test_arithmetic_with_a_decimal_point_gives_numbers_in_json(path):
    assert rows(path, "SELECT dur_ns / 1000.0, 1.5 FROM nodes WHERE name = 'gemm'") == [(0.04, 1.5)]


def test_what_is_not_a_number_is_null_in_json_even_within_a_list(path):
    query = "SELECT array_agg(CAST(step - 1 AS double) / (step - 1)) AS x FROM steps"
    assert rows(path, query) == [([None, 1.0],)]


@pytest.mark.parametrize("days", [5_000_000, 2_000_000_000])
def test_a_date_out_of_range_is_a_failed_query(path, days):
    result = run("sql", path, f"SELECT CAST({days} AS date) AS d", "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "The query failed" in result.stderr


def test_a_scope_narrows_the_tables(path):
    assert rows(path, "SELECT dur_ns FROM nodes WHERE name LIKE '%mm'", "--step", 2) == [(500,)]
    assert rows(path, "SELECT step FROM steps", "--step", 2) == [(2,)]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("SELECT * FROM node", "Did you mean nodes?"),
        ("SELECT dur FROM nodes", "Did you mean dur_ns?"),
        ('SELECT id FROM nodes WHERE name = "aten::mm"', "single quotes"),
        ("SELECT id FROM nodes WHERE", "ends too soon"),
        ("SELECT id FROM nodes ORDER id", "at column"),
        ("SELEC 1", "begins with SELECT"),
        (" -- nothing", "empty"),
        ("SELECT name + 1 FROM nodes", "failed"),
        ("SELECT '\udcff'", "failed"),  # As Python takes an argument that is not UTF-8.
        ("SELECT " + "1+" * 300 + "1", "operators"),
        ("SELECT " + "(" * 3000 + "1" + ")" * 3000, "query"),
    ],
)
def test_a_wrong_query_gets_one_helpful_line(path, text, said):
    result = run("sql", path, text)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert said in result.stderr


@pytest.mark.parametrize(
    "text",
    [
        "SELECT * FROM read_csv('{}/secret.csv')",
        "SELECT * FROM READ_CSV /**/ ('{}/secret.csv')",
        "SELECT * FROM \"read_csv\"('{}/secret.csv')",
        "SELECT * FROM '{}/secret.csv'",
        "SELECT * FROM read_json('{}/secret.json')",
        "SELECT * FROM read_parquet('{}/secret.parquet')",
        "SELECT * FROM read_ipc('{}/secret.ipc')",
        "WITH t AS (SELECT * FROM read_csv('{}/secret.csv')) SELECT * FROM t",
        "SELECT id FROM nodes WHERE name IN (SELECT word FROM read_csv('{}/secret.csv'))",
        "SELECT * FROM nodes CROSS JOIN read_csv('{}/secret.csv') AS t",
        "EXPLAIN SELECT * FROM read_csv('{}/secret.csv')",
        "COPY nodes TO '{}/out.csv'",
        "SELECT 1 FROM nodes; COPY nodes TO '{}/out.csv'",
        "EXPLAIN COPY nodes TO '{}/out.csv'",
        "DELETE FROM nodes",
        "DROP TABLE nodes",
    ],
)
def test_a_query_can_neither_read_nor_write_files(path, text, tmp_path):
    import polars as pl

    for kind, writer in {
        "csv": "csv",
        "json": "ndjson",
        "parquet": "parquet",
        "ipc": "ipc",
    }.items():
        getattr(pl.DataFrame({"word": ["hidden"]}), f"write_{writer}")(tmp_path / f"secret.{kind}")
    result = run("sql", path, text.format(tmp_path))
    assert (result.exit_code, result.stdout) == (2, "")
    assert "hidden" not in result.stderr
    assert len(list(tmp_path.iterdir())) == 4


def test_text_from_a_trace_stays_text():
    path = saved(kineto_text(*(op(name, 10 * n, 5) for n, name in enumerate(ODD_NAMES))))
    text = "SELECT name FROM nodes WHERE kind = 'op'"
    assert rows(path, text) == [(name,) for name in ODD_NAMES]
    cells = [row[0] for row in csv.reader(io.StringIO(run("sql", path, text, "--csv").stdout))]
    assert cells[1:] == ["'=SUM(1,2)", r"\x1b[31mred", *ODD_NAMES[2:4], r'a "b",\nc']
    for shown in (run("sql", path, text).stdout, App.open(path).press(";").type(text).text):
        assert r"\x1b[31mred" in shown
        assert "[bold]x[/]" in shown


@pytest.mark.parametrize(
    "text",
    [
        "SELECT name, array_agg(id) AS ids FROM nodes GROUP BY name",
        "SELECT 1.5 AS a_ns, sqrt(-1) AS b, NULL AS c, 'x' AS d_ns, CAST(2 AS DECIMAL(5, 2)) AS e",
        "SELECT 'text' AS id, CAST('2020-01-02' AS DATE) AS name, x'00ff' AS node",
        "SELECT -5 AS id UNION ALL SELECT 1000000 AS id",
        "SELECT 1.5 AS id",
        "SELECT INTERVAL '1 day' AS length",
        "DESCRIBE nodes",
        *EXAMPLES.values(),
    ],
)
def test_a_result_of_any_type_can_be_shown(path, text):
    for form in ([], ["--csv"], ["--json"]):
        assert run("sql", path, text, *form).exit_code == 0
    app = App.open(path).press(";").type(text)
    assert "failed" not in app.text
    app.press("down", "enter")


def test_a_long_table_is_cut_and_says_so(samples):
    result = run("sql", samples / "cpu.kineto.json.gz", "SELECT id FROM nodes")
    assert len(result.stdout.splitlines()) == 1 + 100
    assert "--top 0" in result.stderr


def test_a_row_with_an_id_jumps_to_its_node(path):
    app = App.open(path).press(";").type("SELECT id, name FROM nodes WHERE dur_ns = 70")
    assert app.press("enter").selected == "aten::relu"
    assert "aten::relu" in app.cursor_row


def test_the_prompt_remembers_queries_from_run_to_run(path):
    App.open(path).press(";").type("SELECT 6 * 7 AS answer")
    assert App.open(path).press(";", "up", "enter").cursor_row == "42"


def test_a_wrong_query_is_explained_in_the_pane(path):
    assert "Did you mean nodes?" in App.open(path).press(";").type("SELECT * FROM nodez").text


def test_the_manual_describes_every_column(samples):
    trace = et_engine.load(samples / "cpu.kineto.json.gz")
    sections = (ROOT / "docs/sql.md").read_text().split("\n### ")
    for table in TABLES:
        (section,) = [each for each in sections if each.startswith(f"`{table}`")]
        for column in trace.sql(f"SELECT * FROM {table} LIMIT 1").columns:
            assert f"`{column}`" in section, (table, column)


def test_a_division_with_a_decimal_point_is_not_rounded(path):
    query = "SELECT 25 / 1000000000.0 a, 1.0 * 1 / 3 b, 1. / .5 c, '1.5' d, 2.5e3 AS \"e 1.5\""
    (row,) = run_json("sql", path, query)["rows"]
    assert row.pop("d") == "1.5"
    assert row == pytest.approx({"a": 25e-9, "b": 1 / 3, "c": 2, "e 1.5": 2500}, 1e-12)
