"""`--follow`: take in the files that a running job writes, and keep the user's place."""

import threading
from collections.abc import Callable, Sequence
from functools import partial

from et_engine.base.errors import Cancelled, TraceError
from et_engine.base.progress import Progress
from et_engine.base.words import counted, some
from et_engine.browse.regrown import Renumbering, news
from et_engine.job.job import Job
from et_engine.job.watching import Watcher
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_tui.explorer import opening
from et_tui.explorer.screen import Explorer
from et_tui.explorer.state import State
from et_tui.toolkit import theme
from et_tui.toolkit.shell import Shell
from et_tui.toolkit.widgets.lines import Line, paragraph
from et_tui.toolkit.widgets.view import View

SECONDS_BETWEEN_LOOKS = 1.0


class Follower(View):
    """Looks at the folder from a thread of its own. It is the screen until there is a job."""

    def __init__(self, watcher: Watcher, label: str, scope: Scope) -> None:
        self._watcher, self._label, self._scope = watcher, label, scope
        self._stopped = threading.Event()
        self._state: State | None = None
        self._job: Job | None = None
        """The newest, which the screen may not have taken yet."""
        self._refusal = ""
        self._unfinished: list[str] = []

    def load(self, progress: Progress) -> Callable[[Shell], View]:
        """The first look, off the screen's thread. The result makes the first screen."""
        build = None
        try:
            if self._watcher.look(progress) and (job := self._watcher.job()):
                self._job, build = job, opening.load(job, self._scope)
        except TraceError as error:
            self._refusal = str(error)
        self._unfinished = self._unfinished_now()
        return partial(self._start, build)

    def draw(self, width: int, height: int) -> Sequence[Line]:
        lines = [
            *paragraph(f"Waiting for traces in {self._label}", width, theme.BOLD),
            *paragraph("They open here as soon as the job has written them.", width, theme.DIM),
        ]
        if self._unfinished:
            lines += paragraph(f"Not whole yet: {some(self._unfinished)}.", width)
        lines += paragraph(self._refusal, width, theme.WARNING)
        return [[(" et-tui", theme.TITLE), "  following"], *[()] * (height // 2 - 3), *lines]

    def _start(self, build: Callable[[Shell], Explorer] | None, shell: Shell) -> View:
        self._shell = shell
        screen = self._explore(build) if build else self
        thread = threading.Thread(target=self._watch, daemon=True)
        thread.start()
        shell.at_exit.callback(thread.join, 1.0)  # Time for it to remove a half-written index.
        shell.at_exit.callback(self._stopped.set)
        return screen

    def _explore(self, build: Callable[[Shell], Explorer]) -> Explorer:
        explorer = build(self._shell)
        self._state = explorer.state
        self._note(self._unfinished)
        return explorer

    def _watch(self) -> None:
        """Nothing is posted, and so nothing drawn, while nothing changes."""
        post, said = self._shell.post, ""
        while not self._stopped.wait(SECONDS_BETWEEN_LOOKS):
            try:
                self._look()
                said = ""
            except Cancelled:
                return
            except (TraceError, OSError) as error:
                if str(error) != said:
                    post(partial(self._refuse, said := str(error)))
            except BaseException as fault:  # A panic in Polars is no `Exception`.
                self._shell.tasks.faults.append(fault)
                post(partial(self._refuse, f"A bug in et-tui has ended the following: {fault!r}."))
                return

    def _look(self) -> None:
        post, state = self._shell.post, self._state
        has_changed = self._watcher.look(self._progress)
        if (unfinished := self._unfinished_now()) != self._unfinished:
            post(partial(self._note, unfinished))
        if has_changed:
            self._job = self._watcher.job() or self._job
        if (job := self._job) is None:
            return
        if state is None:
            if has_changed:
                post(partial(self._open, opening.load(job, self._scope)))
        elif (before := state.job) is not job and (shown := state.rank) in before.files:
            rank = Renumbering(before, job).rank(shown)
            post(partial(self._take, state, job, job.trace(rank)))

    def _unfinished_now(self) -> list[str]:
        return sorted(file.name for file in self._watcher.unfinished)

    def _progress(self, stage: str, done: int, total: int) -> None:
        if self._stopped.is_set():
            raise Cancelled

    def _note(self, unfinished: list[str]) -> None:
        self._unfinished = unfinished
        if self._state:
            waiting = f", {counted(len(unfinished), 'file')} to come" if unfinished else ""
            self._state.following = f"following{waiting}"

    def _refuse(self, why: str) -> None:
        self._refusal = why
        if self._state:
            self._shell.complain(why)

    def _open(self, build: Callable[[Shell], Explorer]) -> None:
        if self._state is None:
            self._shell.screens[0] = explorer = self._explore(build)
            files = counted(len(explorer.state.job.sources), "file")
            self._shell.say(f"Arrived: {files}.", theme.GOOD)

    def _take(self, state: State, job: Job, trace: RankTrace) -> None:
        """The next look tries again if a prompt holds ids, or the user is changing rank."""
        before = state.job
        if before is job or self._shell.is_asking or state.wanted_rank != state.rank:
            return
        moved = Renumbering(before, job)
        if moved.rank(state.rank) in (trace.rank, None):
            state.take_job(job, trace, moved)
            if text := news(before, job):
                self._shell.say(text, theme.GOOD)
