"""What a format declares and does.

Every format's `format.py` is imported to tell what a file is, so it imports its reader only within
`read`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from et_engine.model.metadata import Metadata
from et_engine.store.index import Role

if TYPE_CHECKING:
    from et_engine.build.tree import BuiltPart
    from et_engine.formats.content import Content
    from et_engine.formats.output import PartWriter


class Format(ABC):
    name: str
    """That of its package. Users see it as a trace's `kind`."""
    description: str
    """Continues "This file is", as in "a Kineto trace"."""
    role = Role.TIMELINE
    suffixes: tuple[str, ...] = ()
    """How its files' names end, before any compression. No file is told by its name: these only
    say which files deeper in a folder to mention, and which unreadable ones were meant as ranks."""
    reads_document = False
    """Whether `recognises` takes `Content.document`. That uses up bytes, so it is asked last."""
    knows_ranks = True
    """If not, a part's rank is only its place in its file, and the job numbers on across files."""
    how_to_add: Mapping[str, str] = {}
    """Its profiler's options, if not torch's: for each of `validation.uses.USES`, and for each
    key of `analysis.how_to_add`."""
    instead = ""
    """With no tree: what to run, for the error of a command that needs one."""
    lies_beside_traces = False
    """With no tree: whether its files belong among traces, and are passed over with no warning."""

    @abstractmethod
    def resembles(self, head: bytes) -> bool:
        """Whether a file that begins with these bytes, 4 KiB at most, seems to be one of these."""

    def recognises(self, content: Content) -> bool:
        """Whether to read this file. Override it if the first bytes do not settle that."""
        return self.resembles(content.head)

    @abstractmethod
    def read(self, content: Content, out: PartWriter) -> Iterable[BuiltPart]:
        """Set `out.header`. Then, for each rank, store its columns in `out` and yield its table.

        What was repaired or dropped goes to `content.problems`. If nothing can be read, raise
        `Unreadable` or yield nothing.
        """

    def read_header(self, content: Content) -> dict[str, Any] | None:
        """As much of the header as comes before the events; None if that is not whole."""
        return {}

    def metadata_of(self, header: dict[str, Any]) -> Metadata:
        return Metadata()

    def version_fault(self, header: dict[str, Any]) -> str | None:
        """For validation: what is wrong with the version that the file states, if anything."""
        return None
