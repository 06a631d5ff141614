"""The app's replays: the warm worker, the run in progress, and the runs of the open trace.

The engine's replay modules are imported on first use, to keep them out of the app's start.
"""

import threading
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from et_engine.base.errors import Cancelled, TraceError
from et_engine.browse.replayed import ReplayedTimes
from et_engine.job.job import Job
from et_engine.model.keys import RankKeys
from et_engine.model.trace import RankTrace
from et_tui.explorer.state import State
from et_tui.subjects.replay import text as replay_text

if TYPE_CHECKING:
    from et_engine.replay.protocol import Settings
    from et_engine.replay.run import Run, RunHeading
    from et_engine.replay.runner import Replayer
    from et_engine.replay.selection import ReplaySelection
    from et_engine.replay.store import RunListing
    from et_tui.subjects.replay.flags import Flags

TITLE = "Replay"
Select = Callable[[], "ReplaySelection"]
"""Works out what to replay, away from the screen's thread."""

_SECONDS_BETWEEN_FRAMES = 0.25  # Drawing more often would take CPU from the ops being timed.


class Stage(NamedTuple):
    name: str
    done: int = 0
    total: int = 0


class Shown(NamedTuple):
    """A run, with the ids of the open job and the times of the open rank."""

    run: "Run"
    calls: pl.DataFrame
    names: pl.DataFrame
    times: ReplayedTimes | None


