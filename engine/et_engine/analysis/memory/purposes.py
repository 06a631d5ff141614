"""What memory is for, told by the phase of training in which each block is made and freed.

It works on an allocator's events by their row numbers, so it serves traces and snapshots alike.
"""

import re
from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from et_engine.arrays.types import NONE, Ints, Mask
from et_engine.arrays.vectors import add_up

BUILDS_MODEL = re.compile(
    r"torch/nn/modules/.*: (?:__init__|_apply|load_state_dict)$|: from_pretrained$"
)
"""The frames in which parameters are made."""

_ADAM = re.compile(r"Optimizer\.step#(?:Fused)?AdamW?\.step")


class TrainingPhase(IntEnum):
    UNSEEN = 0
    """The event tells nothing."""
    OTHER = 1
    BUILDING = 2
    """Making, moving or loading a model."""
    FORWARD = 3
    BACKWARD = 4
    OPTIMIZER = 5
    NEW_STATE = 6
    """The part of an optimizer's step that makes its state."""
    LIBRARY = 7
    """A workspace, which belongs to no phase."""


class Purpose(IntEnum):
    PARAMETERS = 0
    GRADIENTS = 1
    OPTIMIZER_STATE = 2
    ACTIVATIONS = 3
    TEMPORARIES = 4
    UNKNOWN = 5


PURPOSES = [purpose.name.lower() for purpose in Purpose]


class Lifetimes(NamedTuple):
    """Parallel columns, one row for each block."""

    nbytes: Ints
    phase: Ints
    """In which it was made."""
    born: Ints
    """The row that allocates it; NONE if that came before the first."""
    freed: Ints
    """The row that frees it, or one past the last."""

    def live_after(self, rows: int) -> Mask:
        return (self.born < rows) & (self.freed >= rows)


class PurposeSplit(NamedTuple):
    """Bytes by purpose."""

    sizes: dict[str, int]
    """These add up to the total."""
    inferred: dict[str, int]
    """The part of `sizes` that is older than the record, and is judged by the gradients' size."""
    uncounted: dict[str, int]
    """What is judged so too, but lies outside the total: a CPU's count starts with the trace."""


