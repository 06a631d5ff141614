"""What a report says. Each section shows an analysis as its own command does."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from et_engine.analysis.critical_path import critical_path
from et_engine.analysis.findings import Diagnosis
from et_engine.analysis.findings.across import job_diagnosis
from et_engine.analysis.gpu.breakdown import gpu_time
from et_engine.analysis.gpu.steps import step_times, steps_in
from et_engine.analysis.hotspots.ranking import hotspots
from et_engine.analysis.memory.usage import memory
from et_engine.analysis.ranks.survey import survey, what_held_up
from et_engine.analysis.roofline.bounds import roofline
from et_engine.analysis.summary import summary
from et_engine.base import units
from et_engine.base.errors import NotRecorded
from et_engine.base.privacy import shareable, without_home
from et_engine.base.text import short_name
from et_engine.browse import bookmarks
from et_engine.browse.tree import Frames, Outline
from et_engine.browse.window import Timeline
from et_engine.job.across import scope_in_job
from et_engine.job.job import Job
from et_engine.model.scope import Scope
from et_engine.model.trace import RankTrace
from et_engine.writers.header import DEVICES, exported
from et_tui.report import pictures
from et_tui.report.blocks import Block, Facts, Heading, Paragraph, reworded, table
from et_tui.report.pictures import BarPart
from et_tui.report.steps import step_blocks
from et_tui.subjects.critical_path import text as path_text
from et_tui.subjects.findings.text import evidence, figures, outlook_text, promise
from et_tui.subjects.memory import text as memory_text
from et_tui.subjects.ranks import text as ranks_text
from et_tui.subjects.roofline import text as roofline_text
from et_tui.subjects.roofline.chart import chart_of
from et_tui.subjects.summary.text import overview
from et_tui.toolkit import columns

_VERDICT_COLOURS = {
    "compute": "compute",
    "communication": "comm",
    "input": "memory",
    "host": "host",
    "launch": "delay",
    "unexplained": "idle",
    "profiler": "idle",
}
_GPU_COLOURS = {
    "compute": "compute",
    "exposed_comm": "comm",
    "exposed_memory": "memory",
    "idle": "idle",
}
_STEPS = (
    columns.STEP,
    columns.time("period_ns", "period"),
    columns.time("dur_ns", "on host"),
    *(columns.time(f"{part}_ns", part.replace("_", " ")) for part in _GPU_COLOURS),
    columns.text("outlier", "note"),
)
_MOST_STEPS = 30


@dataclass(frozen=True)
class Report:
    job: Job
    trace: RankTrace
    scope: Scope
    """Within one rank."""
    top: int
    keep_header: bool
    covers_job: bool = False
    """Whether no rank was asked for, so that the verdict and the findings are those of all."""

    def blocks(self) -> list[Block]:
        """The whole report. A section that the trace cannot fill is named, with the reason."""
        label = self._shareable(self.trace.label)
        blocks = [Heading(f"{label}: {self.scope.describe(self.trace)}", 1), *self._verdict()]
        sections: dict[str, Callable[[], Iterator[Block]]] = {
            "Findings": self._findings,
            "Ranks": self._ranks,
            "Timeline": self._timeline,
            "Steps": self._steps,
            "Critical path": self._path,
            "Ops": lambda: self._hotspots("op"),
            "Kernels": lambda: self._hotspots("kernel"),
            "Modules": lambda: self._hotspots("module"),
            "Source": lambda: self._hotspots("source"),
            "Roofline": self._roofline,
            "Memory": self._memory,
            "Bookmarks": self._bookmarks,
            "Warnings": lambda: (Paragraph(self._shareable(w)) for w in self.job.warnings),
        }
        lacking: dict[str, list[str]] = {}
        for title, section in sections.items():
            try:
                if body := list(section()):
                    blocks += [Heading(title), *body]
            except NotRecorded as error:
                lacking.setdefault(self._shareable(str(error)), []).append(title)
        if lacking:
            reasons = {", ".join(titles): reason for reason, titles in lacking.items()}
            blocks += [Heading("Not recorded"), Facts(reasons)]
        blocks += [Heading("Recording"), *self._recording()]
        return blocks if self.keep_header else [reworded(block, shareable) for block in blocks]

    @cached_property
    def _asked(self) -> Scope:
        """The scope, with the job's ids."""
        return scope_in_job(self.trace, self.scope)

    @cached_property
    def _diagnosis(self) -> Diagnosis:
        scope = replace(self._asked, rank=None) if self.covers_job else self._asked
        return job_diagnosis(self.job, self._asked if self.scope.annotation else scope)

    def _verdict(self) -> Iterator[Block]:
        verdict = self._diagnosis.verdict
        yield Paragraph(verdict.advice, verdict.headline)
        if verdict.ranks:
            yield Paragraph(
                "The verdict and the findings are from the path through all ranks. The timeline "
                f"and the tables of ops are of rank {self.trace.rank}."
            )
        if verdict.parts:
            parts = [
                BarPart(part, ns, _VERDICT_COLOURS[part]) for part, ns in verdict.parts.items()
            ]
            yield pictures.shares(parts, "What the time depends on")
        yield Facts(overview(summary(self.job, self._asked), self.trace))

    def _findings(self) -> Iterator[Block]:
        if text := outlook_text(self._diagnosis.outlook):
            yield Paragraph(text)
        rows = self._diagnosis.findings.rows(named=True)
        for row, (time, share) in zip(rows, figures(rows), strict=True):
            gain = "" if row["gain_ns"] is None else f" (gains {time}, {share})"
            yield Heading(row["title"] + gain, 3)
            yield Paragraph(f"{promise(row)} {evidence(row)} (Node {row['node']}.)".lstrip())
            yield Paragraph(row["suggestion"].replace("`", ""), "Try:")

    def _ranks(self) -> Iterator[Block]:
        if len(self.job.ranks) < 2 or not self.trace.has_times:
            return
        ranks = survey(self.job, self.scope.phase).at_step(self.scope.step)
        yield Paragraph(self._shareable(" ".join(ranks.notes)), ranks_text.headline(ranks))
        if ranks.straggler and len(extra := what_held_up(self.job, ranks, ranks.straggler.rank)):
            yield table(extra.head(self.top), ranks_text.MEANWHILE)
        rows = ranks.rows
        if len(rows) > self.top:
            yield Paragraph(f"The {self.top} latest of {len(rows):,} ranks:")
            rows = rows.sort("late_ns", descending=True, nulls_last=True, maintain_order=True)
        yield table(rows.head(self.top), ranks_text.RANKS)

    def _timeline(self) -> Iterator[Block]:
        lanes = Timeline(Outline(self.trace, Frames.MODULES), self.scope)
        path = critical_path(self.trace, self.scope)
        yield pictures.timeline(self.trace, lanes, path, str if self.keep_header else without_home)
        if (rest := len(lanes.tracks) - pictures.MOST_TRACKS) > 0:
            yield Paragraph(f"{rest:,} more threads and streams, less busy, are not drawn.")

    def _steps(self) -> Iterator[Block]:
        if not (self.trace.has_times and self.trace.table.steps):
            return
        if self.scope.node is None and self.scope.annotation is None:
            yield from step_blocks(self.trace, self.scope)
        if not (self.scope.is_whole or self.scope.runs(self.trace)):
            return
        steps = steps_in(step_times(self.trace), self.trace, self.scope)
        with suppress(NotRecorded):
            steps = gpu_time(self.trace, self.scope).steps
        if len(steps) > _MOST_STEPS:
            yield Paragraph(f"The {_MOST_STEPS} slowest of {len(steps):,} steps:")
            steps = steps.top_k(_MOST_STEPS, by="period_ns").sort("step")
        if len(steps):
            note = pl.when("is_finished").then("outlier").otherwise(pl.lit("unfinished"))
            yield table(steps.with_columns(outlier=note), _STEPS)

    def _path(self) -> Iterator[Block]:
        path = critical_path(self.trace, self.scope)
        if not path.length_ns:
            return
        yield Paragraph("The chain of work in which any delay moves the end.")
        parts = [
            BarPart(kind, ns, pictures.PATH_COLOURS[kind]) for kind, ns in path_text.kinds(path)
        ]
        yield pictures.shares(parts, "The critical path by kind")
        rows, shown = path_text.listing(path, "op")
        yield table(self.trace.place.in_job(rows.head(self.top)), shown)
        yield from map(Paragraph, path.warnings)

    def _hotspots(self, by: str) -> Iterator[Block]:
        """Ranked by the time on the critical path, which is what a change can save."""
        rank_by = "total" if by == "kernel" else "critical"
        rows = hotspots(self.trace, self.scope, by, rank_by if self.trace.has_times else None)
        shown = [replace(columns.NAME, title=by), *columns.HOTSPOTS[1:]]
        if by == "kernel":
            shown = [shown[0], columns.CALLS, columns.TOTAL, columns.CRITICAL]
        if len(rows):
            yield table(rows.head(self.top), shown)

    def _roofline(self) -> Iterator[Block]:
        result = roofline(self.trace, self.scope)
        if len(result.rows):
            device, *totals = roofline_text.headline(result)
            yield Paragraph(" ".join(f"{total}." for total in totals), f"{device}.")
            if chart := chart_of(result):
                yield pictures.roofline(chart)
            yield table(result.rows.head(self.top), roofline_text.columns_of(result.rows))

    def _memory(self) -> Iterator[Block]:
        found = memory(self.trace, self.scope)
        remarks = [memory_text.failures(found.usage), memory_text.growth(found)]
        remarks.append(memory_text.earlier(found))
        peak = f"The peak on {found.usage.device} is {units.size(found.usage.peak_bytes)}"
        yield Paragraph("; ".join([peak, *filter(None, remarks)]) + ".")
        if len(found.live):
            yield table(found.live.head(self.top), memory_text.live_columns("site"))

    def _bookmarks(self) -> Iterator[Block]:
        marks = bookmarks.of_job(self.job, Scope()).drop_nulls("node")
        for name, node, note in marks["name", "node", "note"].rows():
            yield Paragraph(note, f"{short_name(name)} (id {node})")

    def _recording(self) -> Iterator[Block]:
        header = self.trace.header()
        shown = exported(header, self.keep_header)
        if shown:
            yield Facts({key: self._setting(key, value) for key, value in shown.items()})
        rest = len(header) - len(shown)
        left_out = f" Other keys of the header ({rest:,}) were left out: they could name a machine."
        yield Paragraph(f"Written by et-tui.{left_out if rest else ''}")

    def _setting(self, key: str, value: object) -> str:
        if key == DEVICES and isinstance(value, list) and not self.keep_header:
            names = [device.name or "unnamed" for device in self.trace.metadata.devices]
            return ", ".join(f"{names.count(n)} × {n}" for n in dict.fromkeys(names)) or "none"
        if isinstance(value, dict) and not self.keep_header:
            value = {name: each for name, each in value.items() if not isinstance(each, list)}
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def _shareable(self, text: str) -> str:
        """Text that names files, less the host names in those."""
        return text if self.keep_header else shareable(text, self._hosts)

    @cached_property
    def _hosts(self) -> set[str]:
        return self.job.hosts
