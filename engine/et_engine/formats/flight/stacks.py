"""The Python stacks that `faulthandler` writes, which may lie beside a dump."""

import os
import re
from pathlib import Path

_MOST_BYTES = 1 << 20
_THREAD = re.compile(r"^(?:Current thread|Thread) (0x\w+).*\n((?: .*\n?)*)", re.MULTILINE)
_FRAME = re.compile(r'^  File "(.*)", line (\d{1,9}) in (.*?)\r?$', re.MULTILINE)


def main_stack(path: Path) -> list[str]:
    """The main thread's frames, innermost first. It comes last, also in a file of several dumps."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _MOST_BYTES))
        threads = _THREAD.findall(file.read().decode(errors="replace"))
    frames = _FRAME.findall(threads[-1][1]) if threads else []
    return [f"{file}({line}): {function}" for file, line, function in frames]
