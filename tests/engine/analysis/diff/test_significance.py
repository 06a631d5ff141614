"""Among many rows, chance flags hardly any, and a clear change still shows."""

import numpy as np
import pytest

from et_engine.analysis.diff.significance import margins
from tests.build import kineto_text, op, run_json, saved, step


def flagged(a, b):
    change = b.mean(1) - a.mean(1)
    counts = a.shape[1], b.shape[1]
    return abs(change) > margins(counts, change, a.var(1, ddof=1), b.var(1, ddof=1))


def runs(random, rows, steps=(5, 5), jitter=0.1):
    sizes = np.sort(random.lognormal(10, 2, (rows, 1)), 0)[::-1]
    return [sizes * random.lognormal(0, jitter, (rows, count)) for count in steps]


@pytest.mark.parametrize(
    ("rows", "count", "t"), [(1, 2, 4.303), (1, 5, 2.306), (5, 5, 3.355), (50, 6, 4.587)]
)
def test_like_rows_that_did_not_change_share_the_chance_as_in_a_table_of_t(rows, count, t):
    variance = np.full(rows, count / 2)
    found = margins((count, count), np.zeros(rows), variance, variance)
    assert found == pytest.approx(t, rel=1e-3)


@pytest.mark.parametrize("steps", [(5, 5), (3, 3), (5, 20)])
def test_few_tables_of_unchanged_rows_flag_any(steps):
    random = np.random.default_rng(0)
    assert sum(flagged(*runs(random, 200, steps)).any() for _ in range(300)) <= 0.1 * 300


@pytest.mark.parametrize(("row", "factor"), [(0, 1.5), (5, 2), (20, 5)])
def test_a_clear_change_shows_among_a_thousand_rows_at_five_steps(row, factor):
    random, found = np.random.default_rng(0), 0
    for _ in range(100):
        a, b = runs(random, 1000, jitter=0.05)
        b[row] *= factor
        found += flagged(a, b)[row]
    assert found >= 95


def test_the_command_flags_only_the_op_that_changed():
    def file_of(lengths):
        events, now = [], 1000
        for number, column in enumerate(lengths.T.astype(int).tolist()):
            events.append(step(number, now, sum(column) + len(column)))
            for row, length in enumerate(column):
                events.append(op(f"aten::op{row}", now, length))
                now += length + 1
        return saved(kineto_text(*events))

    a, b = runs(np.random.default_rng(0), 200, jitter=0.05)
    b[3] *= 2
    rows = run_json("diff", file_of(a), file_of(b), "--top", 200)["rows"]
    assert len(rows) == 200
    assert [row["name"] for row in rows if row["status"] in ("slower", "faster")] == ["aten::op3"]
