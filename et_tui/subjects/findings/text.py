"""Gains in words, for the commands, the pane and the report."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from et_engine.base import units

if TYPE_CHECKING:
    from et_engine.analysis.findings import Outlook

Row = Mapping[str, Any]


def are_per_step(rows: Sequence[Row]) -> bool:
    """Whether the gains are all of one step, or one scope, and stay in order when put so."""
    known = [row for row in rows if row["gain_ns"] is not None]
    savings = [row["before_ns"] - row["after_ns"] for row in known]
    return len({row["of"] for row in known}) == 1 and savings == sorted(savings, reverse=True)


def figures(rows: Sequence[Row]) -> list[tuple[str, str]]:
    """Each finding's gain, as a time and as a share.

    It is for one step if that keeps them all in order, and else for the whole scope.
    """
    are_alike = are_per_step(rows)

    def of(row: Row) -> tuple[str, str]:
        if row["gain_ns"] is None:
            return "?" if row["cost_ns"] else "memory", ""
        if not are_alike:
            return units.duration(row["gain_ns"]), units.share(row["gain_share"])
        saved = row["before_ns"] - row["after_ns"]
        return units.duration(saved), units.share(saved / row["before_ns"])

    return [of(row) for row in rows]


def promise(row: Row) -> str:
    """What a fix would buy, and what it is taken to do. Empty where that is not known."""
    if row["gain_ns"] is None:
        return ""
    if units.duration(row["before_ns"]) == units.duration(row["after_ns"]):
        return f"Alone this gains next to nothing, even if {row['change']}: other work takes over."
    return f"Fix this and {_from_to(row)}, if {row['change']}."


def evidence(row: Row) -> str:
    if not row["cost_ns"]:
        return str(row["evidence"])
    cost = f"{units.duration(row['cost_ns'])} in all, {units.share(row['share'])} of the time"
    return f"{row['evidence']} It costs {cost}."


def outlook_text(outlook: "Outlook | None", *, memory_leads: bool = False) -> str:
    """The first few together, and what the gains rest on."""
    if outlook is None:
        return ""
    together = ""
    if outlook.findings:
        which = f"{outlook.findings} that cost time," if memory_leads else outlook.findings
        together = f"Fix the first {which} and {_from_to(outlook._asdict())}."
    return " ".join(filter(None, (together, outlook.basis)))


def _from_to(gain: Row) -> str:
    before, after = units.duration(gain["before_ns"]), units.duration(gain["after_ns"])
    return f"the {gain['of']} goes from {before} to about {after}"
