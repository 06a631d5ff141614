"""Lists and counts, put into words."""

from collections.abc import Sequence


def spell(noun: str, numbers: list[int]) -> str:
    """Sorted numbers in short: `steps 1 to 4, 7, 8`."""
    runs: list[list[int]] = []
    for number in numbers:
        if runs and number == runs[-1][-1] + 1:
            runs[-1][1:] = [number]
        else:
            runs.append([number])
    text = ", ".join(
        (" to " if run[-1] - run[0] > 1 else ", ").join(map(str, run)) for run in runs[:8]
    )
    if len(runs) > 8:
        text += ", ..."
    return f"{noun}{'s' if len(numbers) > 1 else ''} {text}"


def some(names: Sequence[str], most: int = 4, between: str = ", ") -> str:
    """The first few, and a count of the rest."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return between.join(names[:most]) + more


def counted(count: int, noun: str, plural: str = "") -> str:
    """`1 call`, `1,200 calls`."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def other_ranks(count: int) -> str:
    return "the other rank" if count == 1 else f"the other {count:,} ranks"
