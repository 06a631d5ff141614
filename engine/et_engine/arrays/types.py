"""The types of arrays, and the null of an integer column."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.signedinteger[Any]]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
NONE = -1
"""Stands for null in the integer columns that cannot otherwise be negative."""
