"""Know a kernel again whose C++ name two profilers demangled in different ways."""

import re
from collections import defaultdict
from collections.abc import Iterable

_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\(anonymous namespace\)|<unnamed>", "_"),
        (r"\(instance (\d+)\)", r"#\1"),
        (r"\(bool\)0", "false"),
        (r"\(bool\)1", "true"),
        (r"\b(\d+)u?l{0,2}\b", r"\1"),
    )
]
_INNERMOST = re.compile(r"\([^()]*\)")
_UNTELLING = re.compile(r"\b(?:void|const)\b|[\s\[\]{}]")
_LONGEST, _DEEPEST = 16_000, 8


def plain_spelling(kernel: str) -> str:
    """Its function and template arguments, without the casts and parameters that vary.

    `void f<(int)4, (bool)0>(T1)` and `void f<4, false>(float)` are both `f<4,false>`.
    """
    if "::" not in kernel and "<" not in kernel:
        return kernel
    text = kernel[:_LONGEST]
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    for _ in range(_DEEPEST):
        text = _INNERMOST.sub("", text)
    return _UNTELLING.sub("", text)


def respelled(names: Iterable[str], others: Iterable[str]) -> dict[str, str]:
    """The one of `others` that each of `names` is, where each side has just one such kernel."""
    alike: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, kernels in enumerate((names, others)):
        for kernel in kernels:
            alike[plain_spelling(kernel)][side].append(kernel)
    return {own[0]: other[0] for own, other in alike.values() if len(own) == len(other) == 1}
