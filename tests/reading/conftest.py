import pytest

from et_engine.readers import archives, batches, pieces, repair


@pytest.fixture
def small_pieces(monkeypatch):
    """Shrink every buffer, so that a small file has as many boundaries as a huge one."""

    def shrink(piece=700, chunk=4000):
        monkeypatch.setattr(pieces, "PIECE", piece)
        monkeypatch.setattr(archives, "CHUNK", chunk)
        monkeypatch.setattr(repair, "REACH", 1000)

    shrink()
    return shrink


@pytest.fixture
def answers(monkeypatch):
    """Have workers decode even a small file. Lists the answers awaited: None for a refusal."""
    given, result_of = [], batches.result_of

    def recorded(*args):
        given.append(result_of(*args))
        return given[-1]

    monkeypatch.setattr(batches, "BLOCK", 5000)
    monkeypatch.setattr(batches, "BLOCKS_ALONE", 1)
    monkeypatch.setattr(batches, "BLOCKS_WHILE_STARTING", 0)
    monkeypatch.setattr(batches, "result_of", recorded)
    monkeypatch.setenv("ET_TUI_WORKERS", "2")
    return lambda: given


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ET_TUI_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
