"""Find a frame's function in Python source, and in it the line of a call. Nothing is run.

The profiler records where a function begins, but not from which line it makes each call.
"""

import ast
import warnings
from collections.abc import Iterator

from et_engine.model.frames import MODULE_PREFIX, FrameCall

Function = ast.FunctionDef | ast.AsyncFunctionDef

_OPERATORS: dict[type[ast.operator], str] = {
    ast.Add: "aten::add",
    ast.Sub: "aten::sub",
    ast.Mult: "aten::mul",
    ast.Div: "aten::div",
    ast.MatMult: "aten::matmul",
}
_OWN_FRAMES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def functions(text: str) -> list[Function]:
    """Every function that the text defines; none if it is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):  # They would be printed over the screen.
            waiting: list[ast.AST] = [ast.parse(text)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    for node in waiting:  # Expressions are most of a tree, and define no named function.
        waiting += (each for each in ast.iter_child_nodes(node) if not isinstance(each, ast.expr))
    return [node for node in waiting if isinstance(node, Function)]


def first_line(function: Function) -> int:
    """The line that a frame names: that of the first decorator, if there is one."""
    return min([function.lineno, *(decorator.lineno for decorator in function.decorator_list)])


def line_of_call(function: Function, call: FrameCall, methods: set[str]) -> int | None:
    """The one line that makes such a call; or the n-th, if each of them ran exactly once.

    A module is taken to be any `self.name(...)` that is not among `methods`. That is looser, so
    for modules the count must always agree.
    """
    sites = [site for site in _in_order(function) if _callee(site[0], call, methods) == call.name]
    # In a chain of methods over several lines, each is on the line where its name is.
    lines = [n.func.end_lineno if isinstance(n, ast.Call) else n.lineno for n, _ in sites]
    if len(sites) == call.among and not any(in_loop for _, in_loop in sites):
        return lines[call.turn] if lines else None
    return lines[0] if len(set(lines)) == 1 and call.name != MODULE_PREFIX else None


def _in_order(function: Function) -> Iterator[tuple[ast.expr | ast.stmt, bool]]:
    """The function's own nodes, operands before their operator, and whether each is in a loop."""
    found = []
    waiting: list[tuple[ast.AST, bool]] = [(node, False) for node in function.body]
    while waiting:
        node, in_loop = waiting.pop()
        if isinstance(node, ast.expr | ast.stmt):
            found.append((node, in_loop))
        if not isinstance(node, _OWN_FRAMES):
            in_loop |= isinstance(node, _LOOPS)
            waiting += ((child, in_loop) for child in ast.iter_child_nodes(node))
    return reversed(found)


def _callee(node: ast.AST, call: FrameCall, methods: set[str]) -> str | None:
    """What `callee_name` would give for the event that this node makes."""
    match node:
        case ast.Call(ast.Attribute(ast.Name("self"), name)) if call.name == MODULE_PREFIX:
            return None if name in methods else MODULE_PREFIX
        case ast.Call(ast.Attribute(attr=name) | ast.Name(name)):
            return name
        case ast.BinOp(op=operator):
            return _OPERATORS.get(type(operator))
        case ast.AugAssign(op=operator) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)] + "_"
    return None
