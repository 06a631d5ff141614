from pathlib import Path

import click

import et_tui
from et_engine.model.scope import Scope
from et_tui.cli.commands.open import show
from et_tui.console.options import Request, reports, scope_options
from et_tui.console.output import Output

_SAMPLES = {
    "train": ("cpu.kineto.json.gz", "cpu.et.json.gz"),
    "job": ("job",),
    "server": ("server",),
    "recompile": ("recompile",),
    "hang": ("hang",),
}


@click.command("demo")
@click.argument("name", type=click.Choice(list(_SAMPLES)), default="train", metavar="[NAME]")
@scope_options
@reports(csv=False)
def command(name: str, scope: Scope, out: Output) -> None:
    """Open the app on a sample. NAME is one of these.

    \b
      train      three steps of a small transformer, with its memory (the default)
      job        four ranks, whose critical path crosses to a slow line on one
      server     the prefills and decodes of a server that batches requests
      recompile  a model that torch.compile compiles anew in every step
      hang       four ranks, three of which wait for one that is stuck

    \b
    Examples:
      et-tui demo
      et-tui demo job
    """
    package = Path(et_tui.__file__).parent
    # A wheel carries the samples inside the package; a checkout has them beside it.
    folder = package / "samples" if (package / "samples").is_dir() else package.parent / "samples"
    show(Request(tuple(folder / each for each in _SAMPLES[name]), scope, strict=False), out)
