"""Page faults are counted here, not timed."""

import re

import pytest

from et_engine.replay.worker import pages
from et_tui.subjects.replay import text
from tests.build import tensor
from tests.engine.replay.ets import call, et

pytestmark = pytest.mark.skipif(not pages.IS_GLIBC, reason="needs glibc")


def faults_noted(run):
    found = (re.search(r"^Page faults .* with ([\d,]+) of them", note) for note in run.notes)
    return [int(each[1].replace(",", "")) for each in found if each]


def test_timed_passes_keep_their_pages_and_a_note_has_the_cost_of_not_doing_so(replay):
    shape = [1 << 18]  # 1 MiB, which is 256 pages and too little for a huge one.
    made = [tensor(10 + n, shape) for n in range(8)]
    calls = [call("aten::neg", tensor(1, shape), out=[each]) for each in made]
    calls += [call("aten::sum", each, None) for each in made]
    run = replay(et(*calls), warmup=2, iterations=3)
    (extra,) = faults_noted(run)
    assert "Page faults" in text.paragraphs(run)[0]
    assert extra == pytest.approx(8 * 256, rel=0.25)


def test_small_ops_get_no_such_note(replay):
    assert faults_noted(replay(et(call("aten::neg", tensor(1, [4]))), iterations=3)) == []
