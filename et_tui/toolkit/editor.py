"""Open a file at a line in the user's editor."""

import os
import shlex
import subprocess
from pathlib import Path

from et_engine.base.errors import TraceError

_BY_GOTO = {"code", "code-insiders", "codium", "cursor"}
_BY_SUFFIX = {"subl", "hx", "zed"}


def command(path: Path, line: int) -> list[str]:
    """The arguments to run. The path is absolute, so no editor can take it for an option."""
    try:
        editor = shlex.split(os.environ.get("EDITOR") or os.environ.get("VISUAL") or "") or ["vi"]
    except ValueError as error:
        raise TraceError(f"$EDITOR cannot be read: {error}.") from None
    program, file = Path(editor[0]).name, path.absolute()
    if program in _BY_GOTO | _BY_SUFFIX:
        flags = ["--goto"] if program in _BY_GOTO else []
        return [*editor, *flags, f"{file}:{line}"]
    return [*editor, f"+{line}", str(file)]


def edit(path: Path, line: int) -> None:
    """Run the editor, with no shell, and wait for it."""
    arguments = command(path, line)
    try:
        status = subprocess.run(arguments, check=False).returncode
    except OSError as error:
        raise TraceError(
            f"Cannot run {arguments[0]}: {error.strerror}.", "Set $EDITOR to your editor."
        ) from None
    if status:
        raise TraceError(f"{arguments[0]} ended with status {status}.")
