"""The `et-tui` command: finds the subcommand, and turns errors into one line and exit code 2."""

import atexit
import difflib
import gc
import importlib
import os
import pkgutil
import signal
import sys
from pathlib import Path
from typing import Any

import click

from et_engine.errors import TraceError
from et_engine.text import inert
from et_tui.cli import commands


class _Commands(click.Group):
    """Imports a command only when it is used, and takes anything else to be a trace to open."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = pkgutil.iter_modules(commands.__path__)
        return sorted(module.name.replace("_", "-") for module in modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}")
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
        return super().parse_args(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[Any]:
        from click.shell_completion import CompletionItem

        if not (words := super().shell_complete(ctx, incomplete)):
            return [CompletionItem(incomplete, type="file")]
        # A shell cannot mix words with its own files, and `tr` must not always become `tree`.
        files = sorted(Path().glob(f"{incomplete}*")) if incomplete else []
        return words + [CompletionItem(file.name) for file in files]

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except TraceError as error:
            click.echo(f"et-tui: {inert(str(error))}", err=True)
            ctx.exit(2)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            # As after `| head`. Click would exit 1, which means a failed check.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(128 + signal.SIGPIPE)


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
    gc.set_threshold(500_000)  # More than the imports make, or a tenth of starting goes on these.
    sys.setswitchinterval(0.001)  # Neither a key nor a reader must wait long for another thread.
    # Leave as on any other error, so that scratch files go when the connection does.
    for number in (signal.SIGHUP, signal.SIGTERM):
        if signal.getsignal(number) == signal.SIG_DFL:  # Under nohup it is ignored, and stays so.
            signal.signal(number, lambda received, _: sys.exit(128 + received))
    atexit.register(gc.freeze)  # Or leaving spends a tenth of a second on last collections.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    cli(prog_name="et-tui")
