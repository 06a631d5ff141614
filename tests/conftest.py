import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

_FIXTURES = ("folders", "paths", "pool", "reading", "replay", "training")
pytest_plugins = [f"tests.fixtures.{name}" for name in _FIXTURES]

ROOT = Path(__file__).parent.parent
PYTHONPATH = os.pathsep.join(map(str, (ROOT / "tests/startup", ROOT, ROOT / "engine")))
"""For a program that imports from the tests."""

os.environ["PYTHONPATH"] = str(ROOT / "tests/startup")
# Every core runs tests already, so more threads for torch or BLAS would only spin.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
gc.set_threshold(50_000)  # As in the app.


settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_make_parametrize_id(val, argname):
    """Bytes can hold the time, as gzip's do, and every worker must collect the same ids."""
    return argname if isinstance(val, bytes) else None


def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a timeout or a terminal."""
    return len(os.sched_getaffinity(0)) + 1


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would go through torch and every test.


@pytest.fixture(scope="session")
def shared():
    """The folder of public traces and their known answers, which is not part of the project."""
    folder = ROOT.parent / "shared"
    if not (folder / "traces").is_dir():
        pytest.skip("needs the public traces in ../shared")
    return folder


@pytest.fixture(scope="session")
def samples():
    return ROOT / "samples"
