"""Python runs this as it starts, in every process under `et-tui record`.

It arms the recorder once the program has imported torch, so it reaches the workers of any
launcher, and changes nothing that a program does before that import.
"""

import importlib.machinery
import importlib.util
import json
import os
import sys
import types
from contextlib import suppress
from pathlib import Path
from typing import Any

_HERE = Path(__file__).parent
_OPTIONS = json.loads(os.environ.get("ET_TUI_RECORD", "{}"))


class _AfterTorch:
    """An import hook that finds nothing itself."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "torch":
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (finder.find_spec(name, path) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_arm(module: types.ModuleType) -> None:
                execute(module)
                sys.meta_path.remove(self)
                try:
                    _arm()
                except Exception as error:  # Such as a torch that lacks what we use.
                    _report(error)

            spec.loader.exec_module = execute_and_arm
        return spec


def _arm() -> None:
    # Under a name of its own: this interpreter may lack et-tui, or have another release of it.
    package = sys.modules["_et_tui_recording"] = types.ModuleType("_et_tui_recording")
    package.__path__ = [str(_HERE.parent)]
    automatic = importlib.import_module("_et_tui_recording.automatic")
    automatic.arm(**_OPTIONS)


def _report(error: Exception) -> None:
    cause = " ".join(f"{type(error).__name__}: {error}".split())
    with suppress(OSError):
        os.write(2, f"et-tui: Recording failed, and the program runs on ({cause}).\n".encode())
        if _OPTIONS["silence"]:
            Path(_OPTIONS["silence"]).rmdir()


def _run_the_shadowed_sitecustomize() -> None:
    sys.path[:] = [folder for folder in sys.path if Path(folder) != _HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if _OPTIONS:
    sys.meta_path.insert(0, _AfterTorch())
    _run_the_shadowed_sitecustomize()
