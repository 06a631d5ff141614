import click

from et_tui.console.options import Request, reads_traces, reports
from et_tui.console.output import Output
from et_tui.subjects.findings.printing import print_findings, print_verdict


@click.command("findings")
@reads_traces(cluster=True)
@reports()
def command(request: Request, out: Output) -> None:
    """Give the verdict and every finding, ranked by what a fix would gain.

    \b
    Examples:
      et-tui findings trace.json.gz
      et-tui findings trace.json.gz --step 3 --json
    """
    from et_engine.analysis.findings.across import job_diagnosis

    with request.opened() as job:
        verdict, findings, outlook = job_diagnosis(job, request.scope)
    if not out.as_text:
        out.rows(findings, (), verdict=verdict._asdict(), outlook=outlook and outlook._asdict())
        return
    print_verdict(out, verdict, job.ranks if request.scope.rank is None else [])
    print_findings(out, findings, outlook)
    if verdict.window_ns and findings.is_empty():
        out.line()
        out.line("No rule found anything that costs 1% of this scope.")
