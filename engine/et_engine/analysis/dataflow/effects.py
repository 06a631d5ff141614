"""Which of its arguments an op writes, told from its schema and its name."""

import re
from functools import lru_cache
from typing import Any, NamedTuple

from et_engine.model.et_values import EtNode

# Marked as writing, but they change only how the tensor is described.
_METADATA_ONLY = re.compile(
    r"aten::(t|transpose|squeeze|unsqueeze|swapaxes|swapdims|as_strided|detach|requires_grad"
    r"|resize|resize_as|set|rename)_|aten::record_stream"
)
# They replace what their first argument held without looking at it.
_OVERWRITING = re.compile(
    r"aten::(_foreach_)?(copy|fill|zero|normal|uniform|random|bernoulli|exponential)_"
    r"|c10d::(_?allgather|_?reduce_scatter|alltoall|recv)\w*_"
)
_ARGUMENT = re.compile(r"""(?:"[^"]*"|[^,()\[\]]|\([^()]*\)|\[[^\[\]]*\])+""")
# Chakra's older converter cuts an op into `name(0)`, `name(1)`... and gives each all its tensors.
_PIECE = re.compile(r"\((\d+)\)$")


class Effects(NamedTuple):
    """Positions among the op's arguments."""

    updated: frozenset[int]
    """Read, then written."""
    overwritten: frozenset[int]
    """Written only."""


def is_operator(node: EtNode) -> bool:
    """Whether it computes, unlike an annotation or an autograd node, which only holds ops."""
    if (piece := _PIECE.search(node.name)) and piece[1] != "0":
        return False
    return (
        bool(node.schema)
        or node.name.startswith(("aten::", "c10d::"))
        or is_triton(node.name, node.attrs)
    )


def is_triton(name: str, attrs: dict[str, Any]) -> bool:
    return attrs.get("kernel_backend") == "triton" or name.startswith("triton_")


def arguments_in(schema: str) -> list[str]:
    """Each argument as the schema declares it, and the `*` before those passed by keyword."""
    listed = schema.partition("(")[2].rpartition(") ->")[0]
    return [text.strip() for text in _ARGUMENT.findall(listed)]


def effects_of(name: str, schema: str, inputs: list[Any]) -> Effects:
    effects, statistics, training = _declared(name, schema)
    if statistics and training < len(inputs) and inputs[training] is True:
        return effects._replace(updated=effects.updated | statistics)
    return effects


@lru_cache(maxsize=4096)
def _declared(name: str, schema: str) -> tuple[Effects, frozenset[int], int]:
    """Also the running statistics that a batch norm updates unmarked, and its `training` flag."""
    name = _PIECE.sub("", name)
    if _METADATA_ONLY.fullmatch(name):
        return Effects(frozenset(), frozenset()), frozenset(), 0
    arguments = arguments_in(schema)
    first_keyword = arguments.index("*") if "*" in arguments else len(arguments)
    arguments = [text for text in arguments if text != "*"]
    written = {at for at, text in enumerate(arguments) if "!" in text.partition(")")[0]}
    if not written and name.endswith("_") and (not schema or name.startswith("c10d::")):
        written = {0}  # The schemas of collectives carry no marks.
    overwritten = {at for at in written if at >= first_keyword}
    overwritten |= written & {0} if _OVERWRITING.fullmatch(name) else set()
    effects = Effects(frozenset(written - overwritten), frozenset(overwritten))

    names = [text.partition("=")[0].rpartition(" ")[2] for text in arguments]
    if "training" not in names or "backward" in name:
        return effects, frozenset(), 0
    statistics = frozenset(at for at, text in enumerate(names) if text.startswith("running_"))
    return effects, statistics, names.index("training")
