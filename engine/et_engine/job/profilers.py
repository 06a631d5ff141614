"""Get the trace out of a finished `torch.profiler.profile`, and leave the profiler as it was."""

import gzip
import inspect
import shutil
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol, runtime_checkable

from et_engine.base.errors import TraceError

_NAME = "profile.json"


@runtime_checkable
class Profiler(Protocol):
    """What `torch.profiler.profile` gives. This module never imports torch."""

    def export_chrome_trace(self, path: str) -> Any: ...


def export(profiler: Profiler) -> tuple[Path, TemporaryDirectory[str]]:
    """A file with the profiler's last cycle, and its private folder, which goes with its holder."""
    if getattr(getattr(profiler, "profiler", profiler), "kineto_results", None) is None:
        raise TraceError(
            "The profiler has not finished a recording.",
            "Load it after its `with` block, or in `on_trace_ready`.",
        )
    folder = TemporaryDirectory(prefix="et-tui-")
    path = Path(folder.name, _NAME)
    write: Any = profiler.export_chrome_trace
    if "use_python_export" in inspect.signature(write).parameters:
        write(str(path), use_python_export=True)  # Unlike Kineto's own, it can be done again.
        return path, folder
    try:
        write(str(path))
    except RuntimeError as error:
        raise TraceError(f"The profiler cannot export: {error}", "Load its file instead.") from None
    vars(profiler)["export_chrome_trace"] = partial(_export_again, folder)
    return path, folder


def _export_again(folder: TemporaryDirectory[str], path: str) -> None:
    """Kineto saves a trace only once, so the user's own export becomes a copy of ours."""
    opener: Any = gzip.open if str(path).endswith(".gz") else open
    with Path(folder.name, _NAME).open("rb") as source, opener(path, "wb") as target:
        shutil.copyfileobj(source, target)
