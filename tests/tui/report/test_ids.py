"""A report on a later rank gives the job's ids."""

import re

from et_engine.browse import bookmarks
from et_engine.job.opening import open_job
from et_engine.model.scope import Scope
from et_tui.report.blocks import Paragraph
from et_tui.report.content import Report
from tests.engine.analysis.ranks.jobs import data_parallel, slow


def test_every_id_lies_in_its_own_rank():
    job = open_job([data_parallel(2, extra=slow(1)).folder()])
    first, second = job.trace(0), job.trace(1)
    bookmarks.add(first, 2, "in the first")
    bookmarks.add(second, 2, "in the second")
    blocks = Report(job, second, Scope(rank=1), 10, False).blocks()
    notes = {block.text: block.lead for block in blocks if isinstance(block, Paragraph)}
    assert notes["in the first"].endswith("(id 2)")
    assert notes["in the second"].endswith(f"(id {len(first) + 2})")
    for pattern in (r"\(Node (\d+)\.\)", r", id (\d+)<"):  # Findings, and the timeline's spans.
        ids = [int(each) for each in re.findall(pattern, repr(blocks))]
        assert ids and all(len(first) <= each < job.size for each in ids)
