"""The flags of a replay. The command takes them, and so does the app's prompt."""

import functools
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import click

from et_engine.base.errors import TraceError
from et_engine.replay.protocol import CASTABLE, MODES, Settings


@dataclass(frozen=True)
class Flags:
    """What was asked for: only the settings that were named, and the files to write."""

    changes: dict[str, Any] = field(default_factory=dict)
    export: Path | None = None
    profile: Path | None = None
    force: bool = False

    def over(self, settings: Settings) -> Settings:
        return replace(settings, **self.changes)


def _bytes(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([KMGT]?)(?:i?B)?", text, re.IGNORECASE)
    if match is None:
        raise click.BadParameter("give a size, such as 512M or 8G.")
    return int(float(match[1]) * 1024 ** " KMGT".index(match[2].upper() or " "))


_FILE = click.Path(dir_okay=False, path_type=Path)
_OPTIONS = (
    click.option(
        "--device", metavar="D", help="cpu, cuda or cuda:N. By default, the kind recorded if here."
    ),
    click.option("--threads", type=int, metavar="N", help="CPU threads for each rank."),
    click.option("--dtype", type=click.Choice(CASTABLE), help="Replace the floating-point types."),
    click.option("--warmup", type=int, metavar="N", help=f"Untimed passes: {Settings.warmup}."),
    click.option(
        "--iterations", type=int, metavar="N", help=f"Timed passes: {Settings.iterations}."
    ),
    click.option("--seed", type=int, metavar="N", help="For the made-up contents of tensors."),
    click.option("--tf32/--no-tf32", default=None, help="Allow TF32. By default, as recorded."),
    click.option("--autotune/--no-autotune", default=None, help="Let cuDNN try its algorithms."),
    click.option("--mode", type=click.Choice(MODES), help="Only compute, or only communication."),
    click.option("--python", metavar="PATH", help="Run in this interpreter; it needs only torch."),
    click.option(
        "--import", "imports", multiple=True, metavar="MODULE", help="Load and allow its ops."
    ),
    click.option(
        "--timeout", type=float, metavar="S", help=f"Seconds for one op: {Settings.timeout}."
    ),
    click.option(
        "--memory-limit", callback=_bytes, metavar="SIZE", help="By default, what is free."
    ),
    click.option("--split/--no-split", default=None, help="Run in parts what does not fit."),
    click.option("--export", type=_FILE, metavar="FILE", help="Write the ops as a Python script."),
    click.option("--profile", type=_FILE, metavar="FILE", help="Write a trace of the replay."),
    click.option("--force", is_flag=True, help="Let those two replace a file, but never an input."),
)


def replay_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags; the command receives them as `flags`."""

    @functools.wraps(command)
    def wrapper(export: Path | None, profile: Path | None, force: bool, **rest: Any) -> Any:
        values = {each.name: rest.pop(each.name) for each in fields(Settings)}
        changes = {name: value for name, value in values.items() if value not in (None, ())}
        return command(flags=Flags(changes, export, profile, force), **rest)

    for option in reversed(_OPTIONS):
        option(wrapper)
    return wrapper


@click.command(add_help_option=False)
@replay_options
def _parser(flags: Flags) -> Flags:
    return flags


def parse(text: str) -> Flags:
    """Flags as they were typed into a prompt."""
    try:
        words = [str(Path(w).expanduser()) if w[:2] == "~/" else w for w in shlex.split(text)]
        flags: Flags = _parser.invoke(_parser.make_context("replay", words))
    except (click.ClickException, ValueError) as error:
        cause = error.format_message() if isinstance(error, click.ClickException) else f"{error}."
        raise TraceError(cause, "`et-tui replay --help` lists the flags.") from error
    return flags


def spelled(settings: Settings) -> str:
    """The flags that give these settings. It is empty for the defaults."""
    words: list[str] = []
    for each in fields(Settings):
        value, name = getattr(settings, each.name), each.name.replace("_", "-")
        if value == each.default:
            continue
        if isinstance(value, bool):
            words.append(f"--{name}" if value else f"--no-{name}")
        elif each.name == "imports":
            words += [word for module in value for word in ("--import", module)]
        else:
            words += [f"--{name}", str(value)]
    return shlex.join(words)
