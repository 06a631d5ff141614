"""An `Executor` on an existing Dask cluster."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from typing import Any, ParamSpec, TypeVar

from et_engine.base.errors import TraceError
from et_engine.workers.executor import WatchedExecutor

P = ParamSpec("P")
T = TypeVar("T")

CONNECT_SECONDS = 3
WORKER_SECONDS = 20
"""How long we wait for a first worker, for one to replace the last, or for a silent scheduler."""
_CHECK_SECONDS = 1


class Cluster(WatchedExecutor):
    """Dask would wait for ever for a worker to come back, so this keeps count of them."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._executor = client.get_executor(pure=False)
        self._checked = time.monotonic()
        self._empty_since: float | None = None
        self.size = max(1, self._threads())

    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        if self._client.status != "running":
            raise _went_away(self._address)
        future: Future[T] = self._executor.submit(fn, *args, **kwargs)
        return future

    def check(self) -> None:
        if time.monotonic() - self._checked < _CHECK_SECONDS:
            return
        threads = self._threads()
        self._checked = time.monotonic()
        self._empty_since = None if threads else self._empty_since or self._checked
        if self._empty_since and self._checked - self._empty_since >= WORKER_SECONDS:
            raise TraceError(
                f"The scheduler at {self._address} lost its last worker.",
                f"Start some: dask worker {self._address}",
            )

    def _threads(self) -> int:
        scheduler = self._client.scheduler
        if self._client.status == "running" and scheduler is not None:
            with suppress(OSError):  # A closed connection, or the timeout.
                threads = self._client.sync(scheduler.ncores, callback_timeout=WORKER_SECONDS)
                return int(sum(threads.values()))
        raise _went_away(self._address)


def _went_away(address: str) -> TraceError:
    return TraceError(f"The scheduler at {address} went away.")


@contextmanager
def cluster_executor(address: str) -> Iterator[Cluster]:
    """Connect to a scheduler. Dask itself reruns the calls of a worker that is lost."""
    try:
        import distributed
    except ImportError:
        raise TraceError("--scheduler needs Dask.", "Install et-tui[cluster].") from None
    for name in ("distributed", "distributed.client", "tornado", "asyncio"):
        logging.getLogger(name).setLevel(logging.CRITICAL)  # We report failures ourselves.
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        why = f"is not a scheduler's address: {error}" if isinstance(error, ValueError) else None
        raise TraceError(
            f"{address} {why}." if why else f"No Dask scheduler answers at {address}.",
            "Give the address that `dask scheduler` prints, such as tcp://HOST:8786.",
        ) from None
    try:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
        except TimeoutError:
            raise TraceError(
                f"The scheduler at {address} has no workers.", f"Start some: dask worker {address}"
            ) from None
        yield Cluster(client, address)
    except distributed.KilledWorker:
        raise TraceError(
            "One file killed every worker that took it.", "Give the workers more memory."
        ) from None
    except (CancelledError, distributed.comm.core.CommClosedError):
        raise _went_away(address) from None
    except (ImportError, RuntimeError) as error:  # How Dask says that it cannot load our function.
        if client.status != "running":
            raise _went_away(address) from None
        cause = " ".join(str(error).split()).partition(". ")[0].rstrip(".")
        raise TraceError(
            f"The cluster at {address} could not run et-tui: {cause}.",
            "Its scheduler and workers need the same version installed.",
        ) from None
    finally:
        with suppress(OSError):
            client.close(timeout=CONNECT_SECONDS)
