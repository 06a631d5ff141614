"""Wait inside a program for `et-tui attach`, and record the steps that it asks for."""

from __future__ import annotations

import os
import select
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch.distributed as dist
from torch._compile import _disable_dynamo
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.optim.optimizer import Optimizer

from . import sockets
from .endings import cause_of, say
from .hooked import HookedRecorder
from .passes import Passes
from .patches import wrap
from .progress import StepCounter
from .serving import LoopRecorder
from .signals import Termination
from .training import TrainingRecorder

_LEAD_STEPS = 2
"""In one the hooks learn which annotations are open, and in the next Kineto warms up."""
_SECONDS_TO_ASK = 600


class OnDemand:
    """Only a process that has made a parameter or an optimizer listens, so no launcher does."""

    def __init__(self, scratch: Path, termination: Termination, step_on: str) -> None:
        self._scratch, self._termination, self._step_on = scratch, termination, step_on
        self._steps = StepCounter()
        self._has_optimizer = False
        self._listener: socket.socket | None = None
        self._request: _Request | None = None
        self._forked()
        os.register_at_fork(after_in_child=self._forked)
        register_module_parameter_registration_hook(self._listen)
        wrap(ExitStack(), Optimizer, "__init__", self._making_optimizer)

    def _forked(self) -> None:
        for each in (self._listener, self._request and self._request.connection):
            if each:
                each.close()
        self._listener = self._request = None
        self._has_tried, self._lock = False, threading.Lock()
        self._steps.on_step = self._stepped

    def _making_optimizer(self, make: Callable[..., None], *args: Any, **keywords: Any) -> None:
        make(*args, **keywords)
        self._has_optimizer = True
        if self._request and self._trains:
            self._request.leave_passes()
        self._listen()

    @property
    def _trains(self) -> bool:
        return self._step_on == "optimizer" or (self._step_on == "auto" and self._has_optimizer)

    def _stepped(self) -> None:
        self._has_optimizer = True
        self._listen()
        if (request := self._request) and self._trains:
            request.stepped(self._steps.count)

    def _listen(self, *_: object) -> None:
        if self._has_tried:
            return
        self._has_tried = True
        try:
            listener = self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            listener.settimeout(None)
            with sockets.address_of(sockets.request_socket(self._scratch, os.getpid())) as address:
                listener.bind(address)
            listener.listen()
            threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        except Exception as error:
            say(f"This process cannot be attached to, and runs on ({cause_of(error)}).")

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError, RuntimeError):
            while True:
                connection, _ = listener.accept()
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with ExitStack() as unless_asked, suppress(Exception):
            unless_asked.enter_context(connection)
            connection.settimeout(_SECONDS_TO_ASK)
            if sockets.peer_of(connection).uid != os.geteuid():
                return
            sockets.send(connection, **self._status())
            if not (asked := sockets.receive(connection)):
                return
            with self._lock:
                if self._request and not self._request.give_up_if_abandoned():
                    sockets.send(connection, line="It is being recorded already.", paths=[])
                    return
                request = _Request(connection, self._termination, asked["start"], asked["options"])
                if not self._trains:
                    request.follow_passes()
                self._request = request
                unless_asked.pop_all()

    def _status(self) -> dict[str, object]:
        is_rank = dist.is_available() and dist.is_initialized()
        rank, ranks_here = (os.environ.get(name, "") for name in ("RANK", "LOCAL_WORLD_SIZE"))
        return {
            "rank": dist.get_rank() if is_rank else int(rank) if rank.isdecimal() else 0,
            "ranks_here": int(ranks_here) if ranks_here.isdecimal() else 1,
            "is_at_work": is_rank or self._steps.count > 0,
            "step": self._steps.count,
            "step_seconds": self._steps.seconds,
        }


class _Host(HookedRecorder):
    """Has the hooks that a recorder of inference borrows, and records nothing itself."""

    guest: LoopRecorder | None = None

    def _give_way(self) -> None:
        if self.guest:
            self.guest._give_way()

    def _terminated(self, is_fatal: bool) -> None:
        if self.guest:
            self.guest._terminated(is_fatal)

    def _annotated(self) -> None:
        if self.guest:
            self.guest._annotated()


class _Request:
    """One recording. `start` is the step at which all ranks begin, and `options` a recorder's."""

    def __init__(
        self,
        connection: socket.socket,
        termination: Termination,
        start: int,
        options: dict[str, Any],
    ) -> None:
        self.connection, self._termination = connection, termination
        self._start, self._options = start, options
        self._recorder: HookedRecorder | None = None
        self._pass_hooks = ExitStack()
        self._is_over = self._has_passed = False
        self._lock = threading.RLock()

    def give_up_if_abandoned(self) -> bool:
        """Whether it is over. A recorder that has begun can only be stopped in its own thread."""
        with self._lock:
            has_begun = self._has_passed or isinstance(self._recorder, TrainingRecorder)
            if not self._is_over and not has_begun and self._is_abandoned():
                self._end()
            return self._is_over

    def _is_abandoned(self) -> bool:
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        return bool(poll.poll(0))

    def stepped(self, count: int) -> None:
        if not self._is_over:
            self._step_or_fail(count)

    @_disable_dynamo
    def _step_or_fail(self, count: int) -> None:
        with self._lock:
            try:
                self._step(count)
            except Exception as error:
                self._answer(f"Recording failed, and the program runs on ({cause_of(error)}).", [])

    def _step(self, count: int) -> None:
        if self._is_abandoned():
            self._end()
        elif isinstance(self._recorder, TrainingRecorder):
            self._recorder.pace_stepped()
        elif count >= self._start - _LEAD_STEPS:
            self.leave_passes()
            recorder = TrainingRecorder(False, None, skip=count + _LEAD_STEPS, **self._options)
            self._recorder, recorder._on_report = recorder, self._answer
            recorder.join_at(count, self._termination)

    def follow_passes(self) -> None:
        host = _Host(False, None, memory=self._options["memory"])
        host._install(self._termination)
        recorder = LoopRecorder(host, **self._options)
        host.guest = recorder
        host._keep_history()
        host._others.find_running()
        self._recorder, recorder._on_report = recorder, self._answer
        self._pass_hooks.push(host._hooks)

        def began(callee: object) -> None:
            with self._lock:
                self._has_passed = True
                if not self._is_over and self._is_abandoned():
                    self._end()
            recorder.pass_began(callee)

        Passes(self._pass_hooks, began, recorder.pass_ended).watch()

    def leave_passes(self) -> None:
        if isinstance(self._recorder, LoopRecorder):
            recorder, self._recorder = self._recorder, None
            recorder.withdraw()
            self._pass_hooks.close()
            self._options["replace"] |= bool(recorder.paths)

    def _answer(self, line: str, paths: list[Path]) -> None:
        self._is_over = True
        self._pass_hooks.close()
        with suppress(OSError), self.connection:
            sockets.send(self.connection, line=line, paths=list(map(str, paths)))

    def _end(self) -> None:
        self._is_over = True
        if self._recorder:
            self._recorder.withdraw()
        self._pass_hooks.close()
        self.connection.close()
