"""Run every check over a job, a rank at a time."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl

from et_engine.analysis.link_coverage import link_coverage
from et_engine.base.progress import Progress, silent
from et_engine.base.words import spell
from et_engine.formats.registry import format_named
from et_engine.job.across import split
from et_engine.job.consistency import not_one_job
from et_engine.job.job import Job
from et_engine.job.sources import Source
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_engine.store.index import Role
from et_engine.validation.agreement import Agreement
from et_engine.validation.files import check_file, version_of
from et_engine.validation.kernels import check_kernels
from et_engine.validation.ledger import Check, Ledger
from et_engine.validation.nodes import check_nodes
from et_engine.validation.uses import USES, uses_of

_MOST_RANKS_NAMED = 4


@dataclass(frozen=True)
class Validation:
    problems: list[str]
    notes: list[str]
    """Oddities for which the files are not at fault."""
    checks: pl.DataFrame
    """`check`, `status` (passed, failed, or skipped if it had nothing to look at), how many of
    its `unit` were `checked`, and its `problems`."""
    uses: pl.DataFrame
    """`use`, whether it is `available` on every rank, what it `gives`, and else the `option` of
    the profiler that adds it and the ranks that it is `lacking` on, if only some."""
    profiler: str
    """What recorded the trace, and takes those options."""

    @property
    def ok(self) -> bool:
        return not self.problems


def validate(job: Job, scope: Scope, progress: Progress = silent) -> Validation:
    """Files are checked whole. Nodes, kernels and collectives are checked within the scope."""
    ledger, served = Ledger(), {}
    uncovered: list[str] = []
    as_opened, in_ets = Agreement(), Agreement()
    runs = [each for group in job.recordings.values() for each in group if not each.is_capture]
    parts = split(job, scope)
    ranks = [files.place.rank for files, _ in parts]
    has_several = sum(len(r.sources) for group in job.recordings.values() for r in group) > 1
    for done, (files, own) in enumerate(parts):
        progress("checking", done, len(ranks))
        rank = files.place.rank
        trace = job.trace(rank)
        for source in (each for r in files.recordings for each in r.sources):
            within = f" in {source.label}" if has_several else ""
            check_file(source, ledger, within)
            if source.part.role is Role.GRAPH:
                alone = source.trace()
                _check_et(source, alone, trace, own, ledger, within)
                if trace.has_times and scope.step in (None, *alone.steps["step"]):
                    in_ets.add(alone, Scope(step=scope.step), rank)
        check_kernels(trace, own, ledger, f" on rank {rank}" if len(job.ranks) > 1 else "")
        if (coverage := link_coverage(trace, own)) and coverage.share < 1:
            uncovered.append(f"On rank {rank}, {coverage}." if len(ranks) > 1 else f"{coverage}.")
        as_opened.add(trace, own, rank)
        served[rank] = uses_of(trace)
    if mixed := not_one_job([each.main for each in runs]):
        ledger.state(Check.RANKS, mixed)
    else:  # An ET lacks no call, so it is better evidence than the trace that it is linked to.
        (in_ets if all(each.et for each in runs) and in_ets.has_pairs else as_opened).check(ledger)
    if len(ranks) < len(job.ranks) and scope.rank is None:
        ledger.state(Check.RANKS, f"The scope covers only {spell('rank', ranks)}.", fails=False)
    for sentence in uncovered[:_MOST_RANKS_NAMED]:
        ledger.state(Check.SYNTAX, sentence, fails=False)
    if rest := uncovered[_MOST_RANKS_NAMED:]:
        sentence = f"On {len(rest):,} more ranks, some timed ops have no ET node."
        ledger.state(Check.SYNTAX, sentence, fails=False)
    _add_warnings(job, ledger, mixed)

    entries = ledger.entries()
    rows = []
    for check in Check:
        problems = [entry.text for entry in entries if entry.check is check and entry.fails]
        status = "failed" if problems else "passed" if ledger.seen[check] else "skipped"
        rows.append((check.title, status, ledger.seen[check], check.unit, problems))
    schema = pl.Schema(
        {"check": pl.String, "status": pl.String, "checked": pl.Int64, "unit": pl.String}
        | {"problems": pl.List(pl.String)}
    )
    return Validation(
        problems=[entry.text for entry in entries if entry.fails],
        notes=[entry.text for entry in entries if not entry.fails],
        checks=pl.DataFrame(rows, schema, orient="row"),
        uses=_uses(served, format_named(runs[0].main.part.format).how_to_add),
        profiler=runs[0].main.part.metadata.profiler,
    )


def _check_et(
    source: Source, alone: RankTrace, trace: RankTrace, scope: Scope, ledger: Ledger, within: str
) -> None:
    """From the file itself, since a linked trace lacks the nodes that found no event."""
    ids = np.arange(len(alone))
    if not scope.is_whole:
        ids = ids[np.isin(alone.col.source_id, trace.col.source_id[scope.rows(trace)])]
    check_nodes(alone, ids, version_of(source), ledger, within)


def _add_warnings(job: Job, ledger: Ledger, stated: str | None) -> None:
    """What opening the job said, apart from the repairs that each file has answered for."""
    recordings = [each for group in job.recordings.values() for each in group]
    parts = [source.part for each in recordings for source in each.sources]
    repairs = {problem.kind.text for part in parts for problem in part.problems}
    for reason in job.unreadable:
        ledger.state(Check.SYNTAX, reason)
    for warning in job.warnings:
        if warning != stated and not any(text in warning for text in (*repairs, *job.unreadable)):
            ledger.state(Check.SYNTAX, warning, fails=False)


def _uses(served: dict[int, set[str]], options: Mapping[str, str]) -> pl.DataFrame:
    rows = []
    for name, use in USES.items():
        lacking = [rank for rank in served if name not in served[rank]]
        some = spell("rank", lacking) if 0 < len(lacking) < len(served) else None
        option = options.get(name, use.option) if lacking else None
        rows.append((name, not lacking, use.gives, option, some))
    schema = pl.Schema(
        {"use": pl.String, "available": pl.Boolean}
        | dict.fromkeys(("gives", "option", "lacking"), pl.String)
    )
    return pl.DataFrame(rows, schema, orient="row")
