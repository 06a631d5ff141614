import pytest

from et_engine.base.words import spell


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ([2], "rank 2"),
        ([0, 1, 3], "ranks 0, 1, 3"),
        ([0, 1, 2, 5, 7, 8], "ranks 0 to 2, 5, 7, 8"),
    ],
)
def test_only_three_numbers_in_a_row_make_a_range(numbers, expected):
    assert spell("rank", numbers) == expected
