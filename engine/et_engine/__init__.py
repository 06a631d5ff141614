"""Read PyTorch traces into tables and analyse them. See docs/api.md."""

import pkgutil
from typing import TYPE_CHECKING

from et_engine.base.errors import NotRecorded, TraceError

if TYPE_CHECKING:
    from et_engine.analysis.critical_path import CriticalPath
    from et_engine.api import Trace, load, restore_path
    from et_engine.model.scope import Scope
    from et_engine.recording.recorder import Recorder

__all__ = [
    "CriticalPath",
    "NotRecorded",
    "Recorder",
    "Scope",
    "Trace",
    "TraceError",
    "load",
    "restore_path",
]

# Imported on first use: the replay worker and the recorder run where only torch is installed.
_HOMES = {
    "CriticalPath": "analysis.critical_path",
    "Recorder": "recording.recorder",
    "Scope": "model.scope",
    "Trace": "api",
    "load": "api",
    "restore_path": "api",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_HOMES[name]}:{name}")
