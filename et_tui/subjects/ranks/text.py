"""How ranks and collectives are shown, by the commands and the pane alike."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from et_engine.base import units
from et_engine.base.text import short_name
from et_engine.base.words import some, spell
from et_tui.toolkit import columns
from et_tui.toolkit.columns import Column
from et_tui.toolkit.widgets.lines import cut

if TYPE_CHECKING:
    import polars as pl

    from et_engine.analysis.mending import MendedStep
    from et_engine.analysis.ranks.overview import Ranks
    from et_engine.analysis.ranks.pipeline import PipelineStage

_LONGEST_NAME = 48  # Cells, in a sentence.


def _rate(bytes_a_second: float | None) -> str:
    """In powers of ten, as nccl-tests and data sheets have it."""
    if bytes_a_second is None:
        return units.UNKNOWN
    power = 3 if bytes_a_second >= 999.5e6 else 2 if bytes_a_second >= 999.5e3 else 1
    value = bytes_a_second / 1000**power
    return f"{value:,.{0 if value >= 99.95 else 1 if value >= 9.995 else 2}f} {' kMG'[power]}B/s"


STEP_TIME = columns.time("step_ns", "step")
WAIT = columns.time("wait_ns", "waits")
LATE = columns.time("late_ns", "late")
RANKS = (
    columns.RANK,
    STEP_TIME,
    WAIT,
    LATE,
    columns.time("compute_ns", "compute"),
    columns.time("comm_ns", "comm"),
    columns.time("memory_ns", "copies"),
    columns.time("idle_ns", "idle"),
)
COLLECTIVES = (
    columns.STEP,
    Column("kind", "collective", columns.plain, "left", width=14, flex=1, keep=True),
    columns.nbytes("bytes", "size"),
    columns.time("wait_ns", "wait"),
    Column("last_rank", "last", width=4),
    columns.time("transfer_ns", "transfer"),
    Column("busbw", "bus bw", _rate, width=9),
    Column("algbw", "alg bw", _rate, width=9),
    columns.number("ranks", "ranks", 5),
    columns.text("group", "group", 5),
    columns.DURATION,
    columns.RANK,
)
MEANWHILE = (
    replace(columns.NAME, title="what it did meanwhile"),
    columns.time("extra_ns", "extra"),
    columns.time("self_ns", "its own"),
    columns.time("others_ns", "others"),
    columns.text("place", "on", 4),
)
STAGES = (
    Column("stage", "stage", width=5),
    columns.text("ranks", "ranks", 16),
    columns.time("busy_ns", "busy"),
    columns.time("bubble_ns", "bubble"),
    columns.fraction("bubble_share", "of the step"),
)
LOWER_BOUND = "Where ranks are missing, a transfer may hide a wait: its bandwidth is a lower bound."


def filled(shown: tuple[Column, ...], frame: "pl.DataFrame") -> list[Column]:
    """Those of the columns that have a value in some row. A run with no copies needs no column."""
    known = [column for column in shown if frame[column.key].is_not_null().any()]
    return [column for column in known if column.key != "memory_ns" or frame["memory_ns"].sum()]


def headline(ranks: "Ranks") -> str:
    """Who is waited for, in a sentence. Before it, if so, that the files are not one job."""
    if sizes := some([f"{size:,}" for size in ranks.worlds]):
        return f"Not one job: the files state world sizes {sizes}. {_who_is_late(ranks)}"
    return _who_is_late(ranks)


def outlook(mended: "MendedStep") -> str:
    """What mending the slow ranks would buy."""
    whole = "a typical step" if mended.steps else "the trace"
    if len(mended.steps) == 1:
        whole = f"step {mended.steps[0]}"
    before = units.duration(mended.recorded_ns)
    after = units.duration(mended.predicted_ns)
    change = f"stay at {before}" if after == before else f"go from {before} to about {after}"
    if mended.if_waits_ns is not None:
        low, high = map(units.duration, sorted((mended.predicted_ns, mended.if_waits_ns)))
        change = f"go from {before} to between {low} and {high}"
    said = f"With {spell('rank', mended.ranks)} at the others' pace, {whole} would {change}."
    return f"{said} {mended.doubt}" if mended.doubt else said


def unknown_outlook(error: object = None) -> str:
    why = error or "No whole collective ties the ranks in these files."
    return f"What mending that would buy is unknown. {why}"


def stage_rows(stages: "list[PipelineStage]") -> "pl.DataFrame":
    """The rows that `STAGES` shows."""
    import polars as pl

    return pl.DataFrame(
        stage._asdict() | {"ranks": spell("rank", stage.ranks).partition(" ")[2]}
        for stage in stages
    )


def _who_sets_the_pace(ranks: "Ranks") -> str | None:
    """None if the job is no pipeline. In one, a late stage need not be slow."""
    from et_engine.analysis.ranks import pipeline

    stages = pipeline.stages(ranks)
    if (setter := pipeline.pace_setter(stages)) is None:
        return None
    if not (slow := pipeline.slow_ranks(ranks)):
        return f"No straggler: none of the pipeline's {len(stages):,} stages works steadily longer."
    who = f"Stage {setter.stage} ({spell('rank', slow)}) sets"
    if slow != setter.ranks:
        who = f"{spell('Rank', slow)} in stage {setter.stage} {'set' if slow[1:] else 'sets'}"
    busy, share = units.duration(setter.busy_ns), units.share(1 - setter.bubble_share)
    return f"{who} the pipeline's pace: busy {busy}, {share} of the step."


def _who_is_late(ranks: "Ranks") -> str:
    if sentence := _who_sets_the_pace(ranks):
        return sentence
    if found := ranks.straggler:
        each = " a step" if len(ranks.steps) > 1 else ""
        whole = "step" if ranks.steps else "trace"
        others = sorted(other.rank for other in ranks.stragglers[1:])
        return (
            f"Rank {found.rank} is the straggler: it comes {units.duration(found.late_ns)} late"
            f"{each}, {units.share(found.share)} of the {whole}."
            + (f" Also late: {spell('rank', others)}." if others else "")
        )
    if ranks.calls["match"].is_null().all():
        return "No straggler can be named."
    if ranks.worst_step:
        rank, step, late = ranks.worst_step
        return (
            f"No steady straggler, but rank {rank} is {units.duration(late)} late in step {step}."
        )
    return "No straggler: no rank is steadily late."


def extra_work(meanwhile: "pl.DataFrame") -> str:
    """The first rows of `what_held_up`, in a line."""
    rows = meanwhile["name", "extra_ns"].head(3).rows()
    return ", ".join(
        f"+{units.duration(extra)} in {cut(short_name(name), _LONGEST_NAME)}"
        for name, extra in rows
    )


def about(call: dict[str, Any]) -> str:
    """What a row of `Ranks.calls` is, as far as the trace says."""
    words = [call["kind"], call["bytes"] and units.size(call["bytes"])]
    words += [call["peer"] is not None and f"with rank {call['peer']}"]
    words += [call["group"] and f"group {call['group']}"]
    words += [call["group_size"] and f"{call['group_size']:,} ranks"]
    words += [call["sequence"] is not None and f"number {call['sequence']}"]
    return ", ".join(filter(None, words))


def waiting(call: dict[str, Any]) -> str:
    """How a row of `Ranks.calls` splits into waiting and transfer."""
    if call["match"] is None:
        return "unknown: it has no partner in these files"
    transfer = f"{units.duration(call['transfer_ns'])} of transfer"
    if not call["wait_ns"]:
        return f"none, {transfer}"
    return f"{units.duration(call['wait_ns'])} for rank {call['last_rank']} (@), then {transfer}"
