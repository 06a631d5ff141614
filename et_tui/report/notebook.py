"""What a `Trace` shows in a notebook. The engine finds this through an entry point."""

from et_engine.job.across import one_rank
from et_engine.job.job import Job
from et_engine.model.scope import WHOLE
from et_tui.report import DEFAULT_ROWS, html
from et_tui.report.content import Report


def render(job: Job) -> str:
    report = Report(job, *one_rank(job, WHOLE), DEFAULT_ROWS, keep_header=False, covers_job=True)
    return html.fragment(report.blocks())
