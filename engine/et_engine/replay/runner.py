"""Run a selection in worker processes, which stay warm for the next."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from et_engine.base import units
from et_engine.base.errors import Cancelled, NotRecorded, TraceError
from et_engine.base.progress import Progress, silent
from et_engine.replay.arguments import NO_ARGUMENTS
from et_engine.replay.collectives import match_collectives
from et_engine.replay.outputs import paths_by_rank
from et_engine.replay.plan import Draft, draft, parts, plan
from et_engine.replay.processes import WorkerLost, Workers
from et_engine.replay.protocol import (
    CASTABLE,
    MODES,
    Call,
    Environment,
    Plan,
    Probe,
    Recorded,
    Result,
    RunRequest,
    Settings,
    WorkerProgress,
    tensors_in,
)
from et_engine.replay.recorded import how_recorded
from et_engine.replay.report import assemble
from et_engine.replay.run import Run
from et_engine.replay.selection import ReplaySelection
from et_engine.replay.tracing import TRACED
from et_engine.writers.files import writing

_START_SECONDS = 300  # Importing torch from a cold network drive takes minutes.
_MOST_RESTARTS = 3
_SHARE_OF_FREE_MEMORY = 0.9


class Replayer:
    """Holds the workers. Use it from one thread at a time; `close` may come from any."""

    def __init__(self) -> None:
        self._workers: Workers | None = None
        self._started_with: tuple[Any, ...] = ()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed = True
        self._stop()

    def warm_up(self, settings: Settings, count: int = 1) -> Workers:
        """Have `count` workers running, or at least importing torch."""
        if self._closed:
            raise Cancelled
        check(settings)
        wanted = (settings.python, tuple(settings.imports))
        if self._workers is not None and (wanted != self._started_with or not self._workers.alive):
            self._stop()
        workers = self._workers = self._workers or Workers(settings.python, count)
        self._started_with = wanted
        workers.grow(count)
        return workers

    def replay(
        self,
        selection: ReplaySelection,
        settings: Settings,
        *,
        export: Path | None = None,
        profile: Path | None = None,
        progress: Progress = silent,
    ) -> Run:
        """Replay with one worker a rank. `export` and `profile` are files to write."""
        self.warm_up(settings, max(len(selection.shares), 1))  # They start while we plan.
        custom_ops = []
        if settings.imports:
            custom_ops = self._probe(settings, 1, Recorded(), progress)[0].custom_ops
        progress("Planning", 0, 0)
        drafts = drafts_of(selection, settings, custom_ops)
        recorded = how_recorded(drafts)
        environments = self._probe(settings, len(drafts), recorded, progress)
        free = int(min(each.free_bytes for each in environments) * _SHARE_OF_FREE_MEMORY)
        limit = settings.memory_limit or free
        plans = _plans(drafts, settings, limit, environments[0], bool(export or profile))
        with tempfile.TemporaryDirectory(prefix="et-tui-") as scratch:
            job = _ReplayRequest(settings, recorded, limit, Path(scratch), progress)
            job.script, job.profile = export is not None, profile is not None
            results = [self._run(job, ranks) for ranks in zip(*plans, strict=True)]
            for worker, each in enumerate(drafts):
                if export is not None:
                    with writing(paths_by_rank(export, selection)[each.share.rank]) as file:
                        file.write((results[0][worker].script or "").encode())
                if profile is not None:
                    with writing(paths_by_rank(profile, selection)[each.share.rank]) as file:
                        file.write(job.profile_of(worker).read_bytes())
        run = assemble(
            selection,
            drafts,
            [_joined(pieces) for pieces in zip(*results, strict=True)],
            settings,
            recorded,
            environments[0],
            max(part.peak_bytes for rank in plans for part in rank),
        )
        if len(results) > 1:
            run.notes.append(
                f"Ran in {len(results)} parts to fit in memory; the time is their sum."
            )
        return run

    def _probe(
        self, settings: Settings, count: int, recorded: Recorded, progress: Progress
    ) -> list[Environment]:
        probes = [Probe(settings, recorded, index, count) for index in range(count)]
        try:
            return self._ask(probes, settings, _START_SECONDS, progress)
        except WorkerLost as lost:
            fix = "Check that its interpreter is Python 3.10 or later, and can import torch."
            raise TraceError(f"The replay worker {lost.what} as it started.", fix) from None

    def _run(self, job: "_ReplayRequest", plans: Sequence[Plan]) -> list[Result]:
        """Run one plan on each worker. An op that takes its worker down is failed and left out."""
        for restarts in range(_MOST_RESTARTS + 1):
            requests = job.requests(plans)
            try:
                return self._ask(requests, job.settings, job.settings.timeout, job.progress)
            except WorkerLost as lost:
                at = lost.report.call if lost.report else None
                call = None if at is None else plans[lost.worker].calls[at]
                if call is None or call.collective is not None or restarts == _MOST_RESTARTS:
                    where = f" in {call.name}" if call else ""
                    fix = "Select fewer ops, or raise --timeout or --memory-limit."
                    raise TraceError(f"The replay worker {lost.what}{where}.", fix) from None
                _fail_with_its_like(call, plans, f"the worker {lost.what}")
            self._probe(job.settings, len(plans), job.recorded, job.progress)
        raise AssertionError("The last try returns or raises.")

    def _ask(
        self, messages: Sequence[object], settings: Settings, timeout: float, progress: Progress
    ) -> list[Any]:
        def tell(report: WorkerProgress | None) -> None:
            if report is not None:
                progress(report.stage, report.done, report.total)
            else:
                progress("Starting torch" if isinstance(messages[0], Probe) else "Preparing", 0, 0)

        try:
            return self.warm_up(settings, len(messages)).ask(messages, timeout, tell)
        except BaseException:
            self._stop()  # They may be in the middle of anything.
            if self._closed:
                raise Cancelled from None
            raise

    def _stop(self) -> None:
        workers, self._workers = self._workers, None
        if workers is not None:
            workers.close()


class _ReplayRequest:
    """What the requests of one replay have in common."""

    def __init__(
        self, settings: Settings, recorded: Recorded, limit: int, scratch: Path, progress: Progress
    ) -> None:
        self.settings, self.recorded, self.limit = settings, recorded, limit
        self.scratch, self.progress = scratch, progress
        self.script = self.profile = False
        self._meetings = 0

    def profile_of(self, worker: int) -> Path:
        return self.scratch / f"profile-{worker}.json"

    def requests(self, plans: Sequence[Plan]) -> list[RunRequest]:
        calls = (call for each in plans for call in each.calls)
        groups = sorted({tuple(call.collective.members) for call in calls if call.collective})
        self._meetings += 1
        meeting = self.scratch / f"meeting-{self._meetings}"
        return [
            RunRequest(
                each,
                self.limit,
                rendezvous=str(meeting) if groups else None,
                groups=[list(members) for members in groups],
                script=self.script,
                profile=str(self.profile_of(worker)) if self.profile else None,
            )
            for worker, each in enumerate(plans)
        ]


def check(settings: Settings) -> None:
    """Refuse settings that no worker could use."""
    names = all(re.fullmatch(r"\w+(\.\w+)*", module) for module in settings.imports)
    rules = {
        "device is cpu, cuda or cuda:N": re.fullmatch(
            r"cpu|cuda(:\d{1,2})?", settings.device or "cpu"
        ),
        f"dtype is one of {', '.join(CASTABLE)}": settings.dtype in (None, *CASTABLE),
        "mode is both, compute or comm": settings.mode in MODES,
        "threads is from 1 to 1024": settings.threads is None or 0 < settings.threads <= 1024,
        "iterations is at least 1": settings.iterations > 0,
        "warmup is at least 0": settings.warmup >= 0,
        "seed is from 0 to 2^63": 0 <= settings.seed <= 2**63,
        "timeout is above 0": settings.timeout > 0,
        "memory limit is above 0": settings.memory_limit is None or settings.memory_limit > 0,
        "import is the name of a module, such as my_project.ops": names,
    }
    for rule, holds in rules.items():
        if not holds:
            raise TraceError(f"The value of {rule}.")


def drafts_of(selection: ReplaySelection, settings: Settings, custom_ops: list[str]) -> list[Draft]:
    drafts = [
        draft(share, settings, custom_ops, selection.files.get(share.rank, []))
        for share in selection.shares
    ]
    drafts = [each for each in drafts if each.calls]
    if not drafts:
        what = "collectives" if settings.mode == "comm" else "ops"
        raise TraceError(f"There are no {what} to replay in {selection.label}.")
    calls = [call for each in drafts for call in each.calls]
    computing = [c for c in calls if not c.name.startswith("c10d::") and c.reason != TRACED]
    if all(call.reason == NO_ARGUMENTS for call in computing or calls):
        fix = "Record with record_shapes=True, or open an Execution Trace of the same run."
        if any(call.will_run for call in calls):
            fix += " Its collectives can be replayed with --mode comm."
        raise NotRecorded("This trace does not hold the arguments of its ops.", fix)
    match_collectives(drafts)
    return drafts


def _plans(
    drafts: list[Draft], settings: Settings, limit: int, environment: Environment, whole: bool
) -> list[list[Plan]]:
    """Each rank's plan, in as many parts as it takes to fit, if parts are allowed."""
    may_split = len(drafts) == 1 and not whole
    if settings.split and may_split:
        return [parts(drafts[0], limit)]
    plans = [plan(each) for each in drafts]
    needed = max(each.peak_bytes for each in plans)
    if needed > limit:
        each = " for each rank" if len(drafts) > 1 else ""
        room = "the limit is" if settings.memory_limit else f"{environment.device} has room for"
        cause = f"This replay needs about {units.size(needed)}{each}"
        fix = ", or pass --split to replay it in parts." if may_split else "."
        raise TraceError(f"{cause}, and {room} {units.size(limit)}.", f"Select fewer ops{fix}")
    return [[each] for each in plans]


def _fail_with_its_like(culprit: Call, plans: Sequence[Plan], reason: str) -> None:
    """The same op on the same shapes would take the next worker down too."""

    def form(call: Call) -> tuple[object, ...]:
        return call.name, call.overload, [(t.dtype, t.shape) for t in tensors_in(call.args)]

    for call in (call for each in plans for call in each.calls if call.name == culprit.name):
        if call.status == "ran" and form(call) == form(culprit):
            call.status = "failed"
            call.reason = reason if call is culprit else f"on a call just like it, {reason}"


def _joined(pieces: Sequence[Result]) -> Result:
    outcomes = [outcome for piece in pieces for outcome in piece.outcomes]
    passes = zip(*(piece.samples_ns for piece in pieces), strict=True)
    starved = max(piece.starved for piece in pieces)
    joined = Result(outcomes, [sum(each) for each in passes], starved)
    joined.faulting_ns = sum(piece.faulting_ns for piece in pieces)
    joined.faults = sum(piece.faults for piece in pieces)
    return joined
