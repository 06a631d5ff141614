"""Whether the arguments of an ET node are those of the event that it is paired with."""

from __future__ import annotations

import math
from functools import cache, cached_property
from typing import Any

import numpy as np

from et_engine.arrays.forest import subtree_sums
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.base.lazy import pl
from et_engine.job.link.calls import Calls
from et_engine.model.arguments import Argument
from et_engine.model.schema import Fit
from et_engine.model.table import RankTables

_PRECISION = 1e-6  # An ET keeps six decimals.


class Judge:
    """Compares pairs, given as ids in the two tables. Each kind of call is decoded once."""

    def __init__(self, kineto: RankTables, et: RankTables, events: Calls, nodes: Calls) -> None:
        self._kineto, self._et, self._events, self._nodes = kineto, et, events, nodes
        own, self._described = cache(events.inputs), cache(nodes.inputs)
        self._fit = cache(lambda a, b: fit_of(own(a), self._described(b)) if a and b else Fit.SAME)

    def can_check(self, event: Ints, node: Ints) -> Mask:
        known: Mask = (self._events.code[event] != 0) | (self._nodes.code[node] == 0)
        return known

    def fits(self, event: Ints, node: Ints) -> Ints:
        """The `Fit` of each pair, from its inputs."""
        width = len(self._nodes.texts)
        both = self._events.code[event] * width + self._nodes.code[node]
        kinds, which = np.unique(both, return_inverse=True)
        fit = np.array([self._fit(*divmod(kind, width)) for kind in kinds.tolist()], np.int8)[which]
        is_guess = ~self.can_check(event, node)
        is_guess &= self._kineto.col.step[event] != self._et.col.step[node]
        if self._kineto.steps and is_guess.any():
            fit[is_guess] = self._steadiness[node[is_guess]]
        return fit

    def settled(self, event: Ints, node: Ints) -> Ints:
        """As `fits`, but an ATen op also differs if one within it does.

        That is how outputs show whose size depends on the data, such as that of `nonzero`.
        """
        fit, col = self.fits(event, node), self._kineto.col
        is_aten = np.array([name.startswith("aten::") for name in self._kineto.names])
        is_aten = is_aten[col.name[event]]
        differs = np.zeros(len(col.kind), np.int64)
        differs[event] = is_aten & (fit == Fit.OTHER)
        if differs.any():
            fit[is_aten & (subtree_sums(differs, col.size)[event] > 0)] = Fit.OTHER
        return fit

    @cached_property
    def _steadiness(self) -> Ints:
        """By node, the worst `Fit` among the calls at its place in each of the ET's steps."""
        rows = self._nodes.rows.filter(pl.col("step") != NONE)
        ids = rows["node"].to_numpy()
        rows = rows.with_columns(name=self._et.col.name[ids], code=self._nodes.code[ids])
        rows = rows.with_columns(turn=pl.int_range(pl.len()).over("step", "track", "name"))
        places = rows.group_by("track", "name", "turn").agg("node", pl.col("code").unique())
        varying = places.filter(pl.col("code").list.len() > 1).select("node", "code")
        fit = np.full(len(self._et.col.kind), Fit.SAME, np.int8)
        between = cache(lambda a, b: fit_of(self._described(a), self._described(b)))
        for nodes, (first, *rest) in varying.iter_rows():
            fit[nodes] = min(between(first, code) for code in rest)
        return fit


def fit_of(own: list[Argument], other: list[Argument]) -> Fit:
    """How two lists of inputs compare, in what both of them state."""
    if len(own) != len(other):  # Of a custom autograd function, an ET has only the tensors.
        own, other = ([each for each in side if each.is_tensor] for side in (own, other))
        if len(own) != len(other):
            return Fit.OTHER
    return min(map(_fit, own, other), default=Fit.SAME)


def _fit(a: Argument, b: Argument) -> Fit:
    if a.is_tensor or b.is_tensor:
        stated = (a.dtype, b.dtype), (a.strides, b.strides)
        is_same = a.shape == b.shape and all(x == y for x, y in stated if x and y)
        return Fit.SAME if is_same else Fit.OTHER
    if a.items and b.items:  # Kineto leaves out the items of a long list.
        return fit_of(list(a.items), list(b.items))
    own, other = _numbers(a.value), _numbers(b.value)
    if own is None or other is None:
        return Fit.SAME
    if len(own) == len(other) and all(map(_is_close, own, other)):
        return Fit.SAME
    are_sizes = isinstance(b.value, list) and all(type(each) is int for each in b.value)
    return Fit.OTHER if are_sizes else Fit.SAME_TENSORS


def _numbers(value: Any) -> list[float] | None:
    """A number, a truth value or a list of them, as Kineto's text or as an ET's value."""
    text = str(value).strip("[]").replace("True", "1").replace("False", "0").replace("'", "")
    try:
        return [float(each) for each in text.split(",")] if text else []
    except ValueError:
        return None


def _is_close(a: float, b: float) -> bool:
    if a.is_integer() and b.is_integer():
        return a == b
    is_close = math.isclose(a, b, rel_tol=_PRECISION, abs_tol=_PRECISION)
    return is_close or (math.isnan(a) and math.isnan(b))
