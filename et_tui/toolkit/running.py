"""Run a screen in the terminal. Nothing here imports Polars or numpy, which would delay it."""

import locale
import os
import signal
import sys
import traceback
from collections.abc import Callable
from types import FrameType

from et_engine.workers import tuning
from et_tui.toolkit.loading import Load, Loading, LoadingProgress
from et_tui.toolkit.shell import Shell
from et_tui.toolkit.terminal import Terminal
from et_tui.toolkit.widgets.view import View

_SECONDS_TO_LEAVE = 5


def run_screen(label: str, load: Load, *, ascii_only: bool = False) -> int:
    """Show progress while `load` runs, then the screen that it makes, until the user quits."""

    def prepare(progress: LoadingProgress) -> Callable[[Shell], View]:
        tuning.import_numpy()
        build = load(progress)
        tuning.tune_loaded_app()
        return build

    _claim_the_terminal()
    _end_soon_after_a_hang_up()
    terminal = Terminal(lambda shell: Loading(shell, label, prepare), ascii_only or not _utf8())
    shell = terminal.shell
    with shell.at_exit:
        terminal.run()
    for fault in shell.tasks.faults:
        traceback.print_exception(fault)
    if shell.tasks.faults:
        return 1
    if shell.failure:
        raise shell.failure
    return terminal.return_code or 0


def _claim_the_terminal() -> None:
    """Textual reads keys from descriptor 0 and draws on stderr. Either may have been redirected."""
    if not os.isatty(0):  # The trace may be coming down this pipe.
        sys.stdin = os.fdopen(os.dup(0))
        os.dup2(os.open(os.ttyname(1), os.O_RDONLY | os.O_NOCTTY), 0)
    if not sys.stderr.isatty():
        sys.__stderr__ = sys.__stdout__  # type: ignore[misc]


def _end_soon_after_a_hang_up() -> None:
    """Textual's threads can outlive a terminal that is gone, one of them spinning on its input."""

    def hung_up(number: int, frame: FrameType | None) -> None:
        signal.alarm(_SECONDS_TO_LEAVE)
        sys.exit(128 + number)

    signal.signal(signal.SIGHUP, hung_up)  # Even under nohup: nobody can come back to this screen.


def _utf8() -> bool:
    """Whether the locale promises UTF-8. Python hides `LANG=C` by switching to UTF-8 itself."""
    if sys.flags.utf8_mode and "PYTHONUTF8" not in os.environ:
        return {"C", "POSIX"}.isdisjoint([os.environ.get("LC_ALL"), os.environ.get("LANG")])
    return locale.getencoding().upper() == "UTF-8"
