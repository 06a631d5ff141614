"""Inputs that hold no call tree, such as memory snapshots and flight recorder dumps."""

from pathlib import Path

import msgspec

from et_engine.base.errors import NotRecorded
from et_engine.job.sources import Source


class Treeless(msgspec.Struct, frozen=True):
    """What was read in place of a job."""

    paths: list[Path]
    sources: list[Source]
    """They may be of several formats."""
    warnings: list[str]
    unreadable: list[str] = msgspec.field(default_factory=list)
    """Why each file that is too damaged to open was left out."""


class NoTree(NotRecorded):
    """None of the inputs has a call tree. A subject may know how to show what was `found`."""

    found: Treeless
