"""The columns of tensors and of the edges between ops, for the pane and the command."""

from dataclasses import replace

from et_engine.base import units
from et_tui.toolkit import columns
from et_tui.toolkit.columns import Column


def _maker(name: str | None) -> str:
    return "(not recorded)" if name is None else columns.name(name)


NUMBER = Column("tensor", "#", width=5)
LABEL = replace(columns.text("label", "tensor", 17, flex=1), keep=True)
NODE = Column("node", "id")

TENSORS = (
    LABEL,
    replace(columns.BYTES, keep=True),
    Column("producer", "made by", _maker, "left", width=14, flex=1),
    columns.time("lifetime_ns", "lifetime"),
    Column("lifetime_ops", "ops alive", units.count, width=9),
    columns.number("reads", "reads", 5),
    columns.number("writes", "writes"),
    columns.text("device", "device", 7),
)
USES = (
    replace(columns.NAME, title="op"),
    columns.text("access", "access", 6),
    replace(LABEL, keep=False),
    NODE,
)
EDGES = (
    NUMBER,
    LABEL,
    replace(columns.NAME, key="producer_name", title="from"),
    replace(NODE, key="producer"),
    replace(columns.NAME, title="to"),
    NODE,
    Column("position", "argument"),
)


def of_tensors(has_times: bool) -> list[Column]:
    return [column for column in TENSORS if has_times or column.key != "lifetime_ns"]
