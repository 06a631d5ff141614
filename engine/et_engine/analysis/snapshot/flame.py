"""Live bytes by stack, laid out as a flame graph."""

from collections import defaultdict
from typing import NamedTuple

Weighted = list[tuple[list[str], int]]


class MemoryBox(NamedTuple):
    """The cells `left` to `right` of a row."""

    stack: tuple[str, ...]
    nbytes: int
    left: int
    right: int


def boxes(stacks: Weighted, top: tuple[str, ...], width: int) -> list[list[MemoryBox]]:
    """Rows from `top` down, the widest first. What is under a cell wide is left blank."""
    stacks = [each for each in stacks if tuple(each[0][: len(top)]) == top]
    whole = sum(nbytes for _, nbytes in stacks)
    rows: list[list[MemoryBox]] = []
    groups = [(top[:-1], stacks, 0)]
    while whole and groups:
        row, below = [], []
        for above, members, start in groups:
            callees: defaultdict[str, Weighted] = defaultdict(list)
            for each in members:
                if len(each[0]) > len(above):
                    callees[each[0][len(above)]].append(each)
            sizes = {name: sum(n for _, n in inside) for name, inside in callees.items()}
            for name, nbytes in sorted(sizes.items(), key=lambda item: -item[1]):
                left, right = (round(n * width / whole) for n in (start, start + nbytes))
                if right > left:
                    row.append(MemoryBox((*above, name), nbytes, left, right))
                    below.append(((*above, name), callees[name], start))
                start += nbytes
        rows += [row] if row else []
        groups = below
    return rows
