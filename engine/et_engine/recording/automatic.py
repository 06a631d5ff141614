"""Set up all that `et-tui record` does within a program that does not know of us."""

from __future__ import annotations

import multiprocessing.util
from contextlib import suppress
from pathlib import Path
from typing import Any

from .compiled import never_compile_recorder
from .endings import at_exit
from .hangs import HangWatch
from .inference import Inference
from .on_demand import OnDemand
from .signals import Termination
from .snapshots import CudaHistory
from .training import TrainingRecorder


def arm(
    step_on: str,
    stop: bool,
    silence: str | None,
    tokens: int = 128,
    hang_after: float | None = None,
    on_demand: bool = False,
    **options: Any,
) -> None:
    """Wait for the first step. A process that takes none, such as a launcher, is left alone.

    `options` are those of `Recorder`. A `skip` of None leaves it to the kind of work. `silence`
    lies in the command's scratch folder.
    """
    never_compile_recorder()
    termination, scratch = Termination(), Path(silence).parent if silence else None
    with suppress(AttributeError):  # A torch without these hooks can still be recorded.
        HangWatch(
            Path(options.get("folder", "trace")).absolute(),
            scratch,
            termination,
            replace=options.get("replace", True),
            marks=not on_demand,
            hang_after=hang_after,
        )
    if on_demand:
        if scratch is None:
            raise OSError("there is no temporary folder for its socket")
        OnDemand(scratch, termination, step_on)
        return
    if step_on == "exit":
        options.update(steps=None, replace=True)
    given = {name: value for name, value in options.items() if (name, value) != ("skip", None)}
    recorder = TrainingRecorder(stop, silence, **given)
    if given.get("memory"):
        _keep_history_to_the_end(recorder)
    recorder.watch(step_on, termination)
    if step_on in ("auto", "inference"):
        recorder.inference = Inference(recorder, step_on == "auto", tokens, given)


def _keep_history_to_the_end(recorder: TrainingRecorder) -> None:
    """Memory often runs out long after the recorded steps, or before the first."""
    CudaHistory()
    at_exit(recorder.snapshot_failure)
    multiprocessing.util.register_after_fork(recorder, lambda r: at_exit(r.snapshot_failure))
