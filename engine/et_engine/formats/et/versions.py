"""The versions of an Execution Trace's schema."""

import re

KNOWN_VERSIONS = ("1.0.0", "1.0.1", "1.0.2", "1.0.3", "1.0.4", "1.1.0", "1.1.1")
_SCHEMA = re.compile(r"(\d{1,4}\.\d{1,4}\.\d{1,4})(-chakra\.[\d.]+)?", re.ASCII)


def parsed(schema: object) -> tuple[int, ...]:
    """PyTorch's part of the version; empty if it cannot be read."""
    found = _SCHEMA.fullmatch(str(schema))
    return tuple(map(int, found[1].split("."))) if found else ()


def fault_of(schema: object) -> str | None:
    if ".".join(map(str, parsed(schema))) in KNOWN_VERSIONS:
        return None
    known = f"{KNOWN_VERSIONS[0]} to {KNOWN_VERSIONS[-1]}"
    return f"The schema version {schema!r:.40} is not a known one, {known}"
