"""Read the integers in a trace's arguments, even if a tool has rewritten 512 as 512.0 or "512"."""

import re

from et_engine.arrays.types import NONE

_ONLY_INT = {int}
_QUOTED = re.compile(r"(-?[0-9]{1,18})(?:\.0+)?")


def integer(value: object) -> int | None:
    """None if the value is no whole number."""
    if type(value) is int:
        return value
    if isinstance(value, float) and value.is_integer() and abs(value) <= 2**63:
        return int(value)
    return int(found[1]) if isinstance(value, str) and (found := _QUOTED.fullmatch(value)) else None


def integers(values: object) -> tuple[int, ...] | None:
    """None unless this is a list of whole numbers."""
    if not isinstance(values, list):
        return None
    if _ONLY_INT.issuperset(map(type, values)):
        return tuple(values)
    found = [number for number in map(integer, values) if number is not None]
    return tuple(found) if len(found) == len(values) else None


def natural(value: object) -> int | None:
    """None unless the value is a whole number that is not negative and fits a column."""
    number = integer(value)
    return number if number is not None and 0 <= number < 2**62 else None


def identifier(value: object) -> int:
    """An id that fits a column, or else NONE."""
    return NONE if (number := natural(value)) is None else number
