"""Checks on a file as a whole: what reading had to repair, and the version that it states."""

import msgspec

from et_engine.formats.et import versions
from et_engine.formats.registry import format_named
from et_engine.job.sources import Source
from et_engine.validation.ledger import Check, Ledger

Version = tuple[int, ...]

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
    header = msgspec.json.decode(source.part.header)
    if fault := format_named(source.part.format).version_fault(header):
        ledger.count(Check.VERSION, fault, f"in {source.label}")


def version_of(source: Source) -> Version:
    """PyTorch's part of an ET's `schema`; empty if it states none that can be read."""
    return versions.parsed(source.part.metadata.schema)
