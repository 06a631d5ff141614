"""The noise of each row of a table, such that chance seldom flags any of its many rows."""

from functools import cache

import numpy as np

from et_engine.arrays.types import Floats

_FALSE_SHARE = 0.05
_MOST_FREEDOM = 120
_LOG_T = np.linspace(-12, 30, 8401)


def margins(counts: tuple[int, int], change: Floats, var_a: Floats, var_b: Floats) -> Floats:
    """How far each row must move to count, given two or more samples on each side.

    Welch's test, under Benjamini and Hochberg's control of false discoveries. Half of what may be
    false is shared out evenly, and half by each row's spread over both sides together. With no
    change that spread says nothing of the test's outcome, and it keeps a thousand tiny rows from
    hiding a large change in one.
    """
    count_a, count_b = counts
    result = np.zeros(len(change))
    varies = np.flatnonzero(var_a + var_b > 0)
    if not len(varies):
        return result
    change, var_a, var_b = change[varies], var_a[varies], var_b[varies]
    within = (count_a - 1) * var_a + (count_b - 1) * var_b
    # A few samples can agree by luck, so the side with fewer is held to vary as both do.
    pooled = within / (count_a + count_b - 2)
    of_a = (np.maximum(var_a, pooled) if count_a < count_b else var_a) / count_a
    of_b = (np.maximum(var_b, pooled) if count_b < count_a else var_b) / count_b
    error = np.sqrt(of_a + of_b)
    freedom = error**4 / (of_a**2 / (count_a - 1) + of_b**2 / (count_b - 1))
    freedom = np.floor(freedom + 1e-9).clip(1, _MOST_FREEDOM)
    alike = {int(each): freedom == each for each in np.unique(freedom)}

    chance, log_t = np.empty(len(varies)), np.log((np.abs(change) / error).clip(min=1e-9))
    for each, rows in alike.items():
        chance[rows] = np.exp(np.interp(log_t[rows], _LOG_T, _log_tail(each)))
    between = change**2 * count_a * count_b / (count_a + count_b)
    spread = np.sqrt(within + between)
    allowed = _FALSE_SHARE * (1 / len(varies) + spread / spread.sum()) / 2
    passed = np.flatnonzero(np.sort(chance / allowed) <= np.arange(1, len(varies) + 1))
    found = passed[-1] + 1 if len(passed) else 1
    log_level = np.log((allowed * found).clip(max=_FALSE_SHARE))
    for each, rows in alike.items():
        critical = np.exp(np.interp(-log_level[rows], -_log_tail(each), _LOG_T))
        result[varies[rows]] = critical * error[rows]
    return result


@cache
def _log_tail(freedom: int) -> Floats:
    """The log of the chance that Student's t, either way, is beyond each point of the grid."""
    log_density = _LOG_T - (freedom + 1) / 2 * np.log1p(np.exp(2 * _LOG_T) / freedom)
    slices = np.append(np.logaddexp(log_density[:-1], log_density[1:]), log_density[-1])
    tail: Floats = np.logaddexp.accumulate(slices[::-1])[::-1]
    return tail - float(tail[0])
