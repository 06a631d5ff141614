"""What a graph says of changes: how long the window would be, and how much room each event has."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import polars as pl
from numpy.typing import NDArray

from et_engine.analysis.critical_path.graph import Edge, Graph
from et_engine.arrays.forest import nearest
from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.base.errors import TraceError
from et_engine.browse.search import names_matching
from et_engine.model.keys import StoredFile

LARGEST_FACTOR = 1000
_NEVER = 2**62
_BATCH = 1 << 16

Target = str | tuple[str, int] | int | Sequence[int]
"""A glob over names, a glob and the rank that it is for, a node's id, or a tuple of ids."""


@dataclass(frozen=True)
class Prediction:
    """An estimate: stream order is held fixed, and contention is ignored."""

    recorded_ns: int
    predicted_ns: int
    matches: dict[Target, int]
    """How many of the window's events each target named."""
    if_waits_ns: int | None = None
    """The prediction if some stretches with no event are waits, where that gives another."""
    doubt: str | None = None
    """Which stretches those are. `predicted_ns` takes them for work."""


def parse_factor(text: str) -> float:
    """A factor as a user types it."""
    try:
        return checked(float(text))
    except ValueError:
        raise _bad_factor(text) from None


def parse_change(text: str) -> tuple[str | tuple[str, int], float]:
    """Split `GLOB=FACTOR` or `GLOB=FACTOR@RANK`."""
    glob, _, factor = text.rpartition("=")
    factor, has_rank, rank = factor.partition("@")
    if not glob or (has_rank and not (rank.isdecimal() and len(rank) < 19)):
        raise TraceError(
            f"{text!r} is not GLOB=FACTOR or GLOB=FACTOR@RANK.",
            "For example: 'nccl*=0.5' or 'aten::mm=0.5@3'.",
        )
    return (glob, int(rank)) if has_rank else glob, parse_factor(factor)


def on_rank(target: Target) -> tuple[str, int] | None:
    """The glob and the rank, if that is what the target is."""
    is_so = isinstance(target, tuple) and len(target) == 2 and isinstance(target[0], str)
    return cast("tuple[str, int]", target) if is_so else None


def scales(
    graph: Graph, factors: Mapping[Target, float], launched: bool, files: Sequence[StoredFile]
) -> tuple[NDArray[np.float64], dict[Target, int]]:
    """The factor of each event, and `Prediction.matches`. `files` tell each event's rank."""
    parent, on_device = (graph.events[key].to_numpy() for key in ("parent", "on_device"))
    scale, matches = np.ones(len(parent)), {}
    for target, factor in factors.items():
        named = _named(graph.events, target, files)
        within = nearest(parent, named, np.arange(len(parent))) != NONE
        scale[within if launched else named | (within & ~on_device)] *= checked(factor)
        matches[target] = int(named.sum())
    return scale, matches


def weights(graph: Graph, scale: NDArray[np.float64], transfers: float = 1) -> Ints:
    """The weight of each edge, with the events' own time and the transfers scaled."""
    edge, event, share = (column.to_numpy() for column in graph.shares)
    change = np.bincount(edge, share * (scale[event] - 1), len(graph.edges)).astype(np.float64)
    weight: Ints = graph.edges["weight_ns"].to_numpy()
    is_transfer = graph.edges["kind"].to_physical().to_numpy() == Edge.TRANSFER
    change[is_transfer] += (weight + change)[is_transfer] * (checked(transfers) - 1)
    changed: Ints = weight + np.rint(change.clip(max=_NEVER)).astype(np.int64)
    return changed


def length(points: int, source: Ints, target: Ints, weight: Ints) -> int:
    """The time of the last point, if each starts as early as its edges allow."""
    return earliest([0] * points, source, target, weight)[-1]


def earliest(time: list[int], source: Ints, target: Ints, weight: Ints) -> list[int]:
    """`time`, with each point moved on in place to the first moment that its edges allow."""
    for before, after, distance in _each_edge((source, target, weight), 1):
        if (reached := time[before] + distance) > time[after]:
            time[after] = reached
    return time


def slack(graph: Graph) -> pl.DataFrame:
    """`node`, `name` and `slack_ns`: how much longer it could take before the window would grow.

    A host event has the least slack of any moment within it. It is null if the window's end does
    not depend on the event at all.
    """
    recorded = graph.points["time_ns"].to_numpy()
    weight = graph.edges["weight_ns"].to_numpy()
    latest = [*[_NEVER] * (len(recorded) - 1), int(recorded[-1])]
    sources, targets = (graph.edges[key].to_numpy() for key in ("source", "target"))
    for source, target, distance in _each_edge((sources, targets, weight), -1):
        if (needed := latest[target] - distance) < latest[source]:
            latest[source] = needed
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


def _each_edge(columns: tuple[Ints, Ints, Ints], direction: int) -> Iterator[tuple[int, int, int]]:
    for first in range(0, len(columns[0]), _BATCH):
        batch = (column[::direction][first : first + _BATCH].tolist() for column in columns)
        yield from zip(*batch, strict=True)


def _named(events: pl.DataFrame, target: Target, files: Sequence[StoredFile]) -> Mask:
    node = events["node"].to_numpy()
    if narrowed := on_rank(target):
        is_own = np.full(len(node), not files)  # Version 1 has one rank, and lists no files.
        for file in (file for file in files if file.rank == narrowed[1]):
            is_own |= (node >= file.ids.start) & (node < file.ids.stop)
        named: Mask = is_own & _named(events, narrowed[0], files)
        return named
    if not isinstance(target, str):
        return np.isin(node, np.asarray(target))
    names = events["name"].unique()
    fitting = names.filter(names_matching(names.to_list(), target))
    return events["name"].is_in(fitting.implode()).to_numpy()


def checked(factor: float) -> float:
    if not 0 <= factor <= LARGEST_FACTOR:
        raise _bad_factor(str(factor))
    return factor


def _bad_factor(text: str) -> TraceError:
    return TraceError(
        f"{text!r} is not a factor from 0 to {LARGEST_FACTOR}.",
        "0.5 halves the time, 2 doubles it and 0 removes it.",
    )
