"""Replay, and put the script and the profile where the user asked for them."""

import tempfile
from collections.abc import Iterable
from pathlib import Path

import msgspec

from et_engine.base.privacy import json_without_home, without_home
from et_engine.base.progress import Progress
from et_engine.replay.outputs import paths_by_rank
from et_engine.replay.protocol import Settings
from et_engine.replay.run import Run
from et_engine.replay.runner import Replayer
from et_engine.replay.selection import ReplaySelection
from et_engine.writers.existing import check_folder, check_outputs
from et_engine.writers.files import writing
from et_engine.writers.header import marked
from et_tui.subjects.replay.flags import Flags


def replay_with_outputs(
    replayer: Replayer,
    selection: ReplaySelection,
    settings: Settings,
    flags: Flags,
    progress: Progress,
    inputs: Iterable[Path] = (),
) -> Run:
    """`inputs` are the paths that the user gave, beside the selection's own files."""
    asked = [path for path in (flags.export, flags.profile) if path]
    for path in asked:
        check_folder(path)
    outputs = [each for path in asked for each in paths_by_rank(path, selection).values()]
    check_outputs(outputs, [*inputs, *selection.paths], flags.force)
    with tempfile.TemporaryDirectory(prefix="et-tui-") as scratch:
        script = Path(scratch, "script") if flags.export else None
        profile = Path(scratch, "profile") if flags.profile else None
        run = replayer.replay(
            selection, settings, export=script, profile=profile, progress=progress
        )
        kinds = ((script, flags.export, _script), (profile, flags.profile, _profile))
        for draft, wanted, finish in kinds:
            if draft and wanted:
                for rank, path in paths_by_rank(draft, selection).items():
                    if path.exists():  # A rank may have nothing to replay.
                        with writing(paths_by_rank(wanted, selection)[rank], flags.force) as file:
                            file.write(finish(path.read_bytes()))
    return run


def _script(text: bytes) -> bytes:
    return without_home(text.decode()).encode()


def _profile(text: bytes) -> bytes:
    mark = msgspec.json.encode(marked({}, "replay_profile"))
    return mark[:-1] + b"," + json_without_home(text.partition(b"{")[2])
