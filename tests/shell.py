"""The installed command, for what only a process of its own can show."""

import os
import subprocess
import sys
from pathlib import Path

ET_TUI = Path(sys.executable).with_name("et-tui")

_LIMITED = """
import os, resource, sys
resource.setrlimit(getattr(resource, sys.argv[1]), (int(sys.argv[2]),) * 2)
os.execv(sys.argv[3], sys.argv[3:])
"""


def imported(module):
    """Whether the process that runs this has imported `module`."""
    return module in sys.modules


def limited(resource, most, *args):
    """Run it under a limit such as RLIMIT_FSIZE."""
    command = [sys.executable, "-c", _LIMITED, resource, str(most), ET_TUI, *args]
    threads = {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}  # Their stacks count too.
    return subprocess.run(
        command, env=os.environ | threads, capture_output=True, text=True, timeout=300
    )
