"""Past a limit a file is refused, in bounded memory. Short of one, it works."""

import gzip
import json

import pytest
import zstandard

from et_engine import TraceError
from et_engine.base import limits
from et_engine.formats.json import repair
from et_engine.formats.json.stream import UNREADABLE
from tests.build import (
    et_roots,
    et_text,
    frame,
    kineto_text,
    node,
    op,
    open_rank,
    run,
    run_json,
    saved,
    tensor,
)
from tests.drive import App
from tests.engine.formats.packing import tarred, zipped
from tests.engine.formats.texts import clean, document, entry, ops_of
from tests.shell import limited

MEMORY_CAP = 1 << 30
DEPTH = 10_000


def bomb(start, filler, gib=16):
    """A small zstd file that unpacks to `start` and then `filler`, over and over."""
    stretch = zstandard.compress(filler * ((1 << 24) // len(filler)))
    return saved(zstandard.compress(start) + stretch * (gib << 6))


@pytest.mark.parametrize(
    ("start", "filler", "said"),
    [
        (b'{"traceEvents": [{"ph": "X", "name": "', b"a", "an entry over 16 MiB"),
        (b'{"traceEvents": [', b" ", "an entry over 16 MiB"),
        (b'{"traceEvents": [', entry("kineto", 0, item=b"x" * 2000) + b",", "1000 times its size"),
        (b'{"schemaVersion": 1, "note": "', b"a", "has a header over 16 MiB"),
        (b'{"note": "', b"a", "or has a header over 16 MiB"),
        (clean("kineto", 1).rpartition(b"]")[0] + b'], "note": "', b"a", "a header over 16 MiB"),
        (b'{"traceEvents": [{"ph": "X", "args": {"a": [', b"[],", "an entry over 16 MiB"),
    ],
    ids=["name", "space", "events", "header", "unknown header", "tail", "lists"],
)
def test_a_file_that_unpacks_to_gigabytes_is_refused_under_a_memory_cap(start, filler, said):
    done = limited("RLIMIT_DATA", MEMORY_CAP, "summary", bomb(start, filler))
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert said in done.stderr


@pytest.mark.parametrize(
    ("limit", "value", "content", "said"),
    [
        ("TEXT_BYTES", 1000, gzip.compress(clean("et", 9)), "unpacks to over"),
        ("EVENTS", 5, clean("kineto", 6), "more than 5 events"),
        ("MEMBERS", 2, zipped(dict.fromkeys("abc", b"")), "more than 2 files"),
        ("MEMBERS", 2, tarred(dict.fromkeys("abc", b"")), "more than 2 files"),
        ("WRAPPINGS", 1, gzip.compress(gzip.compress(clean("et", 1))), "more than 1 layers"),
    ],
    ids=["text", "events", "zip", "tar", "layers"],
)
def test_each_limit_is_named_when_it_is_passed(monkeypatch, limit, value, content, said):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(TraceError, match=f"trace.json .*{said}"):
        open_rank(saved(content))


def _holding(place, value):
    if place == "header":
        return clean("kineto", 2).replace(b"{", b'{"deviceProperties": %s,' % value, 1)
    return document(place, entry(place, 0) + b"," + entry(place, 1, value=value))


@pytest.mark.parametrize("item", [b"[],", b"{},", b"0,", b'{"a":0},', b"nan,"])
@pytest.mark.parametrize("place", ["kineto", "et", "header"])
def test_too_many_values_are_refused_by_name(monkeypatch, place, item):
    monkeypatch.setattr(limits, "EVENT_VALUES", 1000)
    open_rank(saved(_holding(place, b"[" + item * 300 + b"0]")))
    what = "a header" if place == "header" else "an entry"
    with pytest.raises(TraceError, match=f"{what} of more than 1,000 values"):
        open_rank(saved(_holding(place, b"[" + item * 1100 + b"0]")))


@pytest.mark.parametrize("item", [b"[],", b'{"a":0},'])
@pytest.mark.parametrize("form", ["kineto", "et"])
def test_a_long_valid_entry_is_never_walked_by_the_repairs(monkeypatch, form, item):
    monkeypatch.setattr(repair.Mender, "mend", None)
    trace = open_rank(saved(_holding(form, b"[" + item * 100_000 + b"0]")))
    assert [name for name, *_ in ops_of(trace)] == ["op0", "op1"]


@pytest.mark.parametrize("form", ["kineto", "et"])
def test_a_long_run_of_empty_entries_is_dropped_as_one(form):
    trace = open_rank(saved(document(form, entry(form, 0) + b",{}" * 300_000)))
    assert ops_of(trace) == [("op0", 7, "x")]
    assert any(UNREADABLE.text in warning for warning in trace.warnings)


@pytest.mark.parametrize("form", ["kineto", "et"])
def test_an_entry_of_megabytes_is_read(form):
    name = "n" * 5_000_000
    text = document(form, entry(form, 0, name.encode()) + b"," + entry(form, 1, item=name.encode()))
    assert ops_of(open_rank(saved(text))) == [(name, 7, "x"), ("op1", 7, name)]


@pytest.mark.parametrize("depth", [150, 500, 900, 960, 100_000])
@pytest.mark.parametrize("place", ["kineto", "et", "header"])
def test_deep_json_is_read_or_refused_but_never_overflows_the_stack(place, depth):
    nest = b"[" * depth + b"]" * depth
    if place == "header":
        text = clean("kineto", 2).replace(b"{", b'{"deviceProperties": %s,' % nest, 1)
    else:
        text = clean(place, 3).replace(b'"1", "x"', nest, 1).replace(b'[1,"x"]', nest, 1)
        text = text.replace(b'"Value": 7', b'"Input type": ["float"], "Input Dims": ' + nest, 1)
    path = saved(text)
    for command in (["summary"], ["report", "--keep-header"], ["sql", "SELECT * FROM args"]):
        result = run(command[0], path, *command[1:])
        assert result.exit_code == 0 or (depth > limits.NESTING and "nested" in result.stderr)
    if run("tree", path).exit_code == 0:
        App.open(path).press("/").type("op0").press("i")


def _deep_kineto():
    kinds = (op, frame)
    spans = (kinds[n < DEPTH // 2](f"a.py({n}): f", n, 2 * (DEPTH - n)) for n in range(DEPTH))
    return kineto_text(*spans)


def _deep_et():
    passed = {
        "inputs": [tensor(1, [2])],
        "outputs": [tensor(2, [2])],
        "op_schema": "f(Tensor a) -> Tensor",
    }
    nodes = [node(n + 3, f"a.py({n}): f", n + 2, **passed) for n in range(DEPTH)]
    return et_text(*reversed(nodes), *et_roots())


@pytest.fixture(scope="module", params=[_deep_kineto, _deep_et])
def deep(request):
    return saved(request.param())


def test_a_tree_ten_thousand_deep_has_the_right_shape(deep):
    rows = run_json("tree", deep, "--match", f"*({DEPTH - 1})*")["rows"]
    assert (rows[-1]["depth"], rows[-1]["parent"]) == (DEPTH + 1, rows[-1]["id"] - 1)


@pytest.mark.parametrize(
    "command",
    [
        "summary",
        "tree --depth 20000 --json",
        "critical-path",
        "validate",
        "report --to html",
        *(f"convert --to {form} -o OUT" for form in ("dot", "graphml", "parquet")),
    ],
)
def test_commands_work_on_a_tree_ten_thousand_deep(deep, command, tmp_path):
    name, *flags = command.replace("OUT", str(tmp_path / "out")).split()
    result = run(name, deep, *flags)
    assert result.exit_code == 0 or (name, result.exit_code) == ("validate", 1), result.stderr
    if "--json" in flags:
        assert len(json.loads(result.stdout)["rows"]) >= DEPTH


def test_the_app_goes_to_the_bottom_of_a_tree_ten_thousand_deep(deep):
    app = App.open(deep).press("/").type(f"({DEPTH - 1})")
    assert app.selected == f"a.py({DEPTH - 1}): f"
    assert app.press("left").selected == f"a.py({DEPTH - 2}): f"
    app.press(*"iHCLAF")
