import numpy as np

from et_engine.writers.chrome import all_microseconds


def test_a_column_of_times_keeps_every_nanosecond():
    times = all_microseconds(np.array([0, 1, -1, -1500, 1_700_000_000_123_456_789]))
    assert b" ".join(times) == b"0.000 0.001 -0.001 -1.500 1700000000123456.789"
