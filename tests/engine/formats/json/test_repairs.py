"""Each way in which the writers break JSON: anywhere in a file, and together."""

import gzip
from collections import Counter
from typing import NamedTuple

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from et_engine.formats import indexing
from et_engine.formats.json import repair
from et_engine.formats.json.repair import (
    BACKSLASHES,
    COMMA,
    CONTROLS,
    ENCODING,
    NO_VALUE,
    NOT_FINITE,
    QUOTES,
)
from et_engine.formats.json.stream import BAD_HEADER, UNREADABLE, WRONG_TYPE
from tests.build import open_rank, run, run_json, saved
from tests.drive import App
from tests.engine.formats.texts import by_text, clean, counted, document, entry, ops_of


class Damage(NamedTuple):
    field: str
    written: bytes
    meant: object
    repairs: tuple[str, ...]


def quoted(field, text, *more):
    written = text.encode() if field != "value" else b'"%s"' % text.encode()
    return Damage(field, written, text, more or (QUOTES,))


DAMAGE = [
    quoted("name", 'say "hi"'),
    quoted("name", '"'),
    quoted("name", '5" disk'),
    quoted("name", '{"device": "cuda", "mode": "fast"}(3): build'),
    quoted("name", 'stages=[{"a": 1},{"b": "c"}]'),
    quoted("name", 'f"}'),
    quoted("name", 'x["a", "b"]'),
    quoted("name", r"src\models\net.py(41): step", BACKSLASHES),
    quoted("name", r"C:\users\new", BACKSLASHES),
    quoted("name", "logs\\", BACKSLASHES),
    quoted("name", "two\nlines\tand a tab\x01", CONTROLS),
    quoted("name", 'C:\\my "files"\n', QUOTES, BACKSLASHES, CONTROLS),
    Damage("name", b"caf\xe9 \xff", "caf\ufffd \ufffd", (ENCODING,)),
    Damage("name", b"cut \xe2\x82", "cut \ufffd", (ENCODING,)),
    Damage("value", b"inf", "inf", (NOT_FINITE,)),
    Damage("value", b"-nan(ind)", "nan", (NOT_FINITE,)),
    Damage("value", b"[1.5,-inf,NaN]", [1.5, "-inf", "nan"], (NOT_FINITE,)),
    Damage("value", b"", None, (NO_VALUE,)),
    Damage("value", b"[1,2,]", [1, 2], (COMMA,)),
    quoted("value", 'mode="max"'),
    quoted("value", '{"a": "b", "c": ["d"]}'),
    quoted("value", '[{"pg_name": "0"}, {"pg_name": "1"}]'),
    quoted("value", "D:\\out\\", BACKSLASHES),
    quoted("item", 'say "hi"'),
    quoted("item", '["a", "b"]'),
    quoted("item", '[{"pg_name": "0", "ranks": []}]'),
    quoted("item", r"\d+", BACKSLASHES),
    Damage("item", b"\x80", "\ufffd", (ENCODING,)),
]
either_form = pytest.mark.parametrize("form", ["kineto", "et"])


def damaged(form, count, damage, gaps=None):
    """A file with `damage` and odd `gaps` by entry; the ops and the repairs that it should give."""
    gaps, texts, ops, repairs = gaps or {}, [], [], Counter()
    for number in range(count):
        written, meant = {}, {"name": f"op{number}", "value": 7, "item": "x"}
        own = {each.field: each for each in damage.get(number, ())}.values()
        for each in own:
            written[each.field], meant[each.field] = each.written, each.meant
        repairs.update({repair for each in own for repair in each.repairs})
        usual = b"," * (number < count - 1)
        texts.append(entry(form, number, **written) + gaps.get(number, usual))
        repairs.update([COMMA] * (gaps.get(number, usual) != usual))
        ops.append(tuple(meant.values()))
    return document(form, b"".join(texts)), ops, dict(repairs)


def check(text, ops, repairs):
    trace = open_rank(saved(text))
    assert ops_of(trace) == ops
    assert counted(trace.warnings) == by_text(repairs)
    assert trace.header()["last"] == 1


@either_form
@pytest.mark.parametrize("damage", DAMAGE, ids=lambda each: f"{each.field} {each.written}")
def test_each_kind_is_repaired_in_the_first_a_middle_and_the_last_entry(form, damage):
    check(*damaged(form, 7, {at: [damage] for at in (0, 3, 4, 6)}))


