"""Start processes that run one of our modules, with pipes for their input and output.

A copy of this process is ready at once, where a new one has to import everything again. But a copy
has only the thread that made it, and would wait for ever on a lock that another thread held. So
one is made only while there is a single thread, as in a command that has not yet imported Polars.
"""

import gc
import os
import runpy
import signal
import subprocess
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import NoReturn

Process = subprocess.Popen[bytes]


def start(module: str, settings: Mapping[str, str] = {}) -> Process:
    """Run `module` as `__main__`, with `settings` added to its environment."""
    path = os.pathsep.join(filter(None, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, **settings, "PYTHONPATH": path},
        start_new_session=True,  # Ctrl-C is for the parent, which then ends it.
        preexec_fn=partial(_run_in_the_copy, module, settings) if can_copy() else None,
    )


def can_copy() -> bool:
    """Whether this process has one thread, counting those of libraries, which only Linux tells."""
    return sys.platform == "linux" and len([*Path("/proc/self/task").glob("*")]) == 1


def keep_pages() -> None:
    """Once it has freed a block this large, glibc keeps freed pages instead of faulting in more."""
    bytes(1 << 24)


def _run_in_the_copy(module: str, settings: Mapping[str, str]) -> NoReturn:
    """Stands in for the `exec`. The pipes are in place; the parent waits until the rest close."""
    status = 1
    try:
        gc.freeze()  # The parent's garbage is not ours to finalise: it may hold files.
        gc.enable()
        os.closerange(3, 1 + max(int(fd.name) for fd in Path("/proc/self/fd").iterdir()))
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.environ.update(settings)
        sys.stdin, sys.stdout = os.fdopen(0), os.fdopen(1, "w")
        runpy.run_module(module, run_name="__main__")
        status = 0
    finally:
        os._exit(status)
