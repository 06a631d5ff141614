"""The queries typed in the app, one a line in a text file, as a shell keeps its history."""

from contextlib import suppress
from pathlib import Path

from et_engine.base.files import data_dir, make_private_folder, private_opener

_RECALLED = 500


def load() -> list[str]:
    """The latest queries, oldest first, each once."""
    try:
        lines = _path().read_text("utf-8", errors="replace").split("\n")
    except OSError:
        return []
    return list(dict.fromkeys(filter(None, reversed(lines))))[:_RECALLED][::-1]


def add(text: str) -> None:
    """Append, so that two apps at once lose nothing. With nowhere to write, only this is lost."""
    if line := " ".join(text.splitlines()).strip():
        with suppress(OSError):
            make_private_folder((path := _path()).parent)
            with open(path, "a", encoding="utf-8", errors="replace", opener=private_opener) as file:
                file.write(f"{line}\n")


def _path() -> Path:
    return data_dir() / "sql-history-1.txt"
