import pickle

import pytest

from et_engine.base.limits import OverLimit
from et_engine.base.problems import Unreadable
from et_engine.formats.plain_pickle import load_plain, pickle_kind

PLAIN = {"a": [1, 300, 1 << 40, -1, 0.5, None, True, "é" * 400], "pool": (0, 1), "b": [{}, []]}


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
@pytest.mark.parametrize("value", [PLAIN, {"group": ("0", "default")}, 7])
def test_plain_data_loads(value, protocol):
    data = pickle.dumps(value, protocol)
    assert load_plain([data[:5], data[5:]]) == value


def test_a_named_function_is_not_called(tmp_path):
    made = tmp_path / "made"
    with pytest.raises(Unreadable, match="names a class"):
        load_plain([b"\x80\x02cos\nmkdir\n(V%b\ntR." % bytes(made)])
    assert not made.exists()


@pytest.mark.parametrize("data", [b"\x80\x02K\x01Q.", b"\x80\x02\x82\x01.", pickle.dumps(len)])
def test_persistent_ids_extensions_and_globals_are_refused(data):
    with pytest.raises(Unreadable, match="names a class"):
        load_plain([data])


@pytest.mark.parametrize("protocol", [2, 4])
def test_every_cut_is_refused(protocol):
    data = pickle.dumps(PLAIN, protocol)
    for length in range(len(data)):
        with pytest.raises(Unreadable, match="cut off"):
            load_plain([data[:length]])


@pytest.mark.parametrize("opcode", [b"\x8e", b"\x8d", b"\x96", b"\x95"])
def test_a_huge_length_allocates_nothing(opcode):
    with pytest.raises(Unreadable, match="cut off"):
        load_plain([b"\x80\x05" + opcode + (1 << 45).to_bytes(8, "little") + b"x."])


def test_a_huge_memo_index_allocates_nothing():
    assert load_plain([b"\x80\x02]r\xff\xff\xff\x7f."]) == []


def doubled(times):
    value = [0]
    for _ in range(times):
        value = [value, value]
    return pickle.dumps(value)


@pytest.mark.parametrize(
    "data",
    [
        b"\x80\x02]q\x00h\x00a.",
        b"\x80\x02" + b"]" * 200_000 + b"a" * 199_999 + b".",
        b"\x80\x02})" + b"\x85" * 200_000 + b"Ns.",
        b"\x80\x02})q\x00" + b"h\x00h\x00\x86q\x00" * 80 + b"u.",
        doubled(28),
    ],
    ids=["itself", "deep lists", "deep key", "doubled key", "doubled lists"],
)
def test_structures_that_would_explode_are_refused(data):
    with pytest.raises(OverLimit):
        load_plain([data])


def test_size_is_limited():
    with pytest.raises(OverLimit, match="more than 1 MiB"):
        load_plain([bytes(1 << 20), b"."], 1 << 20)


@pytest.mark.parametrize("protocol", [2, 4])
def test_the_first_known_key_tells_the_kind(protocol):
    assert pickle_kind(pickle.dumps({"segments": ["entries"]}, protocol)) == "snapshot"
    assert pickle_kind(pickle.dumps({"version": "2", "entries": []}, protocol)) == "flight"
    assert pickle_kind(pickle.dumps({"weights": []}, protocol)) is None
