"""The context manager, which `et-tui record` uses too."""

from __future__ import annotations

import gzip
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.profiler import ExecutionTraceObserver

_INDEXED_OPS = (
    *("embedding", "embedding_bag", "index", "index_put_", "index_select", "index_add_"),
    *("gather", "scatter", "scatter_", "scatter_add", "scatter_add_", "cross_entropy_loss"),
)
_SAVE_INDICES = {
    "ENABLE_PYTORCH_EXECUTION_TRACE_SAVE_INTEGRAL_TENSOR_RANGE": "1",
    "ENABLE_PYTORCH_EXECUTION_TRACE_SAVE_INTEGRAL_TENSOR_DATA": ",".join(
        f"aten::{op}" for op in _INDEXED_OPS
    ),
}


class Recorder:
    """Writes `rank-N.kineto.json.gz` and `rank-N.et.json.gz` into `folder`.

    Call `step` at the end of each iteration. After `skip` steps, Kineto times `steps` steps, and
    then the Execution Trace describes as many more: its observer would inflate the times. With
    `together` both cover the same steps. With `steps=None` both cover the whole block.

    `stacks` adds Python frames, `memory` allocations, and `indices` the contents of index tensors.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] = "trace",
        *,
        steps: int | None = 2,
        skip: int = 2,
        together: bool = False,
        stacks: bool = False,
        memory: bool = False,
        indices: bool = False,
    ) -> None:
        if steps is not None and (steps < 1 or skip < 1):
            raise ValueError("steps and skip must be at least 1.")
        self.paths: list[Path] = []
        """The traces written so far."""
        self.done = False
        self._folder = Path(folder).absolute()
        self._together, self._indices = together or steps is None, indices
        self._timed = range(1) if steps is None else range(skip, skip + steps)
        self._described = self._timed
        if not self._together:
            self._described = range(self._timed.stop, self._timed.stop + len(self._timed))
        self._is_whole = steps is None
        self._gave_way = False
        self._step = 0
        self._rank = int(os.environ.get("RANK") or 0)
        self._observer: ExecutionTraceObserver | None = None
        schedule = steps and torch.profiler.schedule(
            wait=skip - 1, warmup=1, active=steps, repeat=1
        )
        self._profiler = torch.profiler.profile(
            schedule=schedule or None,
            on_trace_ready=self._timing_ended,
            record_shapes=True,
            with_stack=stacks,
            with_modules=stacks,
            profile_memory=memory,
            experimental_config=torch._C._profiler._ExperimentalConfig(
                enable_cuda_sync_events=True
            ),
        )

    def __enter__(self) -> Recorder:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._scratch = tempfile.TemporaryDirectory(prefix=".recording-", dir=self._folder)
        self._note_rank()
        if self._is_whole:
            self._observe()
        self._profiler.start()
        return self

    def __exit__(self, *error: object) -> None:
        if not self.done:
            self._finish(is_early=not self._is_whole)

    def step(self) -> None:
        """An iteration has ended."""
        if self.done or self._is_whole:
            return
        self._step += 1
        self._note_rank()
        if self._step == self._described.stop:
            self._finish(is_early=False)
            return
        if self._together and self._step == self._described.start:
            self._observe()
        self._profiler.step()

    def _note_rank(self) -> None:
        """Asked often, since the process group may come late and be gone before the end."""
        if dist.is_available() and dist.is_initialized():
            self._rank = dist.get_rank()

    def _timing_ended(self, profiler: Any) -> None:
        """Called between two steps' annotations, so an observer started here sees the next."""
        if self._step >= self._timed.start:
            self._note_rank()
            profiler.export_chrome_trace(str(self._raw("kineto")))
            if self._is_whole and self._path("kineto").exists():
                # A launcher such as torchrun passes for rank 0, and ends after the real one.
                self._gave_way = not _has_ops(self._raw("kineto"))
                if self._gave_way:
                    return
            self._path("et").unlink(missing_ok=True)  # An earlier recording's would not link.
            self._publish("kineto")
            if not self._together and not self.done:
                self._observe()

    def _observe(self) -> None:
        self._observer = ExecutionTraceObserver()
        if self._indices:
            self._raw("et").with_name("et_resources").mkdir()
        added = _SAVE_INDICES.keys() - os.environ.keys() if self._indices else set()
        os.environ.update({name: _SAVE_INDICES[name] for name in added})
        self._observer.register_callback(str(self._raw("et")))  # The only reader of those.
        for name in added:
            del os.environ[name]
        self._observer.start()

    def _finish(self, is_early: bool) -> None:
        self.done = True
        with self._scratch:
            self._profiler.stop()
            if self._observer is not None:
                self._observer.unregister_callback()
                if is_early and not self._together:
                    _drop_last_step(self._raw("et"))
                if not self._gave_way and (self._together or self._step > self._described.start):
                    self._publish("et")
                    self._publish_indices()
        if not self._gave_way:
            outcome = self._outcome(is_early)
            print(f"et-tui: rank {self._rank}: {outcome}", file=sys.stderr, flush=True)

    def _outcome(self, is_early: bool) -> str:
        def steps(planned: range) -> str:
            first, last = planned.start, min(planned.stop - 1, self._step)
            last -= is_early and last == self._step and last > first
            return f"step {first}" if first == last else f"steps {first} to {last}"

        early = f"The program ended after {self._step} of {self._described.stop} steps. " * is_early
        if not self.paths:
            return f"{early}Nothing was recorded."
        wrote = f"{early}Wrote {' and '.join(map(str, self.paths))}."
        if self._together:
            covered = "the whole run" if self._is_whole else steps(self._timed)
            return f"{wrote} Both cover {covered}, so the ET's observer has inflated the times."
        if len(self.paths) == 1:
            return f"{wrote} It times {steps(self._timed)}. There is no Execution Trace."
        return (
            f"{wrote} The times are from {steps(self._timed)}, without the ET's observer; "
            f"the ET describes {steps(self._described)}."
        )

    def _raw(self, kind: str) -> Path:
        return Path(self._scratch.name, f"{kind}.json")

    def _path(self, kind: str) -> Path:
        return self._folder / f"rank-{self._rank}.{kind}.json.gz"

    def _publish(self, kind: str) -> None:
        packed = self._raw(kind).with_suffix(".gz")
        with self._raw(kind).open("rb") as text, gzip.open(packed, "wb", compresslevel=3) as out:
            shutil.copyfileobj(text, out)
        self.paths.append(packed.replace(self._path(kind)))

    def _publish_indices(self) -> None:
        target = self._folder / f"rank-{self._rank}.et_resources"
        shutil.rmtree(target, ignore_errors=True)
        if self._indices:
            self._raw("et").with_name("et_resources").rename(target)


def _has_ops(kineto: Path) -> bool:
    with kineto.open("rb") as lines:
        return any(b'"cpu_op"' in line for line in lines)


def _drop_last_step(path: Path) -> None:
    """What follows the last whole step is not an iteration, and would match none that was timed."""
    trace = json.loads(path.read_text(errors="replace"), strict=False)
    steps = [node["id"] for node in trace["nodes"] if node["name"].startswith("ProfilerStep#")]
    end = max(steps, default=0)
    trace["nodes"] = [node for node in trace["nodes"] if node["id"] < end]
    path.write_text(json.dumps(trace, indent=1))
