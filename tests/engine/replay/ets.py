"""Execution Traces of a few ops, written by hand."""

from tests.build import et_roots, et_text, node, saved

NONE = ("None", "<None>", [])


def call(name, *inputs, out=(), **attrs):
    """An op. `name` may carry its overload, as in `aten::add.Tensor`."""
    attrs |= {"inputs": [_typed(value) for value in inputs], "outputs": out}
    return name.split(".")[0], {"op_schema": f"{name}(...)", **attrs}


def et(*calls):
    """A file of these calls, one after another on the main thread."""
    nodes = [node(100 + at, name, 2, **rest) for at, (name, rest) in enumerate(calls)]
    return saved(et_text(*nodes, *et_roots()))


def outcomes(run):
    return [(op.name.split("::")[-1], op.status) for op in run.calls]


def _typed(value):
    if isinstance(value, tuple):
        return value
    if isinstance(value, list):
        kinds, values, shapes = zip(*map(_typed, value), strict=True) if value else ((), (), ())
        return f"GenericList[{','.join(kinds)}]", list(values), list(shapes)
    kinds = {bool: "Bool", int: "Int", float: "Double", str: "String"}
    return NONE if value is None else (kinds[type(value)], value, [])
