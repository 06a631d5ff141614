"""What a graph says of changes: how long the window would be, and how much room each event has."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from et_engine.analysis.critical_path.graph import Graph
from et_engine.analysis.listing import names_matching
from et_engine.arrays.forest import nearest
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.base.errors import TraceError

LARGEST_FACTOR = 1000
_NEVER = 2**62
_BATCH = 1 << 16

Target = str | int | Sequence[int]
"""A glob over names, a node's id, or a tuple of ids."""


@dataclass(frozen=True)
class Prediction:
    """An estimate: stream order is held fixed, and contention is ignored."""

    recorded_ns: int
    predicted_ns: int
    matches: dict[Target, int]
    """How many of the window's events each target named."""


def parse_factor(text: str) -> float:
    """A factor as a user types it."""
    try:
        return _checked(float(text))
    except ValueError:
        raise _bad_factor(text) from None


def parse_change(text: str) -> tuple[str, float]:
    """Split `GLOB=FACTOR`."""
    glob, _, factor = text.rpartition("=")
    if not glob:
        raise TraceError(f"{text!r} is not GLOB=FACTOR.", "For example: 'nccl*=0.5'.")
    return glob, parse_factor(factor)


def predict(graph: Graph, factors: Mapping[Target, float], launched: bool) -> Prediction:
    """Scale the targets' time, then start each point as early as its edges allow."""
    parent, on_device = (graph.events[key].to_numpy() for key in ("parent", "on_device"))
    scale, matches = np.ones(len(parent)), {}
    for target, factor in factors.items():
        named = _named(graph.events, target)
        within = nearest(parent, named, np.arange(len(parent))) != NONE
        scale[within if launched else named | (within & ~on_device)] *= _checked(factor)
        matches[target] = int(named.sum())
    edge, event, share = (column.to_numpy() for column in graph.shares)
    change = np.bincount(edge, share * (scale[event] - 1), len(graph.edges))
    weight = graph.edges["weight_ns"].to_numpy() + np.rint(change.clip(max=_NEVER)).astype(np.int64)

    time = [0] * len(graph.points)
    for source, target, length in _each_edge(graph, weight, 1):
        if (reached := time[source] + length) > time[target]:
            time[target] = reached
    return Prediction(graph.points["time_ns"][-1], time[-1], matches)


def slack(graph: Graph) -> pl.DataFrame:
    """`node`, `name` and `slack_ns`: how much longer it could take before the window would grow.

    A host event has the least slack of any moment within it. It is null if the window's end does
    not depend on the event at all.
    """
    recorded = graph.points["time_ns"].to_numpy()
    weight = graph.edges["weight_ns"].to_numpy()
    latest = [*[_NEVER] * (len(recorded) - 1), int(recorded[-1])]
    for source, target, length in _each_edge(graph, weight, -1):
        if (needed := latest[target] - length) < latest[source]:
            latest[source] = needed
    sources, targets = (graph.edges[key].to_numpy() for key in ("source", "target"))
    spare = np.array(latest)[targets] - weight - recorded[sources]

    parent, on_device = (graph.events[key].to_numpy() for key in ("parent", "on_device"))
    least = np.full(len(parent), _NEVER)
    np.minimum.at(least, graph.shares["event"].to_numpy(), spare[graph.shares["edge"].to_numpy()])
    rising = np.flatnonzero(~on_device)
    while len(rising := rising[(parent[rising] != NONE) & (least[rising] < least[parent[rising]])]):
        np.minimum.at(least, parent[rising], least[rising])
        rising = np.unique(parent[rising])
    found = pl.Series("slack_ns", least)
    return graph.events.select("node", "name", found.set(found > _NEVER // 2, None))


def _each_edge(graph: Graph, weight: Ints, direction: int) -> Iterator[tuple[int, int, int]]:
    columns = (graph.edges["source"].to_numpy(), graph.edges["target"].to_numpy(), weight)
    for first in range(0, len(weight), _BATCH):
        batch = (column[::direction][first : first + _BATCH].tolist() for column in columns)
        yield from zip(*batch, strict=True)


def _named(events: pl.DataFrame, target: Target) -> Mask:
    if not isinstance(target, str):
        return np.isin(events["node"].to_numpy(), target)
    names = events["name"].unique()
    fitting = names.filter(names_matching(names.to_list(), target))
    return events["name"].is_in(fitting.implode()).to_numpy()


def _checked(factor: float) -> float:
    if not 0 <= factor <= LARGEST_FACTOR:
        raise _bad_factor(str(factor))
    return factor


def _bad_factor(text: str) -> TraceError:
    return TraceError(
        f"{text!r} is not a factor from 0 to {LARGEST_FACTOR}.",
        "0.5 halves the time, 2 doubles it and 0 removes it.",
    )
