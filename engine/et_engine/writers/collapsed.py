"""Write a scope as collapsed stacks, which flamegraph.pl, inferno and speedscope draw."""

from collections.abc import Iterator

import numpy as np

from et_engine.analysis.call_paths import merge
from et_engine.arrays.types import NONE, Ints
from et_engine.arrays.vectors import add_up
from et_engine.base.text import inert
from et_engine.model.schema import DEVICE_WORK, HOST, Kind, among
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_engine.writers.files import Export, writing_text
from et_engine.writers.ranks import ScopedRanks


def write_collapsed(ranks: ScopedRanks, export: Export) -> int:
    """One line for each call path, with its self time in ns, or its calls if there are no times.

    Paths begin with their thread. Device work runs beside the host's, not within it, so it has
    paths of its own, which begin with `device`. Returns how many lines were written.
    """
    count = 0
    with writing_text(export.path, export.force) as file:
        for trace, scope in ranks:
            for line in _lines(trace, scope, export, ranks.needs_rank_labels):
                file.write(line)
                count += 1
    return count


def _lines(trace: RankTrace, scope: Scope, export: Export, has_rank_label: bool) -> Iterator[str]:
    col, ids = trace.col, scope.ids(trace)
    nodes = _with_ancestors(trace, ids)
    codes = {f"rank {trace.rank}": 0}
    names = map(export.text, trace.names)
    cleaned = (inert(name).replace(";", ",").strip() or "(unnamed)" for name in names)
    of_name = np.array([codes.setdefault(title, len(codes)) for title in cleaned])
    parents = col.parent[nodes]
    paths = merge(
        np.where(parents == NONE, NONE, np.searchsorted(nodes, parents)),
        np.where(col.kind[nodes] == Kind.PROCESS, 0, of_name[col.name[nodes]]),
    )
    of_id = paths.of_node[np.searchsorted(nodes, ids)]
    in_order = np.argsort(np.unique(paths.of_node, return_index=True)[1])
    weights = col.self_time[ids] if trace.has_times else np.ones(len(ids), np.int64)
    titles, above, last = list(codes), paths.parent.tolist(), paths.code.tolist()
    for kinds, start in ((HOST, []), (DEVICE_WORK, ["device"])):
        counted = among(col.kind[ids], kinds)
        totals = add_up(of_id[counted], weights[counted], len(above))
        shown = in_order[totals[in_order] > 0]
        for path, total in zip(shown.tolist(), totals[shown].tolist(), strict=True):
            frames = []
            while path != NONE:
                frames.append(titles[last[path]])
                path = above[path]
            if not has_rank_label:
                frames.pop()  # The process.
            yield f"{';'.join(start + frames[::-1])} {total}\n"


def _with_ancestors(trace: RankTrace, ids: Ints) -> Ints:
    """Ascending, since a scope may begin below the root."""
    is_kept = np.zeros(len(trace), np.bool_)
    while len(ids):
        is_kept[ids] = True
        ids = trace.col.parent[ids]
        ids = ids[(ids != NONE) & ~is_kept[ids]]
    return np.flatnonzero(is_kept)