class Purposes:
    """The purpose of each block."""

    def __init__(
        self, blocks: Lifetimes, phases: Ints, failures: Ints, optimizers: Iterable[str]
    ) -> None:
        """`phases` has one for each row, and `failures` are the rows that ran out of memory."""
        self._blocks, self._rows = blocks, len(phases)
        self._moments = 2 if (names := list(optimizers)) and all(map(_ADAM.fullmatch, names)) else 0
        self.of_block = np.full(len(blocks.born), Purpose.UNKNOWN, np.int8)
        self._gradient_bytes = 0
        # A failure ends its pass, and what the exception then frees was still needed.
        self._stops = np.append(failures, self._rows)
        backward = self._passes(phases, TrainingPhase.BACKWARD)
        self._label_forward(backward)
        self._label_backward(backward)
        self._label_optimizer(self._passes(phases, TrainingPhase.OPTIMIZER), phases)
        self.of_block[blocks.phase == TrainingPhase.BUILDING] = Purpose.PARAMETERS

    def split(self, rows: int, total: int, counts_earlier: bool = True) -> PurposeSplit:
        """Of the `total` bytes that are allocated once so many rows have happened."""
        blocks, live = self._blocks, self._blocks.live_after(rows)
        sizes = add_up(self.of_block[live], blocks.nbytes[live], len(Purpose)).tolist()
        traced = live & ((blocks.born != NONE) | (self.of_block != Purpose.UNKNOWN))
        spare = total - int(blocks.nbytes[traced].sum())
        missing = {purpose: nbytes for purpose, nbytes in self._not_seen().items() if nbytes}
        within = _within(missing, spare, counts_earlier)
        for purpose in within:
            sizes[purpose] += missing[purpose]
        inferred = {PURPOSES[purpose]: missing[purpose] for purpose in within}
        left = spare - sum(inferred.values())
        uncounted = {
            PURPOSES[purpose]: nbytes
            for purpose, nbytes in missing.items()
            if purpose not in within and nbytes > left and not counts_earlier
        }
        sizes[Purpose.UNKNOWN] = max(0, total - sum(sizes[: Purpose.UNKNOWN]))
        return PurposeSplit(dict(zip(PURPOSES, sizes, strict=True)), inferred, uncounted)

    def _not_seen(self) -> dict[Purpose, int]:
        """A trained parameter is as large as its gradient, and Adam keeps two more like it."""
        blocks = self._blocks
        kept = blocks.freed >= self._rows
        seen = add_up(self.of_block[kept], blocks.nbytes[kept], len(Purpose)).tolist()
        wanted = {Purpose.PARAMETERS: 1, Purpose.OPTIMIZER_STATE: self._moments}
        return {p: copies * self._gradient_bytes for p, copies in wanted.items() if not seen[p]}

    def _passes(self, phases: Ints, phase: TrainingPhase) -> tuple[Ints, Ints, Ints]:
        """Each run of a phase: its first row, its last, and the next row in any other known phase.

        That is NONE for a run that a failure or the end of the record may have cut short.
        """
        plain = np.where(phases == TrainingPhase.NEW_STATE, TrainingPhase.OPTIMIZER, phases)
        rows = np.flatnonzero((plain >= TrainingPhase.FORWARD) & (plain <= TrainingPhase.OPTIMIZER))
        edges = np.diff((plain[rows] == phase).astype(np.int8), prepend=0, append=0)
        first, last = rows[np.flatnonzero(edges > 0)], rows[np.flatnonzero(edges < 0) - 1]
        others = np.flatnonzero((plain != phase) & (plain != TrainingPhase.UNSEEN))
        after = np.append(others, self._rows)[np.searchsorted(others, last)]
        stop = self._stops[np.searchsorted(self._stops, first)]
        has_failed = stop < np.minimum(after, self._rows)
        return (
            first,
            np.where(has_failed, np.minimum(stop, last), last),
            np.where(has_failed, NONE, after),
        )

    def _made_in(self, *phases: TrainingPhase) -> Ints:
        return np.flatnonzero(np.isin(self._blocks.phase, phases) & (self._blocks.born != NONE))

    def _label_forward(self, backward: tuple[Ints, Ints, Ints]) -> None:
        """An activation lasts into the next backward pass, but not through the one after."""
        ids = self._made_in(TrainingPhase.FORWARD, TrainingPhase.OTHER)
        born, freed = self._blocks.born[ids], self._blocks.freed[ids]
        is_forward = self._blocks.phase[ids] == TrainingPhase.FORWARD
        first, last = (np.append(each, [self._rows] * 2) for each in backward[:2])
        following = np.searchsorted(first, born)
        stop = self._stops[np.searchsorted(self._stops, born)]
        has_backward = first[following] < stop
        is_known = has_backward | is_forward
        lasts = freed >= np.minimum(first[following], stop)
        limit = np.where(is_forward, last[following + 1] - 1, last[following])
        is_released = (freed <= limit) & (freed < self._rows)
        is_saved = np.where(has_backward, is_released, is_forward)
        self.of_block[ids[is_known & ~lasts]] = Purpose.TEMPORARIES
        self.of_block[ids[lasts & is_saved]] = Purpose.ACTIVATIONS

    def _label_backward(self, backward: tuple[Ints, Ints, Ints]) -> None:
        """A gradient outlasts its pass."""
        ids = self._made_in(TrainingPhase.BACKWARD)
        which, outlasts = self._label_temporaries(ids, backward)
        self.of_block[ids[outlasts]] = Purpose.GRADIENTS
        if outlasts.any():
            sizes = add_up(which[outlasts], self._blocks.nbytes[ids[outlasts]], len(backward[0]))
            self._gradient_bytes = int(sizes.max())

    def _label_optimizer(self, steps: tuple[Ints, Ints, Ints], phases: Ints) -> None:
        """An optimizer's state outlasts its step. So does an older block that a step replaces."""
        ids = self._made_in(TrainingPhase.OPTIMIZER)
        _, outlasts = self._label_temporaries(ids, steps)
        blocks = self._blocks
        self.of_block[ids[outlasts]] = Purpose.OPTIMIZER_STATE
        self.of_block[blocks.phase == TrainingPhase.NEW_STATE] = Purpose.OPTIMIZER_STATE
        freed_in = np.append(phases, TrainingPhase.UNSEEN)[blocks.freed]
        by_optimizer = (blocks.phase == TrainingPhase.OPTIMIZER) | (
            freed_in == TrainingPhase.OPTIMIZER
        )
        self.of_block[(blocks.born == NONE) & by_optimizer] = Purpose.OPTIMIZER_STATE

    def _label_temporaries(self, ids: Ints, passes: tuple[Ints, Ints, Ints]) -> tuple[Ints, Mask]:
        """Label those that end in their pass. Gives each one's pass, and if it outlasts that."""
        first, last, after = passes
        freed = self._blocks.freed[ids]
        which = np.searchsorted(first, self._blocks.born[ids], "right") - 1
        self.of_block[ids[freed <= last[which]]] = Purpose.TEMPORARIES
        return which, (after[which] != NONE) & (freed >= after[which])


def _within(missing: dict[Purpose, int], spare: int, counts_earlier: bool) -> list[Purpose]:
    """Which of these are among the `spare` bytes that are older than the record.

    A CPU counts only what some profiler saw, so there the sizes must agree.
    """
    for chosen in (list(missing), *([purpose] for purpose in missing)):
        needed = sum(missing[purpose] for purpose in chosen)
        if needed <= spare and (counts_earlier or needed >= 0.98 * spare):
            return chosen
    return []