@either_form
@settings(max_examples=15, phases=[Phase.generate])
@given(
    damage=st.dictionaries(st.integers(0, 399), st.lists(st.sampled_from(DAMAGE), max_size=3)),
    gaps=st.dictionaries(st.integers(0, 399), st.sampled_from([b"", b",", b",,", b", ,\n"])),
    piece=st.integers(1, 3000),
    chunk=st.integers(40, 9000),
)
def test_kinds_combine_wherever_the_pieces_end(form, small_pieces, damage, gaps, piece, chunk):
    small_pieces(piece, chunk)
    text, *expected = damaged(form, 400, damage, gaps)
    check(gzip.compress(text, 1) if piece % 2 else text, *expected)


@either_form
def test_damage_is_repaired_when_other_processes_decode_the_file(form, answers):
    damage = {97 * number + 50: [each] for number, each in enumerate(DAMAGE)}
    check(*damaged(form, 3000, damage, {1234: b"", 2999: b","}))
    assert set(map(bool, answers())) == {True, False}


@either_form
def test_a_file_with_no_comma_between_any_entries_is_read(form):
    check(*damaged(form, 3000, {}, dict.fromkeys(range(3000), b"")))


@either_form
def test_a_clean_file_is_never_handed_to_the_repairs(form, small_pieces, monkeypatch):
    """But for its last entry, after which there is no boundary to cut at."""
    mended, mend = [], repair.Mender.mend
    monkeypatch.setattr(repair.Mender, "mend", lambda self: mended.append(1) or mend(self))
    check(*damaged(form, 500, {}))
    assert len(mended) <= 1


@either_form
@pytest.mark.parametrize("place", [0, 2, 4])
@pytest.mark.parametrize("junk", [b"<unknown>", b"\0" * 300, b"0x7f", b"[1, 2"])
def test_an_entry_beyond_repair_is_dropped_alone(form, place, junk):
    text, ops, _ = damaged(form, 5, {place: [Damage("value", junk, None, ())]})
    check(text, ops[:place] + ops[place + 1 :], {UNREADABLE: 1})


def test_a_field_of_the_wrong_type_is_ignored():
    text = clean("kineto", 3).replace(b'"External id": 4', b'"correlation": [4]')
    check(text, [(f"op{number}", 7, "x") for number in range(3)], {WRONG_TYPE: 1})


@either_form
def test_the_header_is_repaired_before_and_after_the_entries(form):
    text = clean(form, 2).replace(b"{", b'{"note": "a "b" c", "limit": inf,', 1)
    text = text.replace(b'"last"', b'"traceName": "C:\\logs\\run.json", "last"')
    trace = open_rank(saved(text))
    assert counted(trace.warnings) == by_text({QUOTES: 1, NOT_FINITE: 1, BACKSLASHES: 1})
    assert (trace.header()["note"], trace.header()["traceName"]) == ('a "b" c', r"C:\logs\run.json")


@pytest.mark.parametrize("before", [b'"schemaVersion"', b'"last"'])
def test_a_header_key_beyond_repair_costs_neither_the_entries_nor_the_rank(before):
    added = b'"config": {\'lr\': <object>}, "distributedInfo": {"rank": 5}, '
    trace = open_rank(saved(clean("kineto", 2).replace(before, added + before)))
    assert (len(ops_of(trace)), counted(trace.warnings), trace.rank) == (
        2,
        by_text({BAD_HEADER: 1}),
        5,
    )


def test_a_warning_has_its_count_and_position_from_the_cache_too(monkeypatch):
    text, *_ = damaged("kineto", 9, dict.fromkeys((2, 5), DAMAGE[:1]))
    position = text.rindex(b"{", 0, text.index(b'say "hi"'))
    path, warning = saved(text), f"{QUOTES.text} (2 times, first at byte {position:,})."
    assert run_json("summary", path)["warnings"] == [warning]
    monkeypatch.delattr(indexing, "write_index")
    assert run_json("summary", path)["warnings"] == [warning]
    assert run("tree", path).stderr == f"et-tui: warning: {warning}\n"


def test_the_app_shows_the_warnings():
    app = App.open(saved(damaged("kineto", 3, {1: DAMAGE[:1]})[0]))
    assert "1 warning" in app.lines[0]
    assert "unescaped quotes" in app.press("W").text


@either_form
def test_strict_refuses_damage_cached_or_not(form):
    path = saved(damaged(form, 3, {1: DAMAGE[:1]})[0])
    for _ in range(2):
        result = run("summary", path, "--strict")
        assert (result.exit_code, result.stdout) == (2, "")
        assert QUOTES.text in result.stderr
    assert run("summary", path).exit_code == 0
    assert run("summary", saved(clean(form, 3)), "--strict").exit_code == 0
