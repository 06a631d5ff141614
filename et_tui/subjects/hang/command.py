from pathlib import Path
from typing import TYPE_CHECKING

import click

from et_engine.workers import tuning
from et_tui.console.options import TRACE_PATH, reports, strict_option
from et_tui.console.output import Output, warn
from et_tui.console.progress import progress_bar

if TYPE_CHECKING:
    from et_engine.analysis.hang.result import Hang

_MOST_ROWS, _MOST_STACKS, _MOST_FRAMES = 40, 6, 8


@click.command("hang")
@click.argument("paths", metavar="FOLDER...", nargs=-1, required=True, type=TRACE_PATH)
@click.option(
    "--world-size",
    type=click.IntRange(1, 1 << 17),
    metavar="N",
    help="How many ranks the job had. Gloo's dumps do not say.",
)
@strict_option
@reports(csv=False)
def command(paths: tuple[Path, ...], world_size: int | None, strict: bool, out: Output) -> None:
    """Name the ranks that hold up a hung job, from its flight recorder dumps.

    \b
    Examples:
      et-tui hang dumps/
      et-tui hang /tmp/nccl_trace_rank_* --json
    """
    tuning.import_numpy()
    from et_engine.analysis.hang.culprits import find_hang
    from et_engine.job.dumps import open_dumps

    with progress_bar() as progress:
        job = open_dumps(paths, strict=strict, world_size=world_size or 0, progress=progress)
    print_hang(find_hang(job), out)


def print_hang(hang: "Hang", out: Output) -> None:
    from et_tui.subjects.hang import text

    if out.as_json:
        out.json(text.as_json(hang))
    else:
        _print_text(hang, out)
    for warning in hang.warnings:
        warn(warning)


def _print_text(hang: "Hang", out: Output) -> None:
    import polars as pl

    from et_engine.base.words import spell
    from et_tui.subjects.hang import text

    out.paragraph(text.headline(hang), bold=True)
    for sentence in text.reasons(hang):
        out.paragraph(sentence)
    out.line()
    folded = text.fold(hang)
    out.table(pl.DataFrame([text.row(hang, each) for each in folded[:_MOST_ROWS]]), text.COLUMNS)
    if rest := folded[_MOST_ROWS:]:
        out.line(f"... and {len(rest):,} more rows; --json has every rank.")
    for alike in [each for each in folded if text.stacks(each.first)][:_MOST_STACKS]:
        for title, frames in text.stacks(alike.first):
            out.line()
            out.line(f"{spell('Rank', alike.ranks)} {title}:", bold=True)
            for frame in frames[:_MOST_FRAMES]:
                out.line(f"  {frame}")
            if more := frames[_MOST_FRAMES:]:
                out.line(f"  ... and {len(more):,} more")
