"""Write a scope as collapsed stacks, which flamegraph.pl, inferno and speedscope draw."""

from collections import Counter
from collections.abc import Iterator

from et_engine.arrays.types import NONE
from et_engine.base.text import inert
from et_engine.model.schema import DEVICE_WORK, HOST, Kind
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
    names = map(export.text, trace.names)
    titles = [inert(name).replace(";", ",").strip() or "(unnamed)" for name in names]
    codes: dict[tuple[int, str], int] = {}
    open_paths: dict[int, int] = {NONE: NONE}

    def extended(above: int, node: int) -> int:
        if col.kind[node] == Kind.PROCESS:
            title = f"rank {trace.rank}"
            return codes.setdefault((NONE, title), len(codes)) if has_rank_label else NONE
        return codes.setdefault((above, titles[col.name[node]]), len(codes))

    weights: Counter[tuple[bool, int]] = Counter()
    for node in map(int, ids):
        parent = col.parent.item(node)
        if parent not in open_paths:  # The scope begins below the root.
            for above in trace.ancestors(node):
                open_paths[above] = extended(open_paths[col.parent.item(above)], above)
        code = extended(open_paths[parent], node)
        if col.size[node] > 1:
            open_paths[node] = code
        kind = col.kind.item(node)
        if kind in HOST or kind in DEVICE_WORK:
            weights[kind in DEVICE_WORK, code] += col.self_time.item(node) if trace.has_times else 1

    steps = list(codes)
    for (on_device, code), weight in sorted((+weights).items()):
        frames = []
        while code != NONE:
            code, title = steps[code]
            frames.append(title)
        if on_device:
            frames.append("device")
        yield f"{';'.join(reversed(frames))} {weight}\n"
