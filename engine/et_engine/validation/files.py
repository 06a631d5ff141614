"""Checks on a file as a whole: what reading had to repair, and the version that it states."""

import re

import msgspec

from et_engine.job.sources import Source
from et_engine.validation.ledger import Check, Ledger

Version = tuple[int, ...]

KNOWN_VERSIONS = ("1.0.0", "1.0.1", "1.0.2", "1.0.3", "1.0.4", "1.1.0", "1.1.1")
_SCHEMA = re.compile(r"(\d{1,4}\.\d{1,4}\.\d{1,4})(-chakra\.[\d.]+)?", re.ASCII)
_CHECK_OF = {
    "no-parent": Check.PARENTS,
    "no-root": Check.PARENTS,
    "no-data-dependency": Check.PARENTS,
    "no-control-dependency": Check.PARENTS,
    "duplicate-id": Check.IDS,
    "parent-cycle": Check.CYCLES,
    "dependency-cycle": Check.CYCLES,
    "no-launch": None,  # The check of kernels tells their causes apart.
}
"""The check that answers for a problem, by its code. That of syntax answers for the rest."""


def check_file(source: Source, ledger: Ledger, within: str) -> None:
    """`within` ends each example, to tell this file from the others."""
    ledger.seen.update((Check.SYNTAX, Check.VERSION))
    ledger.seen.update(
        dict.fromkeys((Check.PARENTS, Check.IDS, Check.CYCLES), source.part.entries or 0)
    )
    for problem in source.part.problems:
        kind = problem.kind
        if check := _CHECK_OF.get(kind.code, Check.SYNTAX):
            where = problem.where + within
            ledger.count(check, kind.text, where, problem.count, fails=kind.is_damage)
    if fault := _version_fault(source):
        ledger.count(Check.VERSION, fault, f"in {source.label}")


def version_of(source: Source) -> Version:
    """PyTorch's part of an ET's `schema`; empty if it states none that can be read."""
    found = _SCHEMA.fullmatch(str(_stated(source, "schema")))
    return tuple(map(int, found[1].split("."))) if found else ()


def _version_fault(source: Source) -> str | None:
    if source.part.kind == "kineto":
        stated = _stated(source, "schemaVersion")
        return None if stated in (None, 1) else f"schemaVersion is {stated!r:.40}, not 1"
    stated = _stated(source, "schema")
    if stated is None:  # Chakra's generators of synthetic workloads write none.
        return None if source.part.kind == "chakra" else "The schema version is missing"
    if ".".join(map(str, version_of(source))) in KNOWN_VERSIONS:
        return None
    known = f"{KNOWN_VERSIONS[0]} to {KNOWN_VERSIONS[-1]}"
    return f"The schema version {stated!r:.40} is not a known one, {known}"


def _stated(source: Source, key: str) -> object:
    return msgspec.json.decode(source.part.header).get(key)
