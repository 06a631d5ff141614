"""Get a turn on SIGTERM, unseen by the program, which then meets the signal as it would have."""

from __future__ import annotations

import ctypes
import gc
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType
from typing import Any

from .patches import wrap

SECONDS_TO_SAVE = 25
"""Slurm and torchrun send SIGKILL after 30."""
_SECONDS_FOR_MAIN_THREAD = 0.5
_signal: Any = sys.modules["_signal"]  # However `signal.signal` was imported, it ends up here.


class Termination:
    """Calls `save` on SIGTERM, with whether the process is about to die.

    Python runs handlers in the main thread, and only between instructions. For a main thread that
    is blocked in C++, a second thread learns of the signal through the wakeup descriptor. The
    program's calls that set or get a handler or that descriptor are answered as if ours were
    not there.
    """

    def __init__(self) -> None:
        self.save: Callable[[bool], None] = lambda _: None
        self.first: Callable[[], None] | None = None
        """Called before `save`. While there is one, the handler is not removed."""
        self._hooks = ExitStack()
        self._handled = threading.Event()
        self._held: list[int] | None = None
        self._set, self._get = _signal.signal, _signal.getsignal
        self._theirs: Any = None
        self._is_installed = False

    def install(self) -> None:
        """Only the main thread may, and a handler that was set from C cannot be passed on to."""
        if self._is_installed:
            return
        self._theirs = self._get(signal.SIGTERM)
        if not _is_main_thread() or self._theirs is None:
            return
        self._is_installed = True
        read, self._write = os.pipe()
        os.set_blocking(self._write, False)
        self._their_fd = signal.set_wakeup_fd(self._write, warn_on_full_buffer=False)
        self._adopt(self._theirs)
        wrap(self._hooks, _signal, "signal", self._setting)
        wrap(self._hooks, _signal, "getsignal", self._getting)
        wrap(self._hooks, signal, "set_wakeup_fd", self._setting_fd)
        threading.Thread(target=self._watch, args=(read,), name="et-tui", daemon=True).start()

    def remove(self) -> None:
        """From another thread it has to stay, and goes on passing the signal on."""
        if self._is_installed and _is_main_thread() and not self.first:
            self._is_installed = False
            self._hooks.close()
            if self._get(signal.SIGTERM) == self._handle:
                self._set(signal.SIGTERM, self._theirs)
            with suppress(OSError, ValueError):  # The program may have closed its own.
                if (other := signal.set_wakeup_fd(-1)) == self._write:
                    other = self._their_fd
                signal.set_wakeup_fd(other)
            os.close(self._write)

    @contextmanager
    def put_off(self) -> Iterator[None]:
        """Handle SIGTERM and Ctrl+C only afterwards, so that neither cuts a file short."""
        if not _is_main_thread() or self._held is not None:
            yield
            return
        held = self._held = []
        interrupt = self._get(signal.SIGINT)
        if callable(interrupt):
            self._set(signal.SIGINT, lambda number, _: held.append(number))
        try:
            yield
        finally:
            if callable(interrupt):
                self._set(signal.SIGINT, interrupt)
            self._held = None
            if signal.SIGTERM in held:
                self._handle(signal.SIGTERM, sys._getframe())
            if signal.SIGINT in held:
                interrupt(signal.SIGINT, sys._getframe())

    @property
    def _is_fatal(self) -> bool:
        return bool(self._theirs == signal.SIG_DFL)

    def _adopt(self, handler: Any) -> None:
        self._theirs = handler
        # An ignored signal stays ignored, which the program's children inherit.
        self._set(signal.SIGTERM, handler if handler == signal.SIG_IGN else self._handle)

    def _setting(self, original: Callable[..., Any], number: int, handler: Any) -> Any:
        before = original(number, handler)
        if number == signal.SIGTERM:
            before = self._theirs
            self._adopt(handler)
        return before

    def _getting(self, original: Callable[..., Any], number: int) -> Any:
        return self._theirs if number == signal.SIGTERM else original(number)

    def _setting_fd(self, original: Callable[..., Any], fd: int, **keywords: Any) -> int:
        original(fd, **keywords)  # It refuses what it always would.
        original(self._write, warn_on_full_buffer=False)
        before, self._their_fd = self._their_fd, fd
        return before

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._held is not None:
            self._held.append(number)
            return
        self._handled.set()
        self._save_then_die_if_fatal()
        if callable(self._theirs):
            self._theirs(number, frame)

    def _save(self, is_fatal: bool) -> None:
        if self.first:
            self.first()
        self.save(is_fatal)

    def _save_then_die_if_fatal(self) -> None:
        if not self._is_fatal:
            self._save(False)
            return
        try:
            threading.Timer(SECONDS_TO_SAVE, _die).start()
            self._save(True)
        finally:
            _die()

    def _watch(self, read: int) -> None:
        with open(read, "rb", buffering=0) as pipe:
            while number := pipe.read(1):
                if self._their_fd >= 0:
                    with suppress(OSError):
                        os.write(self._their_fd, number)
                if number[0] == signal.SIGTERM:
                    threading.Thread(target=self._stand_in, daemon=True).start()

    def _stand_in(self) -> None:
        """Do what the handler would, if the main thread does not get to it."""
        if not self._handled.wait(_SECONDS_FOR_MAIN_THREAD):
            self._save_then_die_if_fatal()


def in_a_fork(work: Callable[[], None]) -> bool:
    """Run `work` on a copy of this process, which it cannot harm. True if it ran to its end."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # That there are threads.
        pid = os.fork()
    if pid == 0:
        try:
            gc.disable()  # The program's finalizers are not ours to run.
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGTERM, signal.SIGINT):
                _libc_signal(number, signal.SIG_IGN)
            _libc_signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(SECONDS_TO_SAVE - 2)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    try:
        return os.waitpid(pid, 0)[1] == 0
    except ChildProcessError:  # The program reaps its children itself.
        return True


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _libc_signal(number: int, action: signal.Handlers) -> None:
    """Unlike `signal.signal`, this works in any thread."""
    ctypes.CDLL(None).signal(int(number), ctypes.c_void_p(int(action)))


def _die() -> None:
    _libc_signal(signal.SIGTERM, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTERM)
