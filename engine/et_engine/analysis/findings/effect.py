"""What a change does to the edges of one rank's graph."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from et_engine.analysis.critical_path.graph import Edge, Graph
from et_engine.analysis.critical_path.job.pace import BARE, WORK, Pace
from et_engine.analysis.findings.change import Change
from et_engine.arrays.coverage import Coverage
from et_engine.arrays.types import NONE, Floats, Ints, Mask
from et_engine.model.trace import RankTrace


class Effect(NamedTuple):
    """A change, as a value for each event of one graph."""

    scale: Floats
    sooner: Floats
    is_unblocked: Mask
    bare: float = 1.0
    transfers: float = 1.0


def combined(effects: Sequence[Effect]) -> Effect:
    """Two changes to one event are two ways to the same end, so the greater counts alone."""
    scale, sooner, is_unblocked, bare, transfers = zip(*effects, strict=True)
    by_event = np.min(scale, axis=0), np.max(sooner, axis=0), np.any(is_unblocked, axis=0)
    return Effect(*by_event, min(bare), min(transfers))


class RankEdges:
    """`nodes` are the rank's own ids of the graph's events, and `start` its time of point 0."""

    def __init__(
        self, trace: RankTrace, graph: Graph, nodes: Ints, start: int, pace: Callable[[], Pace]
    ) -> None:
        self.trace, self._events, self._nodes, self._pace = trace, graph.events, nodes, pace
        self._time = graph.points["time_ns"].to_numpy() + start
        self._source, self._target, self.kind, weight = (
            column.to_physical().to_numpy() for column in graph.edges
        )
        self._weight = weight.clip(min=0)
        self._edge, self._event, self._share = (column.to_numpy() for column in graph.shares)

    def effect(self, change: Change) -> Effect:
        nodes = self._nodes
        scale, sooner = np.ones(len(nodes)), np.zeros(len(nodes))
        bare = change.factor if change.bare else 1.0
        if change.events:
            scale[change.events(nodes)] = change.factor
        if change.gaps:
            sooner += pl.Series(nodes).replace_strict(*change.gaps, default=0).to_numpy()
        if change.like_median and (pace := self._pace()):
            factors = WORK.replace_strict(pace, default=1, return_dtype=pl.Float64)
            scale, bare = self._events.select(factors).to_series().to_numpy(), pace.get(BARE, 1)
        is_unblocked = change.waits(nodes) if change.waits else np.zeros(len(nodes), np.bool_)
        return Effect(scale, sooner, is_unblocked, bare, change.factor if change.transfers else 1)

    def like(self, other: "RankEdges", effect: Effect) -> Effect:
        """Another rank's `effect`, wherever this one runs the same code.

        Nothing here gets shorter than it gets there: this rank may not have the fault at all.
        """
        places, theirs = np.unique(other._places, return_inverse=True)
        at = np.searchsorted(places, self._places)
        at[~np.isin(self._places, places)] = len(places)

        def there(values: Floats | Mask | None = None) -> Floats:
            return np.bincount(theirs, values, len(places) + 1).astype(np.float64)

        whole, left = there(other._own), there(other._own * effect.scale)
        here = np.bincount(at, self._own, len(places) + 1)
        scale = np.where(left < whole, left / np.minimum(whole, here).clip(min=1), 1)
        their_bare, own_bare = other._bare.sum(), self._bare.sum()
        bare = effect.bare * their_bare / max(1, min(their_bare, own_bare))
        return Effect(
            scale.clip(max=1)[at],
            (there(effect.sooner) / there().clip(min=1))[at],
            there(effect.is_unblocked)[at] > 0,
            min(1, bare) if effect.bare < 1 else 1,
            effect.transfers,
        )

    def cuts(self, effect: Effect) -> Floats:
        """How much shorter each edge gets."""
        saved = self._share * (1 - effect.scale[self._event])
        cuts = np.bincount(self._edge, saved, len(self._weight)) + self._edge_cuts(effect)
        most: Floats = np.maximum(cuts, self._transfer_cuts(effect))
        return most.clip(max=self._weight)

    def dropped(self, effect: Effect) -> Mask:
        """The edges by which the host waited for the device, and no longer does."""
        dropped = np.zeros(len(self._weight), np.bool_)
        if effect.is_unblocked.any():
            inside = Coverage(*self._spans(self._nodes[effect.is_unblocked]))
            syncs = np.flatnonzero(self.kind == Edge.SYNC)
            woken = self._time[self._target[syncs]]
            dropped[syncs[inside.during(woken - 1, woken) > 0]] = True
        return dropped

    def removed(self, effect: Effect, during: Coverage | None = None) -> float:
        """The time that an effect takes out, on the path or off it; or the part of it `during`."""
        by_share = self._share * (1 - effect.scale[self._event])
        by_edge = self._edge_cuts(effect)
        syncs = np.flatnonzero(self.dropped(effect))
        by_edge[syncs] += self._waited[self._target[syncs]]
        if during is not None:
            by_share *= _part(during, *self._spans(self._nodes[self._event]))
            by_edge *= _part(during, self._time[self._source], self._time[self._target])
        return float(by_share.sum() + by_edge.sum())

    def _edge_cuts(self, effect: Effect) -> Floats:
        cuts = self._bare * (1.0 - effect.bare)
        if effect.sooner.any():
            runs = np.flatnonzero(self.kind[self._edge] == Edge.RUN)
            sooner = np.zeros(len(self._time))
            sooner[self._source[self._edge[runs]]] = effect.sooner[self._event[runs]]
            # Either the event was queued and slow to start, or its thread was slow to launch it.
            launches = self.kind == Edge.LAUNCH
            np.add.at(sooner, self._source[launches], sooner[self._target[launches]])
            leads_there = (self.kind == Edge.THREAD) | (self.kind == Edge.STREAM)
            cuts += np.where(leads_there, sooner[self._target], 0)
        capped: Floats = np.minimum(cuts, self._weight)
        return capped

    def _transfer_cuts(self, effect: Effect) -> Floats:
        return np.where(self.kind == Edge.TRANSFER, self._weight * (1 - effect.transfers), 0.0)

    def _spans(self, nodes: Ints) -> tuple[Ints, Ints]:
        col = self.trace.col
        return col.start[nodes], col.start[nodes] + col.dur[nodes]

    @cached_property
    def _own(self) -> Floats:
        """Each event's own time."""
        return np.bincount(self._event, self._share, len(self._nodes)).astype(np.float64)

    @cached_property
    def _bare(self) -> Floats:
        """Each edge's time on a working thread under no event, or after the last thread's end."""
        bare = self._weight - np.bincount(self._edge, self._share, len(self._weight))
        is_last = (self.kind == Edge.WINDOW) & (self._target == len(self._time) - 1)
        return np.where((self.kind == Edge.THREAD) | is_last, bare.clip(min=0), 0.0)

    @cached_property
    def _waited(self) -> Ints:
        """For each point, how long its thread was idle before it."""
        idle, waited = self.kind == Edge.IDLE, np.zeros(len(self._time), np.int64)
        waited[self._target[idle]] = (self._time[self._target] - self._time[self._source])[idle]
        return waited

    @cached_property
    def _places(self) -> Ints:
        """A hash of each event's step, its name and those above it, the same in every rank."""
        places = self._events.select(WORK.hash()).to_series().to_numpy().astype(np.int64)
        above = self._events["parent"].to_numpy().copy()
        while len(rising := np.flatnonzero(above != NONE)):
            places[rising] += places[above[rising]]
            above[rising] = above[above[rising]]
        in_step: Ints = places + self.trace.col.step[self._nodes]
        return in_step


def _part(coverage: Coverage, start: Ints, end: Ints) -> Floats:
    """How much of each stretch is covered. One of no length is its last nanosecond."""
    start = np.minimum(start, end - 1)
    part: Floats = coverage.during(start, end) / (end - start)
    return part
