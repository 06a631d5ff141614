"""Gather the host events of a file's first step as they are read, for a preview."""

import numpy as np

from et_engine.arrays.types import Ints
from et_engine.base.problems import Problems
from et_engine.base.reading_options import AS_RECORDED
from et_engine.build import by_time
from et_engine.build.events import Events, Label
from et_engine.build.layout import lay_out
from et_engine.build.tree import Put
from et_engine.formats.kineto import clock
from et_engine.formats.kineto.kinds import classify_label
from et_engine.formats.kineto.tracks import ChromeNaming
from et_engine.model.categories import STEP_NAME
from et_engine.model.preview import Preview, Previewer
from et_engine.model.schema import HOST, Kind

MOST_EVENTS = 200_000
_SHOWN = HOST - {Kind.OTHER}  # What is of no known category may turn out to be a device's.


class FirstStep:
    """Kineto writes one thread after another, so the step's own mark can follow much of its work.

    Until one is read, the file's first events are kept.
    """

    def __init__(self, previewer: Previewer) -> None:
        self._previewer = previewer
        self._is_shown = self._is_step = np.zeros(0, np.bool_)
        """For each label."""
        self._kept: Events | None = None
        self._step: Events | None = None
        self._has_news = False

    def add(self, batch: Events) -> None:
        """Take in the next events. Their labels are all those of the file so far."""
        self._classify(batch.labels[len(self._is_shown) :])
        self._look_for_step(batch)
        room = MOST_EVENTS - (len(self._kept.label) if self._kept else 0)
        if room > 0 and len(rows := self._wanted(batch)[:room]):
            self._keep(batch.take(rows))
        if self._has_news and self._previewer.wants_preview():
            self._has_news = False
            if preview := self._preview():
                self._previewer.show(preview)

    def _classify(self, labels: list[Label]) -> None:
        kinds = [classify_label(label)[1] if label.phase == "X" else None for label in labels]
        is_step = [
            kind is Kind.ANNOTATION and STEP_NAME.fullmatch(label.name) is not None
            for label, kind in zip(labels, kinds, strict=True)
        ]
        is_shown = [kind in _SHOWN for kind in kinds]
        self._is_shown = np.append(self._is_shown, np.array(is_shown, np.bool_))
        self._is_step = np.append(self._is_step, np.array(is_step, np.bool_))

    def _look_for_step(self, batch: Events) -> None:
        marks = batch.labelled(self._is_step)
        marks = marks[(batch.start[marks] > clock.NO_TIME) & (batch.dur[marks] > 0)]
        if self._step:
            marks = marks[batch.start[marks] < self._step.start[0]]
        if len(marks):
            self._step = batch.take(marks[[batch.start[marks].argmin()]])
            earlier, self._kept = self._kept, self._step.take(np.arange(1))
            self._has_news = True
            if earlier:
                self._keep(earlier.take(self._wanted(earlier)))

    def _wanted(self, events: Events) -> Ints:
        """The rows of the host events within the step, other than the step itself."""
        wanted = self._is_shown.take(events.label) & (events.dur >= 0)
        if step := self._step:
            wanted &= (events.start >= step.start) & (events.start < step.start + step.dur)
            wanted &= events.position != step.position
        return np.flatnonzero(wanted)

    def _keep(self, events: Events) -> None:
        if self._kept:
            events.labels = []  # It shares them with those that are kept.
            self._kept.extend(events)
        else:
            self._kept = events
        self._has_news = True

    def _preview(self) -> Preview | None:
        assert self._kept
        events = self._kept.take(np.flatnonzero(clock.believable_starts(self._kept.start)))
        if not len(events.label):
            return None
        used = np.flatnonzero(np.bincount(events.label)).tolist()
        layout = lay_out(events.labels, used, classify_label, ChromeNaming({}))
        stored: dict[str, Ints] = {}
        tree = by_time.arrange(events, layout, Problems(), Put(stored.__setitem__, AS_RECORDED))
        assert tree.times
        step = self._step
        steps: list[int] = np.flatnonzero(stored["event"] == step.position).tolist() if step else []
        return Preview(
            step=next(iter(steps), None),
            threads=np.flatnonzero(tree.kind == Kind.THREAD).tolist(),
            names=tree.names,
            name=tree.name,
            kind=tree.kind,
            size=tree.size,
            start=tree.times.start,
            dur=tree.times.dur,
            event=stored["event"],
        )
