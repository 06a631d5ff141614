"""Leave a rank's flight recorder dump and its stacks when its job fails or stands still."""

from __future__ import annotations

import faulthandler
import json
import os
import re
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from traceback import walk_stack, walk_tb
from typing import Any

import torch.distributed as dist
from torch.optim.optimizer import Optimizer

from . import files, rescue
from .dumps import DumpFolder, name_of_job
from .endings import at_exit, cause_of, failure, say
from .flight import NcclTimeouts, dump_flight, serve_dumps
from .patches import wrap
from .progress import StepCounter
from .signals import Termination

_TICK_SECONDS = 0.5
_LOST_PEER = re.compile(r"timed out|timeout|connection (closed|reset)", re.IGNORECASE)


class HangWatch:
    """Begins with the first process group or, given `hang_after`, the first optimizer.

    `scratch` is shared with the `Rescuer`. With `marks`, the rank is marked in the folder
    while it runs.
    """

    def __init__(
        self,
        folder: Path,
        scratch: Path | None,
        termination: Termination,
        *,
        replace: bool,
        marks: bool,
        hang_after: float | None,
    ) -> None:
        self._folder, self._scratch, self._termination = folder, scratch, termination
        self._replace, self._marks, self._hang_after = replace, marks, hang_after
        self._steps = StepCounter() if hang_after else None
        self._reset()
        os.register_at_fork(after_in_child=self._forked)
        hooks = ExitStack()
        if hang_after:
            wrap(hooks, Optimizer, "__init__", self._making_optimizer)
        if dist.is_available():
            wrap(hooks, dist.distributed_c10d, "_update_default_pg", self._setting_group)
            wrap(hooks, dist.c10d_logger, "_get_msg_dict", self._logging)

    def _reset(self) -> None:
        self._rank: int | None = None
        self._lock = threading.RLock()
        self._ended = threading.Event()
        self._dumped_at = self._failed_at = 0.0
        self._post: rescue.Post | None = None
        self._dumps = DumpFolder(self._folder, name_of_job(has_ranks=False), self._replace)

    def _forked(self) -> None:
        self._reset()
        self._termination.first = None
        self._termination.remove()

    def _making_optimizer(self, make: Callable[..., None], *args: Any, **keywords: Any) -> None:
        make(*args, **keywords)
        if self._rank is None:
            rank = os.environ.get("RANK", "")
            self._begin(int(rank) if rank.isdecimal() else 0, has_ranks=rank.isdecimal())

    def _setting_group(self, original: Callable[..., None], group: Any) -> None:
        if group is None and isinstance(error := sys.exc_info()[1], Exception):
            self._failed(error)  # It is destroyed in a `finally`, and NCCL's state with it.
        original(group)
        with suppress(AttributeError):  # It may be None, or stand for a group that we are not in.
            self._begin(group.rank(), has_ranks=True)

    def _logging(self, original: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        """Torch logs each collective that raises, which the program may go on to catch."""
        if error := _if_lost_peer(sys.exc_info()[1]):
            self._failed(error)
        return original(*args, **keywords)

    def _begin(self, rank: int, has_ranks: bool) -> None:
        """A process group that comes later may change the rank."""
        is_first, self._rank = self._rank is None, rank
        self._dumps = DumpFolder(self._folder, name_of_job(has_ranks), self._replace)
        try:
            if is_first and not self._replace and files.has_text(self._dumps.stacks_of(rank)):
                self._ended.set()  # A launcher has started the job again. The first failure stays.
            if self._ended.is_set():
                return
            if is_first:
                self._start()
        except Exception as error:
            say(f"rank {rank}: A hang will leave no dump ({cause_of(error)}).")
            return
        with suppress(OSError):  # The recorder says so, if the folder cannot be written.
            if self._marks:
                self._dumps.mark(rank)
        with suppress(Exception):  # Only a rank that holds Python's lock needs this.
            if post := self._post or self._open_post():
                pulse = [rank, self._dumps.job, os.getpid(), self._thread.native_id]
                post.pulse.write_text(json.dumps(pulse))
                self._post = post

    def _start(self) -> None:
        self._listed_ns, self._known = 0, files.stamps(self._folder, files.FLIGHT)
        at_exit(self._exiting)
        # A peer that dies of the signal first breaks off our call, before our handler can run.
        self._termination.first = lambda: self._dump("SIGTERM came.", _if_lost_peer(failure()))
        self._termination.install()
        self._thread = threading.Thread(target=self._watch, name="et-tui hangs", daemon=True)
        self._thread.start()

    def _open_post(self) -> rescue.Post | None:
        if not self._scratch or signal.getsignal(rescue.stacks_signal()) != signal.SIG_DFL:
            return None
        post = rescue.Post(self._scratch / str(os.getpid()))
        serve_dumps(post.server)
        stacks = os.open(post.stacks, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        faulthandler.register(rescue.stacks_signal(), stacks)
        return post

    def _watch(self) -> None:
        nccl, moved_at, places = NcclTimeouts(), time.monotonic(), _places()
        tick = min(_TICK_SECONDS, (self._hang_after or 60) / 10)
        while not self._ended.wait(tick):
            now = time.monotonic()
            if self._steps and self._steps.count:
                moved_at = self._steps.stepped_at
            elif self._steps and places != (places := _places()):
                moved_at = now
            with suppress(Exception):  # The next tick tries again.
                if self._post:
                    os.utime(self._post.pulse)
            with suppress(Exception):
                if self._hang_after and self._dumped_at < moved_at + self._hang_after < now:
                    self._dump(f"No step has ended for {self._hang_after:g} s.")
                if self._has_another_dumped() and self._may_follow(now):
                    self._dump("Another rank has failed or stalled.")
                if self._may_follow(now) and nccl.is_near(now):
                    self._dump("A call is about to time out.")

    def _may_follow(self, now: float) -> bool:
        return not self._dumped_at or now - self._dumped_at > rescue.SECONDS_APART

    def _has_another_dumped(self) -> bool:
        """Listing the folder may be dear, so that waits until the folder has changed."""
        changed_ns = self._folder.stat().st_mtime_ns if self._folder.exists() else 0
        if changed_ns == self._listed_ns:
            return False
        self._listed_ns = changed_ns
        known, self._known = self._known, files.stamps(self._folder, files.FLIGHT)
        fresh = {path for path, _ in self._known.items() - known.items()}
        own = files.path_of(self._folder, self._rank or 0, files.FLIGHT)
        return any(map(self._dumps.is_ours, fresh - {own}))

    def _failed(self, error: BaseException) -> None:
        is_interrupt = isinstance(error, KeyboardInterrupt)
        self._dump("Ctrl+C came." if is_interrupt else f"{type(error).__name__} was raised.", error)

    def _exiting(self, error: BaseException | None) -> None:
        if error:
            self._failed(error)
        with self._lock, suppress(OSError):
            self._ended.set()
            if self._post:
                self._post.pulse.unlink()
            if self._marks:
                self._dumps.unmark(self._rank or 0)

    def _dump(self, why: str, error: BaseException | None = None) -> None:
        """What follows a failure, such as SIGTERM, has nothing to add to it."""
        with self._termination.put_off(), self._lock:
            now = time.monotonic()
            is_aftermath = self._failed_at and now - self._failed_at < rescue.SECONDS_APART
            if self._rank is None or self._ended.is_set() or is_aftermath:
                return
            is_news, self._dumped_at = self._may_follow(now), now
            self._failed_at = now if error else 0.0
            try:
                self._dumps.write(self._rank, _stacks(error), dump_flight)
                outcome = self._dumps.advice
            except Exception as cause:
                outcome = f"Its dump could not be saved ({cause_of(cause)})."
            if is_news:
                say(f"rank {self._rank}: {why} {outcome}")


def _if_lost_peer(error: BaseException | None) -> RuntimeError | None:
    return error if isinstance(error, RuntimeError) and _LOST_PEER.search(str(error)) else None


def _places() -> dict[int, tuple[int, int]]:
    """Where each of the program's threads stands."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    return {thread: (id(frame), frame.f_lasti) for thread, frame in frames.items()}


def _stacks(error: BaseException | None) -> bytes:
    """As faulthandler writes them. The main thread comes last, as the program left it."""
    with tempfile.TemporaryFile() as file:
        faulthandler.dump_traceback(file)
        file.seek(0)
        text = file.read()
    main = threading.main_thread().ident or 0
    if error and error.__traceback__:
        frames = list(walk_tb(error.__traceback__))[::-1]
        if caller := error.__traceback__.tb_frame.f_back:
            frames += walk_stack(caller)
    elif threading.get_ident() == main:
        frames = list(walk_stack(sys._getframe()))
    else:
        frames = list(walk_stack(sys._current_frames()[main]))
    ours = Path(__file__).parent
    lines = [
        f'  File "{frame.f_code.co_filename}", line {line} in {frame.f_code.co_name}\n'
        for frame, line in frames
        if Path(frame.f_code.co_filename).parent != ours
    ]
    title = f"\nThread {main:#018x} [main, in the program] (most recent call first):\n"
    return text + "".join([title, *lines]).encode(errors="replace")
