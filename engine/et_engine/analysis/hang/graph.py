"""Who waits for whom. Ranks in one call share one set, so a large group costs its size only."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

WaitSets = Mapping[int, list[frozenset[int]]]


class WaitGraph:
    def __init__(self, waits: WaitSets) -> None:
        self._waits = waits
        self._waiters: dict[frozenset[int], list[int]] = defaultdict(list)
        self._sets_with: dict[int, list[frozenset[int]]] = defaultdict(list)
        for rank, sets in waits.items():
            for each in sets:
                self._waiters[each].append(rank)
        for each in self._waiters:
            for rank in each:
                self._sets_with[rank].append(each)

    def held_up_by(self, roots: Iterable[int]) -> set[int]:
        """`roots`, and all who wait for them, directly or not."""
        return _closure(roots, self._sets_with, self._waiters)

    def has_cycle(self) -> bool:
        """Whether any rank is left when each that waits for nobody goes on, in turn."""
        members = {each: len(each) for each in self._waiters}
        sets = {rank: len(each) for rank, each in self._waits.items()}
        free = [rank for rank in self._sets_with if rank not in self._waits]
        for rank in free:
            for each in self._sets_with.get(rank, ()):
                members[each] -= 1
                for waiter in () if members[each] else self._waiters[each]:
                    sets[waiter] -= 1
                    if not sets[waiter]:
                        free.append(waiter)
        return any(sets.values())

    def cycles(self, among: set[int]) -> list[set[int]]:
        """The sets of ranks that wait for each other and for nobody else."""
        itself = {each: each for each in self._waiters}
        found, left = [], set(among)
        while left:
            rank = min(left)
            while True:
                ahead, behind = _closure([rank], self._waits, itself), self.held_up_by([rank])
                if ahead <= behind:
                    break
                rank = min(ahead - behind)
            if len(ahead) > 1 and ahead <= among:
                found.append(ahead)
            left -= behind
        return found


def _closure(
    start: Iterable[int], sets: WaitSets, ranks: Mapping[frozenset[int], Iterable[int]]
) -> set[int]:
    reached = set(start)
    todo, seen = list(reached), set()
    for rank in todo:
        for each in sets.get(rank, ()):
            if each not in seen:
                seen.add(each)
                todo += (new := set(ranks[each]) - reached)
                reached |= new
    return reached
