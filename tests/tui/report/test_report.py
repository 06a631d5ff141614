"""The report says what the commands say, gives away no machine, and keeps names as text."""

import json
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from et_engine.browse import bookmarks
from tests.build import (
    annotation,
    call,
    id_of,
    kernel,
    kineto_text,
    launch,
    op,
    open_rank,
    run,
    run_json,
    saved,
    step,
)

MATRICES = {"Input Dims": [[10_000, 10_000]] * 2, "Input type": ["c10::BFloat16"] * 2}
EVENTS = (
    step(1, 0, 5_000_000),
    op("aten::mm", 0, 1_000_000, **MATRICES),
    launch(999_000, 1000, 1),
    kernel("gemm", 1_000_000, 4_000_000, 1),
    call("cudaDeviceSynchronize", 1_000_000, 4_000_000, 2),
)
HEADER = {
    "deviceProperties": [{"id": 0, "name": "NVIDIA H200"}],
    "host_name": "ferret-17",
    "traceName": "/home/someone/ferret-17/out.json",
    "metadata": {"env": {"API_TOKEN": "walrus"}},
    "distributedInfo": {"rank": 0, "backend": "nccl", "master": "otter-2"},
}
ODD_NAMES = [
    "<script>alert(1)</script>",
    "</title><img src=x onerror=y>",
    "a | b `c` **d** _e_ ~~f~~ &amp; $g$ \\",
    "![x](y.png) [z](w) # 1. ```",
    "\x1b[31mred\nline",
]


class Page(HTMLParser):
    """The tags of a page, the text of each, and its tables' rows."""

    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.rows, self.texts = set(), set(), [], []
        self._in_cell = False
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}
        self.rows += [[]] * (tag == "tr")
        self._in_cell = tag == "td"

    def handle_data(self, data):
        self.texts.append(data)
        if self._in_cell:
            self.rows[-1].append(data)
        self._in_cell = False


def report(form, *args):
    result = run("report", *args, "--to", form)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def rendered(form, *args):
    text = report(form, *args)
    return Page(
        text if form == "html" else MarkdownIt().enable(["table", "strikethrough"]).render(text)
    )


either_form = pytest.mark.parametrize("form", ["markdown", "html"])


@either_form
def test_it_has_the_verdict_the_findings_and_the_tables(form):
    path = saved(kineto_text(*EVENTS, **HEADER))
    page, summary = rendered(form, path), run_json("summary", path)
    text = "".join(page.texts)
    assert "Compute-bound" in text
    assert "compute 80%" in text
    assert summary["findings"]
    assert all(finding["title"] in text for finding in summary["findings"])
    assert ["gemm", "1", "4.00 ms", "4.00 ms"] in page.rows
    assert any(row[:1] == ["mm bf16[10000,10000]×2"] and "51%" in row for row in page.rows)
    assert "profile_memory=True" in text


@either_form
def test_host_names_and_variables_are_left_out_unless_asked_for(form):
    cut_off = kineto_text(*EVENTS, op("last", 0, 1), **HEADER)[:-30]
    path = saved(cut_off, "badger.lan_4211.1700000000.pt.trace.json")
    (path.parent / "ferret-17.log").write_text("Left out, with a warning that names it.")
    for given in (path, path.parent):
        assert not re.search("ferret|badger|walrus|otter|someone", report(form, given))
    assert "H200" in report(form, path)
    whole = report(form, path, "--keep-header")
    assert all(word in whole for word in ("ferret-17", "badger.lan", "walrus", "otter-2"))


@either_form
def test_names_stay_text(form):
    events = [annotation(n, 1000 * at, 900) for at, n in enumerate(ODD_NAMES)]
    events += [op(n, 1000 * at, 800, **MATRICES) for at, n in enumerate(ODD_NAMES)]
    events += [
        {"ph": "M", "name": "thread_name", "pid": 100, "tid": 100, "args": {"name": "\n```"}}
    ]
    path = saved(kineto_text(*events, **{ODD_NAMES[0]: ODD_NAMES[1]}), "<b>.json")
    page = rendered(form, path, "--keep-header")
    assert not page.tags & {"script", "img", "a", "b", "em", "s"}
    shown = {row[0] for row in page.rows if row}
    assert shown >= {*ODD_NAMES[:-1], r"\x1b[31mred\nline"}


def test_the_page_stands_alone_and_its_pictures_are_to_scale():
    text = report("html", saved(kineto_text(*EVENTS, **HEADER)))
    assert not Page(text).attributes & {"src", "href"}
    assert not re.search(r"url\(|@import|<script", text)
    found = map(ElementTree.fromstring, re.findall("<svg.*?</svg>", text, re.DOTALL))
    pictures = {svg.get("aria-label"): svg for svg in found}
    boxes = {r.findtext("title", "").split(": ")[0]: r for r in pictures["Timeline"].iter("rect")}
    whole, gemm = (float(boxes[name].get("width")) for name in ("ProfilerStep#1", "gemm"))
    assert gemm / whole == pytest.approx(0.8, abs=0.01)
    (point,) = pictures["Roofline"].iter("circle")
    roof = float(pictures["Roofline"].find("polyline").get("points").rpartition(",")[2])
    assert (point.get("class"), float(point.get("cy")) > roof) == ("compute", True)


def test_a_job_names_its_straggler(samples):
    assert "Rank 1 is the straggler" in report("markdown", samples / "ddp")


@either_form
@pytest.mark.parametrize("name", ["cpu.kineto.json.gz", "cpu.et.json.gz"])
def test_a_step_of_each_sample_is_reported(samples, form, name):
    page = rendered(form, samples / name, "--step", 2, "--top", 3)
    assert f"{name}: step 2" in page.texts
    assert any(row and row[0].startswith("aten::") for row in page.rows)


def test_bookmarks_go_along():
    path = saved(kineto_text(*EVENTS))
    trace = open_rank(path)
    bookmarks.add(trace, id_of(trace, "gemm"), "Why so long?")
    assert "Why so long?" in report("markdown", path)


def test_the_name_of_the_output_chooses_the_form(tmp_path):
    path = saved(kineto_text(*EVENTS))
    for name, start in (("r.html", "<!doctype html>"), ("r.md", "# trace.json")):
        assert run_json("report", path, "-o", tmp_path / name)["path"] == str(tmp_path / name)
        assert (tmp_path / name).read_text().startswith(start)


def test_it_never_writes_over_an_input():
    path = saved(kineto_text(*EVENTS))
    for given in (path, path.parent):
        assert run("report", given, "-o", path).exit_code == 2
    assert len(json.loads(path.read_text())["traceEvents"]) == len(EVENTS)
