"""Numbers as people read them. What was not recorded shows as a dash, never as 0."""

from collections.abc import Callable, Sequence

UNKNOWN = "-"


def duration(ns: float | None) -> str:
    """Nanoseconds to three digits: `850 ns`, `3.65 µs`, `48.2 ms`, `1.22 s`."""
    return _scaled(ns, ("ns", "µs", "ms", "s"), 1000)


def size(nbytes: float | None) -> str:
    """Bytes to three digits, in powers of 1024: `512 B`, `4.00 MiB`."""
    return _scaled(nbytes, ("B", "KiB", "MiB", "GiB", "TiB"), 1024)


def flops(n: float | None) -> str:
    """A count of operations to three digits: `74.0 M`."""
    return _scaled(n, ("", "k", "M", "G", "T", "P"), 1000).rstrip()


def figure(value: float | None) -> str:
    """A rate or a ratio to three digits, with no unit: `611`, `90.3`, `0.881`."""
    if value is None or value != value:
        return UNKNOWN
    if 0 < value < 0.0005:
        return "<0.001"
    return f"{value:,.{3 if abs(value) < 0.9995 else _decimals(value)}f}" if value else "0"


def count(n: int | None) -> str:
    """A whole number with its thousands apart: `12,345`."""
    return UNKNOWN if n is None else f"{n:,}"


def share(fraction: float | None) -> str:
    """A fraction as a percentage: `52%`, `7.0%`. A little is never rounded to none, or to all."""
    if fraction is None or fraction != fraction:
        return UNKNOWN
    percent = 100 * fraction
    if 0 < percent < 0.05:
        return "<0.1%"
    if 99.5 <= percent < 100:
        return ">99%"
    return f"{percent:.1f}%" if 0 < abs(percent) < 9.95 else f"{percent:.0f}%"


def _scaled(value: float | None, names: tuple[str, ...], base: int) -> str:
    if value is None or value != value:
        return UNKNOWN
    power = 0
    while abs(value) >= 999.5 and power < len(names) - 1:
        value, power = value / base, power + 1
    return f"{value:,.{_decimals(value) if power else 0}f} {names[power]}"


def _decimals(value: float) -> int:
    return 0 if abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2


def extent(values: Sequence[int], unit: Callable[[int], str]) -> str:
    """The least and the greatest, as `2 ms to 5 ms`; one of them if they read alike."""
    return " to ".join(dict.fromkeys((unit(min(values)), unit(max(values)))))