class ReplaySession:
    def __init__(self, state: State) -> None:
        self.stage: Stage | None = None
        """How far the replay in progress is; None if there is none."""
        self.error: TraceError | None = None
        """Why the last replay gave no run."""
        self.runs: list[RunHeading] = []
        """Newest first."""
        self.shown: Shown | None = None
        self._state, self._shell = state, state.shell
        self._flags = ""
        self._cancelled = threading.Event()
        self._listed: RankTrace | None = None
        self._unsaved: dict[str, Run] = {}

    @cached_property
    def _replayer(self) -> "Replayer":
        from et_engine.replay.runner import Replayer

        return self._shell.at_exit.enter_context(Replayer())

    def start(self, select: Select, flags: str | None = None) -> None:
        """Replay in the background. Without `flags`, the settings are the last run's."""
        from et_engine.replay.protocol import Settings
        from et_tui.subjects.replay.flags import parse

        if self.stage is not None:
            raise TraceError("A replay is running.", "Press X to cancel it.")
        asked = parse(self._flags if flags is None else flags)
        settings = asked.over(Settings())
        self._replayer.warm_up(settings)
        self.stage, self.error = Stage("Planning"), None
        self._cancelled.clear()
        self._state.open_tab(TITLE)
        work = partial(self._replay, self._state.trace, select, settings, asked)
        self._shell.spawn(work).then(partial(self._finished, asked), self._failed)

    def ask_and_start(self, select: Select, flags: str | None = None) -> None:
        """As `start`, after letting the user edit the flags."""
        text = self._flags if flags is None else flags
        self._shell.ask("replay flags:", partial(self.start, select), text=f"{text} ".lstrip())

    def cancel(self) -> None:
        self._cancelled.set()

    def follow_trace(self) -> None:
        """List the job's runs and show the newest. In another rank, show the same run again."""
        listed, self._listed = self._listed, self._state.trace
        if listed is None:
            self._shell.spawn(partial(_stored, self._state.job)).then(self._list)
        elif listed is not self._listed and self.runs:
            self.show(self.shown.run if self.shown else self.runs[0])

    def show(self, heading: "RunHeading") -> None:
        trace = self._state.trace
        self._shell.spawn(lambda: _ready(self._state.job, trace, self.load(heading))).then(
            partial(self._show, trace)
        )

    def load(self, heading: "RunHeading") -> "Run":
        from et_engine.replay import store

        return self._unsaved.get(heading.id) or store.load(heading.id)

    def delete(self, heading: "RunHeading") -> None:
        from et_engine.replay import store

        if self._unsaved.pop(heading.id, None) is None:
            store.delete(heading.id)
        self.runs = [run for run in self.runs if run.id != heading.id]
        self.shown = None
        self._state.replayed_by_rank.clear()
        if self.runs:
            self.show(self.runs[0])

    def _replay(
        self, trace: RankTrace, select: Select, settings: "Settings", flags: "Flags"
    ) -> tuple[RankTrace, Shown, TraceError | None]:
        from et_engine.replay import store
        from et_tui.subjects.replay.outputs import replay_with_outputs

        drawn = 0.0

        def progress(name: str, done: int, total: int) -> None:
            nonlocal drawn
            if self._cancelled.is_set():
                raise Cancelled
            if time.monotonic() - drawn > _SECONDS_BETWEEN_FRAMES:
                drawn = time.monotonic()
                self._shell.post(partial(setattr, self, "stage", Stage(name, done, total)))

        selection = select().within(self._state.job)
        run = replay_with_outputs(self._replayer, selection, settings, flags, progress)
        try:
            store.save(run)
        except TraceError as error:
            return trace, _ready(self._state.job, trace, run), error
        return trace, _ready(self._state.job, trace, run), None

    def _finished(self, flags: "Flags", result: tuple[RankTrace, Shown, TraceError | None]) -> None:
        from et_tui.subjects.replay.flags import spelled

        trace, shown, not_saved = result
        run, self.stage = shown.run, None
        self._flags = spelled(run.settings)  # Not the files: they are written only when asked for.
        self.follow_trace()
        self.runs = [run, *(other for other in self.runs if other.id != run.id)]
        if not_saved:
            self._unsaved[run.id] = run
        self._show(trace, shown)
        if not_saved:
            self._shell.complain(f"The run was not stored. {not_saved}")
        elif written := [str(path) for path in (flags.export, flags.profile) if path]:
            self._shell.say(f"Wrote {' and '.join(written)}.")
        elif self._state.tab != TITLE:
            self._shell.say(
                f"Replayed {run.selection}: {replay_text.timing(run)}. Press R for its ops."
            )

    def _failed(self, error: TraceError) -> None:
        self.stage, self.error = None, error
        if self._state.tab != TITLE:
            self._shell.complain(error)

    def _list(self, listing: "RunListing") -> None:
        known = {run.id for run in self.runs}
        self.runs = self.runs + [run for run in listing.runs if run.id not in known]
        if listing.warnings:
            self._shell.complain(listing.warnings[0])
        if self.runs and self.shown is None and self.stage is None:
            self.show(self.runs[0])

    def _show(self, trace: RankTrace, shown: Shown) -> None:
        if trace is not self._state.trace:
            self.show(shown.run)
            return
        if self.shown is None or self.shown.run.id != shown.run.id:
            self._state.replayed_by_rank.clear()
            others = partial(_times_in_other_ranks, self._state.job, trace.rank, shown)
            self._shell.spawn(others).then(partial(self._add_times, shown.run))
        self.shown, self._state.replayed = shown, shown.times

    def _add_times(self, run: "Run", times: dict[int, ReplayedTimes | None]) -> None:
        """Each rank of the run has its column, whichever pane is open when the user gets there."""
        if self.shown and self.shown.run.id == run.id:
            self._state.replayed_by_rank.update(times)


def _times_in_other_ranks(job: Job, own: int, shown: Shown) -> dict[int, ReplayedTimes | None]:
    from et_engine.replay import locate, store

    def may_be_in_run(keys: RankKeys) -> bool:
        return bool(locate.pairs_by_key(keys, shown.run)) or locate.needs_ops(keys, shown.run)

    ranks = [rank for rank, files in job.files.items() if rank != own and may_be_in_run(files.keys)]
    return {rank: store.times_of(job.trace(rank), shown.run) for rank in ranks}


def _stored(job: Job) -> "RunListing":
    from et_engine.replay import store

    return store.stored(job)


def _ready(job: Job, trace: RankTrace, run: "Run") -> Shown:
    from et_engine.replay import locate, store

    calls = locate.rows_in_job(job, run)
    return Shown(run, calls, run.by_name(calls), store.times_of(trace, run))
