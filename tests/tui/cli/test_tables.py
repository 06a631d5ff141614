"""Printed tables in a narrow terminal."""

import pytest

from tests.build import kineto_text, op, run, saved

MATRICES = {"Input Dims": [[8192, 1024], [1024, 4096]], "Input type": ["c10::BFloat16"] * 2}


@pytest.mark.parametrize(("width", "has_all_columns"), [(96, False), (140, True)])
def test_spare_columns_go_before_a_shape_is_cut(monkeypatch, width, has_all_columns):
    monkeypatch.setenv("COLUMNS", str(width))
    path = saved(kineto_text(op("aten::mm", 0, 1_000_000, **MATRICES)))
    header, row = run("hotspots", path, "--by", "shape").stdout.splitlines()
    assert row.startswith("aten::mm bf16[8192,1024] bf16[1024,4096]  ")
    assert len(row) <= width
    assert ("FLOP/B" in header) == has_all_columns
