"""The worker processes: start them, exchange messages under a deadline, and leave none behind."""

import os
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from et_engine.base.errors import TraceError
from et_engine.replay.protocol import Refusal, WorkerProgress, decode, encode

LAUNCHER = Path(__file__).with_name("launch.py")
_POLL_SECONDS = 0.05


class WorkerLost(Exception):
    """A worker crashed or fell silent. `report` is the last that it sent."""

    def __init__(self, worker: int, what: str, report: WorkerProgress | None) -> None:
        super().__init__(what)
        self.worker, self.what, self.report = worker, what, report


class Workers:
    """Workers under one interpreter. Each exits by itself if this process dies."""

    def __init__(self, python: str | None, count: int) -> None:
        self._inbox: queue.Queue[tuple[int, bytes]] = queue.Queue()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed with the workers.
        self._python = python or sys.executable
        self.grow(count)

    def grow(self, count: int) -> None:
        for index in range(len(self._processes), count):
            try:
                process = subprocess.Popen(
                    [self._python, LAUNCHER, "et_engine.replay.worker.main"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    start_new_session=True,  # Ctrl+C is for us to act on.
                )
            except OSError as error:
                self.close()
                cause = f"Cannot start {self._python}: {error.strerror}."
                raise TraceError(cause, "Give --python the path of an interpreter.") from error
            self._processes.append(process)
            threading.Thread(target=self._listen, args=(index, process), daemon=True).start()

    @property
    def pids(self) -> list[int]:
        return [process.pid for process in self._processes]

    @property
    def alive(self) -> bool:
        return all(process.poll() is None for process in self._processes)

    def ask(
        self,
        messages: Sequence[object],
        timeout: float,
        on_report: Callable[[WorkerProgress | None], None],
    ) -> list[Any]:
        """Send the nth message to the nth worker, and return their answers.

        `on_report` is called several times a second, and may raise to give up. One op may take
        `timeout` seconds, and a pass that much more than three times what the first pass took.
        """
        for process, message in zip(self._processes, messages, strict=False):
            assert process.stdin is not None
            with suppress(OSError, ValueError):  # Its death is noticed below.
                process.stdin.write(encode(message))
                process.stdin.flush()
        answers: dict[int, Any] = {}
        reports: dict[int, WorkerProgress] = {}
        began = heard = told = time.monotonic()
        first_pass = 0.0
        while len(answers) < len(messages):
            waiting = min(set(range(len(messages))) - answers.keys())
            with suppress(queue.Empty):
                worker, message = self._receive(reports)
                heard = time.monotonic()
                if not isinstance(message, WorkerProgress):
                    answers[worker] = message
                else:
                    reports[worker] = message
                    if not first_pass and message.call is None:
                        first_pass = heard - began
            if time.monotonic() - heard > timeout + 3 * first_pass:
                raise WorkerLost(waiting, f"took more than {timeout:g} s", reports.get(waiting))
            if time.monotonic() - told > _POLL_SECONDS:
                told = time.monotonic()
                on_report(reports.get(waiting))
        return [answers[worker] for worker in range(len(messages))]

    def _receive(self, reports: dict[int, WorkerProgress]) -> tuple[int, Any]:
        worker, line = self._inbox.get(timeout=_POLL_SECONDS)
        if not line:
            raise WorkerLost(worker, self._cause_of_death(worker), reports.get(worker))
        try:
            message = decode(line)
        except ValueError:
            raise queue.Empty from None  # Something that the interpreter printed as it started.
        if isinstance(message, Refusal):
            raise TraceError(message.message, message.fix)
        return worker, message

    def close(self) -> None:
        for process in self._processes:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            with suppress(OSError):
                assert process.stdin is not None
                process.stdin.close()
        self._log.close()

    def _listen(self, index: int, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout is not None
        with process.stdout:
            for line in process.stdout:
                self._inbox.put((index, line))
        self._inbox.put((index, b""))

    def _cause_of_death(self, worker: int) -> str:
        code = self._processes[worker].wait()
        if code == -signal.SIGKILL:
            return "was killed, most likely for lack of memory"
        if code < 0:
            return f"crashed ({signal.strsignal(-code)})"
        with suppress(ValueError):  # The log is closed if the workers were stopped meanwhile.
            self._log.seek(0)
            for line in self._log.read().decode(errors="replace").strip().splitlines()[-1:]:
                return f"stopped ({line[:200]})"
        return f"stopped with exit code {code}"
