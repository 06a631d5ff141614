"""The `et-tui` command: finds the subcommand, and turns errors into one line and exit code 2."""

import difflib
import errno
import importlib
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NoReturn

import click

from et_engine.base.errors import TraceError, exhaustion
from et_engine.base.text import inert
from et_engine.workers import tuning
from et_tui import startup

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@cache
def _modules() -> dict[str, str]:
    """The module of each command, found without importing any."""
    root = Path(__file__).parent.parent
    found = {path.stem: f"cli.commands.{path.stem}" for path in root.glob("cli/commands/[!_]*.py")}
    for path in root.glob("subjects/*/*command.py"):
        name = path.parent.name if path.stem == "command" else path.stem.removesuffix("_command")
        found[name] = f"subjects.{path.parent.name}.{path.stem}"
    return {name.replace("_", "-"): module for name, module in found.items()}


class _Commands(click.Group):
    """Imports a command only when it is used, and takes anything else to be a trace to open."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_modules())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _modules():
            return None
        module = importlib.import_module(f"et_tui.{_modules()[cmd_name]}")
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Wrap each command's first sentence, which click would cut."""
        found = {name: self.get_command(ctx, name) for name in self.list_commands(ctx)}
        with formatter.section("Commands"):
            formatter.write_dl(
                [(name, c.get_short_help_str(200)) for name, c in found.items() if c]
            )

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.list_commands(ctx), "-h", "--help", "--version"):
            near = difflib.get_close_matches(args[0], self.list_commands(ctx), 1, 0.8)
            if near and not ctx.resilient_parsing and not Path(args[0]).exists():
                ctx.fail(f"{args[0]!r} is neither a command nor a file. Did you mean {near[0]}?")
            args = ["open", *args]
        with _errors_as_exits():  # `--help` prints here.
            return super().parse_args(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        if not (words := super().shell_complete(ctx, incomplete)):
            return [CompletionItem(incomplete, type="file")]
        # A shell cannot mix words with its own files, and `tr` must not always become `tree`.
        files = sorted(Path().glob(f"{incomplete}*")) if incomplete else []
        return words + [CompletionItem(file.name) for file in files]

    def invoke(self, ctx: click.Context) -> Any:
        with _errors_as_exits():
            return super().invoke(ctx)


@contextmanager
def _errors_as_exits() -> Iterator[None]:
    """Click would exit 1 on all of these, which means a failed check."""
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:  # As after `| head`.
        _discard(1)
        sys.exit(128 + signal.SIGPIPE)
    except (SystemExit, click.exceptions.Exit):
        raise
    except BaseException as error:  # A panic in Polars is no `Exception`.
        if exhausted := exhaustion(error):
            _fail(exhausted)
        if isinstance(error, TraceError):
            _fail(error)
        if isinstance(error, OSError) and error.errno in _NO_ROOM:
            _discard(1)
            _fail(TraceError(f"Cannot write {error.filename or 'the output'}: {error.strerror}."))
        raise


def _fail(error: TraceError) -> NoReturn:
    try:
        click.echo(f"et-tui: {inert(str(error))}", err=True)
    except OSError:
        _discard(sys.stderr.fileno())
    sys.exit(2)


def _discard(descriptor: int) -> None:
    """Or Python would try again, as it leaves, to write what is buffered."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


def _report_thread_error(failure: threading.ExceptHookArgs) -> None:
    if not exhaustion(failure.exc_value):  # That is for whoever waits on the thread to say.
        threading.__excepthook__(failure)


@click.group(
    cls=_Commands,
    name="et-tui",
    subcommand_metavar="TRACE... | COMMAND [ARGS]...",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="et-tui")
def cli() -> None:
    """Explore PyTorch traces in the terminal.

    A TRACE is a Kineto trace, an Execution Trace (ET) or a Chakra file: plain, compressed, in an
    archive or a folder, or - for standard input. A Kineto trace and an ET of one run are linked.

    \b
    Examples:
      et-tui demo
      et-tui trace.json.gz
      et-tui hotspots trace.json.gz --by kernel --step 3
    """


def main() -> None:
    with _errors_as_exits():
        startup.leave_on_signals()
        # A recorded program gets our own signals and descriptors, with nobody in between.
        if sys.platform == "linux" and tuning.is_capped() and sys.argv[1:2] != ["record"]:
            from et_tui.cli.supervisor import supervise

            supervise()
        startup.prepare_streams()
        threading.excepthook = _report_thread_error
        tuning.tune_command()
        cli(prog_name="et-tui")
