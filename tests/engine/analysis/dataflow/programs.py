"""Execution Traces written as a list of ops."""

from tests.build import et_roots, et_text, node, saved, tensor

SCHEMAS = {
    "aten::ones": "aten::ones() -> Tensor",
    "aten::relu": "aten::relu(Tensor self) -> Tensor",
    "aten::relu_": "aten::relu_(Tensor(a!) self) -> Tensor(a!)",
    "aten::add": "aten::add.Tensor(Tensor self, Tensor other) -> Tensor",
    "aten::copy_": "aten::copy_(Tensor(a!) self, Tensor src) -> Tensor(a!)",
    "aten::zero_": "aten::zero_(Tensor(a!) self) -> Tensor(a!)",
    "aten::slice": "aten::slice.Tensor(Tensor(a) self) -> Tensor(a)",
    "aten::neg": "aten::neg.out(Tensor self, *, Tensor(a!) out) -> Tensor(a!)",
}


def program(*ops):
    """The file of these (name, inputs, outputs). The first op has the ET id 10, the next 11..."""
    nodes = [
        node(id, name, 2, inputs=inputs, outputs=outputs, op_schema=SCHEMAS.get(name, ""))
        for id, (name, inputs, outputs) in enumerate(ops, 10)
    ]
    return saved(et_text(*nodes, *et_roots()))


def diamond():
    """a = ones(); b = relu(a); c = relu(a); d = add(b, c); e = add(d, w), with w from before."""
    a, b, c, d, e = (tensor(id, [4, 8]) for id in range(101, 106))
    return program(
        ("aten::ones", [], [a]),
        ("aten::relu", [a], [b]),
        ("aten::relu", [a], [c]),
        ("aten::add", [b, c], [d]),
        ("aten::add", [d, tensor(106, [8], dtype="c10::Half", itemsize=2)], [e]),
    )
