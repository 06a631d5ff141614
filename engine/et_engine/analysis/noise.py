"""Whether a difference between a few steps is more than their own variation."""

import math

ENOUGH_STEPS = 4
"""With fewer on a side the margin is so wide that a change within it says nothing."""
_T = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31)


def critical_t(freedom: float) -> float:
    """Student's t that chance exceeds, either way, one time in twenty."""
    whole = max(1, math.floor(freedom))
    return _T[whole - 1] if whole <= len(_T) else 1.96 + 2.7 / whole


def margin(a: tuple[int, float], b: tuple[int, float]) -> float | None:
    """How far apart chance can put two means, given each sample's size and variance (Welch).

    None unless both have at least two values.
    """
    if min(a[0], b[0]) < 2:
        return None
    of_a, of_b = max(0.0, a[1]) / a[0], max(0.0, b[1]) / b[0]
    if not of_a + of_b:
        return 0.0
    freedom = (of_a + of_b) ** 2 / (of_a**2 / (a[0] - 1) + of_b**2 / (b[0] - 1))
    return critical_t(freedom + 1e-9) * math.sqrt(of_a + of_b)
