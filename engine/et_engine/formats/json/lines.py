"""Read JSON Lines, with or without commas, as the entries of an array."""

import re
from collections.abc import Iterator

_EVENT = rb'\{(?:(?!"traceEvents"|"nodes")[^\n])*?"ph"\s*:'
START = re.compile(
    rb'\s*+(?:(?P<header>\{(?:(?!"ph"|"traceEvents")[^\n])*\}),?[ \t\r]*\n\s*+)??(?=%b)' % _EVENT
)
"""Matches up to the first event. A line with the header may come before it."""
_BREAK = re.compile(rb"\}\s(?=\s*+\{)(?<=\n)|\}[ \t\r](?=[ \t\r]*+\n\s*+\{)")


def as_entries(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The text with its commas and its closing bracket. Every byte keeps its position."""
    held = b""
    for chunk in chunks:
        text = _BREAK.sub(b"},", held + chunk)
        # The last brace waits until it is known what follows it.
        last = text.rfind(b"}")
        is_open = (
            last >= 0 and len(text) - last < 1 << 16 and not text[last + 1 :].strip(b", \t\r\n")
        )
        ready, held = (text[:last], text[last:]) if is_open else (text, b"")
        if ready:
            yield ready
    if held:
        yield b"}]"
