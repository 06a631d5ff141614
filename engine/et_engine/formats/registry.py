"""The formats that can be read: each package here with a `format.py`, which calls `register`."""

import importlib
from functools import cache
from pathlib import Path

from et_engine import formats
from et_engine.formats.interface import Format

_FORMATS: dict[str, Format] = {}


def register(file_format: Format) -> None:
    _FORMATS[file_format.name] = file_format


def all_formats() -> list[Format]:
    """In the order in which they are asked about a file."""
    _import_packages()
    return sorted(_FORMATS.values(), key=lambda each: (each.reads_document, each.name))


def format_named(name: str) -> Format:
    _import_packages()
    return _FORMATS[name]


@cache
def _import_packages() -> None:
    for folder in formats.__path__:
        for module in Path(folder).glob("*/format.py"):
            importlib.import_module(f"{formats.__name__}.{module.parent.name}.format")
