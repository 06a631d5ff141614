"""A file cut at any byte yields every whole entry before the cut, however it arrives."""

import gzip
import io
import json
import zlib
from functools import cache
from itertools import cycle

import msgspec
import pytest
import zstandard
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from et_engine import TraceError
from et_engine.base.problems import CUT_OFF, Problems
from et_engine.formats.json.pieces import Decoder
from et_engine.formats.json.stream import Document
from tests.build import open_rank, saved
from tests.conftest import ROOT
from tests.engine.formats.packing import tarred
from tests.engine.formats.texts import by_text, clean, counted, entry_ends, ops_of

either_sample = pytest.mark.parametrize("form", ["kineto", "et"])


@cache
def sample(form):
    text = gzip.decompress((ROOT / f"samples/ddp/rank-0.{form}.json.gz").read_bytes()).rstrip()
    return text, entry_ends(text)


def streamed(text, sizes):
    """The entries and the problems of text that arrives in chunks of these sizes."""
    file, problems = io.BytesIO(text), Problems()
    sizes = cycle(sizes)
    document = Document(iter(lambda: file.read(next(sizes)), b""), problems)
    runs = document.pieces(Decoder(msgspec.defstruct("Entry", []))) if document.array else ()
    return [entry for run, _ in runs for entry in json.loads(run)], [n.kind for n in problems.all()]


@either_sample
@settings(max_examples=25, phases=[Phase.generate])
@given(share=st.floats(0.01, 1), sizes=st.lists(st.integers(1, 50_000), min_size=1), data=st.data())
def test_a_sample_is_cut_and_chunked_anywhere(form, small_pieces, share, sizes, data):
    small_pieces(data.draw(st.integers(1, 20_000)))
    text, entries = sample(form)
    cut = round(share * len(text)) - data.draw(st.integers(0, 300))
    found, problems = streamed(text[:cut], [*sizes, 999])
    assert found == [entry for entry, end in entries if end <= cut]
    assert problems == [CUT_OFF] * (cut < len(text))


@either_sample
def test_a_small_file_is_cut_at_every_byte(form):
    text = clean(form, 2).replace(b'"last": 1', b'"last": {"a": [{}, "]"]}')
    text = text.replace(b"op1", rb"\"},{\"\\ \u00e9").replace(b": 7", b": [-1.5e-3, true, null]")
    entries = entry_ends(text)
    for cut in range(text.index(b"[") + 1, len(text)):
        whole = [entry for entry, end in entries if end <= cut]
        assert streamed(text[:cut], [7]) == (whole, [CUT_OFF]), text[:cut]


def _tarred(text):
    """Without the padding at its end, so that any cut takes some of the text."""
    return tarred({"trace.json": text})[: 512 + len(text)]


def _gunzip(data):
    return zlib.decompressobj(31).decompress(data)


WRAPPINGS = {
    "plain": (bytes, bytes),
    "gzip": (lambda text: gzip.compress(text, mtime=0), _gunzip),
    "zstd": (
        zstandard.compress,
        lambda d: zstandard.ZstdDecompressor().decompressobj().decompress(d),
    ),
    "tar.gz": (lambda text: gzip.compress(_tarred(text), mtime=0), lambda d: _gunzip(d)[512:]),
}
"""How to pack a text, and how to unpack what a cut leaves of it."""


@either_sample
@pytest.mark.parametrize("wrapping", WRAPPINGS)
@settings(max_examples=12, phases=[Phase.generate])
@given(cut=st.integers(0, 10**9), is_small=st.booleans())
def test_a_cut_file_opens_with_every_whole_op(form, wrapping, small_pieces, cut, is_small):
    small_pieces(*(700, 4000) if is_small else (1 << 17, 1 << 20))
    (text, entries), (pack, unpack) = sample(form), WRAPPINGS[wrapping]
    packed = pack(text)
    packed = packed[: len(packed) - 1 - 7919 * cut % len(packed)]
    kept = len(unpack(packed))
    whole = [entry for entry, end in entries if end <= kept]
    spans = [e for e in whole if form == "et" or (e["ph"] == "X" and e["cat"] != "Trace")]
    if not spans:
        with pytest.raises(TraceError):
            open_rank(saved(packed))
        return
    trace = open_rank(saved(packed))
    is_read = (trace.col.event if form == "kineto" else trace.col.et_event) >= 0
    found = trace.nodes.filter(is_read)
    if form == "kineto":
        assert sorted(found["name"]) == sorted(entry["name"] for entry in spans)
    else:
        assert sorted(found["source_id"]) == sorted(entry["id"] for entry in spans)
    assert (CUT_OFF.text in counted(trace.warnings)) == (kept < len(text))
    assert trace.warnings


@either_sample
def test_a_cut_file_is_read_by_other_processes_too(form, answers):
    text = clean(form, 1000)
    trace = open_rank(saved(text[: text.index(b'"op900"')]))
    assert [name for name, *_ in ops_of(trace)] == [f"op{number}" for number in range(900)]
    assert any(answers())


@either_sample
def test_the_zeros_that_a_crash_leaves_after_the_cut_are_ignored(form):
    text = clean(form, 5)
    for cut in (
        text.index(b'op3"'),
        text.index(b'"op3"'),
        text.rindex(b",", 0, text.index(b"op3")),
    ):
        trace = open_rank(saved(text[:cut] + bytes(5000)))
        assert (len(ops_of(trace)), counted(trace.warnings)) == (3, by_text({CUT_OFF: 1}))
