from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = [f"tests.fixtures.{name}" for name in ("paths", "reading", "replay", "training")]

ROOT = Path(__file__).parent.parent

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


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Indexes are shared by all tests, for speed, and kept away from the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ET_TUI_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("ET_TUI_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture(autouse=True)
def _own_data(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("ET_TUI_DATA_DIR", str(tmp_path_factory.mktemp("data")))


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
