"""What the user says about how to read a trace."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadingOptions:
    """They change what kind a node is and which step it lies in, and never its id."""

    comm: tuple[str, ...] = ()
    """Globs for the names of more kernels that communicate."""
    steps_by: str | None = None
    """A glob for the name of the annotations that mark the steps."""


AS_RECORDED = ReadingOptions()
