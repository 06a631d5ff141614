import os
import subprocess
import sys

import pytest

_AFTER_NUMPY = """
import os, sys
from et_engine.workers import tuning
tuning.import_numpy()
print(os.environ.get("OPENBLAS_NUM_THREADS"), len(os.listdir("/proc/self/task")))
"""


def after_numpy(**settings):
    env = {key: value for key, value in os.environ.items() if "NUM_THREADS" not in key} | settings
    return subprocess.check_output([sys.executable, "-c", _AFTER_NUMPY], env=env, text=True).split()


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_numpy_starts_no_threads_and_a_replay_inherits_no_limit():
    assert after_numpy() == ["None", "1"]
    assert after_numpy(OPENBLAS_NUM_THREADS="2")[0] == "2"
