"""Columns keep their values wherever they lie."""

import errno
import io
import mmap
import tempfile

import numpy as np
import pytest

from et_engine.arrays import mapped


@pytest.fixture
def short_columns(own_cache, monkeypatch):
    own_cache.mkdir()
    monkeypatch.setattr(mapped, "SPILL_ROWS", 25)
    monkeypatch.setattr(mapped, "_FAULTS_BETWEEN_RELEASES", 0)


def counted_to(stop):
    column = mapped.GrowingColumn(np.int32)
    for first in range(0, stop, 10):
        column.append(np.arange(first, first + 10))
    return column.finish()


def is_mapped(values):
    return isinstance(values.base.obj, mmap.mmap)


@pytest.mark.parametrize(("stop", "spills"), [(0, False), (20, False), (30, True), (100, True)])
def test_only_a_long_column_goes_to_a_file(short_columns, own_cache, stop, spills):
    values = counted_to(stop)
    assert (values.tolist(), values.dtype) == (list(range(stop)), np.int32)
    assert is_mapped(values) == spills
    assert not list(own_cache.iterdir())


def test_a_change_outlasts_the_release_of_its_page(short_columns):
    values = mapped.spilled(np.zeros(100, np.int64))
    values[7] = 5
    mapped.release_pages()
    assert is_mapped(values) and values[7] == values.sum() == 5


@pytest.mark.parametrize("room", [0, 30, 80, 100, 250])
def test_a_column_stays_whole_when_the_disk_fills(short_columns, monkeypatch, room):
    class Cramped(io.BytesIO):
        def write(self, data):
            if self.tell() == room:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data[: room - self.tell()])

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Cramped())
    assert counted_to(100).tolist() == list(range(100))


def test_a_column_stays_in_memory_with_no_cache_folder(short_columns, own_cache):
    own_cache.rmdir()
    assert counted_to(100).tolist() == list(range(100))


KEPT = [([1, 2, 3], np.int8), ([2**40, -5], np.int64), ([], np.int32), ([True, False], np.bool_)]


@pytest.mark.parametrize(("most", "spills"), [(21, False), (20, True)])
def test_arrays_are_set_aside_by_their_size_together(short_columns, monkeypatch, most, spills):
    monkeypatch.setattr(mapped, "ASIDE_BYTES", most)
    kept = mapped.set_aside(*(np.array(values, dtype) for values, dtype in KEPT))
    mapped.release_pages()
    assert [(each.tolist(), each.dtype) for each in kept] == KEPT
    assert all(each.flags.aligned and each.flags.owndata != spills for each in kept)


def test_nothing_is_set_aside_with_no_cache_folder(own_cache, monkeypatch):
    monkeypatch.setattr(mapped, "ASIDE_BYTES", 0)
    values = np.arange(5)
    assert mapped.set_aside(values)[0] is values
