"""One run of Kineto, and one of the Execution Trace's observer."""

from __future__ import annotations

import ctypes
import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.profiler import ExecutionTraceObserver
from torch.profiler.profiler import _KinetoProfile

from .compiled import frame_sources

_INDEXED_OPS = (
    *("embedding", "embedding_backward", "embedding_dense_backward"),
    *("embedding_bag", "_embedding_bag", "_embedding_bag_backward"),
    *("index", "index_put", "index_put_", "_index_put_impl_", "index_select", "take"),
    *("index_add", "index_add_", "index_copy", "index_copy_", "index_fill_"),
    *("gather", "scatter", "scatter_", "scatter_add", "scatter_add_", "scatter_reduce"),
    *("cross_entropy_loss", "nll_loss_nd", "nll_loss", "nll_loss_backward", "one_hot"),
)
# The observer can also save the range of every integer tensor. For that it turns recording off and
# calls `aminmax`, which throws on uint16, uint32 and uint64, and recording stays off.
_SAVE_INDICES = {
    "ENABLE_PYTORCH_EXECUTION_TRACE_SAVE_INTEGRAL_TENSOR_DATA": ",".join(
        f"aten::{op}" for op in _INDEXED_OPS
    ),
}
# Kineto logs each start and stop at a level above its errors. It reads this once.
_QUIET = {"KINETO_LOG_LEVEL": "6"}
_ERRORS_ONLY = 2
# `torch::autograd::profiler::enableProfilerInChildThread` and its opposite have no Python binding.
_JOIN = "_ZN5torch8autograd8profiler27enableProfilerInChildThreadEv"
_LEAVE = "_ZN5torch8autograd8profiler28disableProfilerInChildThreadEv"


class KinetoSession:
    """Prepared when made. Torch keeps its state in the thread that starts it."""

    def __init__(self, stacks: bool, memory: bool) -> None:
        self.steps = range(0)
        """The whole steps that it holds. The next, if it had begun, is there in part."""
        self.is_running = False
        self.thread = threading.current_thread()
        self._profile = _KinetoProfile(
            record_shapes=True,
            with_stack=stacks,
            with_modules=stacks,
            profile_memory=memory,
            experimental_config=torch._C._profiler._ExperimentalConfig(
                enable_cuda_sync_events=True
            ),
        )
        with _environment(_QUIET):
            self._profile.prepare_trace()

    def start(self, step: int) -> None:
        self.steps, self.thread = range(step, step), threading.current_thread()
        self._profile.start_trace()
        self.is_running = True

    def join(self) -> None:
        """Let this thread stop it. Its own thread must not run an op afterwards."""
        if self.is_running and self.thread is not threading.current_thread():
            ctypes.CDLL(torch._C.__file__)[_JOIN]()
            self.thread = threading.current_thread()

    def stop(self, wait_for_device: bool) -> None:
        if not self.is_running:
            self.start(0)  # Torch has no other way to undo the preparation.
        self.is_running = False
        profiler = self._profile.profiler
        assert profiler is not None
        profiler.use_device = None  # Or it would wait, even for a device that hangs.
        try:
            if sources := frame_sources():
                self._profile.add_metadata_json(
                    "compiled_frames", json.dumps(sources, ensure_ascii=False)
                )
            if wait_for_device and uses_gpu():
                torch.cuda.synchronize()
        finally:
            self._profile.stop_trace()

    def abandon(self) -> None:
        """Take it off its thread without a word to Kineto, which is no longer ours to stop."""
        if self.is_running:
            self.is_running = False
            ctypes.CDLL(torch._C.__file__)[_LEAVE]()

    def export(self, path: Path) -> bytes:
        self._profile.export_chrome_trace(str(path))
        return _take(path, b'"traceName"')


class ObserverSession:
    """Running when made. It writes to `path` as it goes, and index tensors to `resources`."""

    def __init__(self, path: Path, indices: bool, step: int) -> None:
        self.steps = range(step, step)
        self.resources = path.with_name(f"{path.stem}_resources") if indices else None
        self._path = path
        path.write_bytes(b"")  # If the observer fails to open it, no other can ever start.
        if self.resources:
            self.resources.mkdir(exist_ok=True)
        self._observer = ExecutionTraceObserver()
        with _environment(_SAVE_INDICES if indices else {}):
            self._observer.register_callback(str(path))
        self.resume()

    def resume(self) -> None:
        with no_torch_warnings():
            self._observer.start()

    def pause(self) -> None:
        with no_torch_warnings():
            self._observer.stop()

    def stop(self) -> None:
        self.pause()
        self._observer.unregister_callback()

    def abandon(self) -> None:
        """In a forked child, whose file is its parent's."""
        self.pause()
        self._observer._registered = False  # Or its finalizer would end the file.

    def export(self) -> bytes:
        return _take(self._path, b'"finish_ts"')


def uses_gpu() -> bool:
    return bool(torch.cuda.is_initialized())


def _take(path: Path, last_key: bytes) -> bytes:
    """Read and delete a trace. Torch does not say when a write fails, so see that it is whole."""
    partial = path.with_name(f"{path.name}.tmp")
    path = partial if partial.exists() else path
    text = path.read_bytes() if path.exists() else b""
    if last_key not in text[-8192:] or not text[-64:].rstrip().endswith(b"}"):
        with path.open("ab") as file:
            file.write(bytes(65536))  # To fail as torch did, and learn why.
        raise OSError(f"torch did not write all of {path}")
    path.unlink()
    return text


@contextmanager
def no_torch_warnings() -> Iterator[None]:
    """The observer logs a warning whenever it is turned on or off."""
    try:
        level = ctypes.c_int.in_dll(ctypes.CDLL(torch._C.__file__), "FLAGS_caffe2_log_level")
    except ValueError:  # This torch was built to log through glog.
        level = ctypes.c_int()
    before, level.value = level.value, _ERRORS_ONLY
    try:
        yield
    finally:
        level.value = before


@contextmanager
def _environment(defaults: Mapping[str, str]) -> Iterator[None]:
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
