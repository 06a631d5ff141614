"""Start the app. Nothing here imports Polars or numpy, so the first picture does not wait."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from et_engine.base.progress import Progress
from et_engine.base.reading_options import AS_RECORDED, ReadingOptions
from et_tui.toolkit.loading import LoadingProgress
from et_tui.toolkit.running import run_screen
from et_tui.toolkit.shell import Shell
from et_tui.toolkit.widgets.view import View

if TYPE_CHECKING:
    from et_engine.model.scope import Scope


def run(
    paths: Sequence[str | Path],
    scope: "Scope",
    *,
    ascii_only: bool = False,
    strict: bool = False,
    options: ReadingOptions = AS_RECORDED,
    follow: bool = False,
) -> int:
    """Explore the traces at `paths`. Returns the exit code; raises TraceError if unusable."""
    label = ", ".join(Path(path).name for path in paths)
    load = follow_traces if follow else load_traces
    return run_screen(
        label, partial(load, paths, scope, strict, options=options), ascii_only=ascii_only
    )


def follow_traces(
    paths: Sequence[str | Path],
    scope: "Scope",
    strict: bool,
    progress: Progress,
    options: ReadingOptions = AS_RECORDED,
) -> Callable[[Shell], View]:
    """As `load_traces`, but the screen waits for files, and takes in more as they are written."""
    from et_engine.analysis.ranks.digest import digest_of
    from et_engine.job.watching import Watcher
    from et_tui.explorer.following import Follower

    watcher = Watcher([*map(Path, paths)], strict=strict, options=options, digest=digest_of)
    return Follower(watcher, ", ".join(map(str, paths)), scope).load(progress)


def load_traces(
    paths: Sequence[str | Path],
    scope: "Scope",
    strict: bool,
    progress: LoadingProgress,
    options: ReadingOptions = AS_RECORDED,
) -> Callable[[Shell], View]:
    """Read the files, off the screen's thread. The result makes the main screen."""
    from et_engine.analysis.ranks.early_digest import early_digest
    from et_engine.job.opening import open_job
    from et_engine.job.treeless import NoTree
    from et_tui.explorer.preview import PreviewingProgress

    previewing = PreviewingProgress(progress)
    try:
        job = open_job(
            paths, strict=strict, options=options, progress=previewing, digest=early_digest
        )
    except NoTree as error:
        from et_tui.console.options import Request
        from et_tui.subjects.openers import opener_for

        request = Request(tuple(error.found.paths), scope, strict, options=options)
        return opener_for(error).load(error.found, request, progress)
    from et_tui.explorer import opening  # Only now: Polars was imported while others read.

    return opening.load(job, scope, lambda: previewing.tree.chosen)
