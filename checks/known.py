"""What the checked programs are built to do, and what they measure by themselves."""

from typing import NamedTuple

MIB = 2**20
LAYERS = 4
STEPS = 13
"""One more than the recorder's defaults need."""
TIMED = (2, 3, 4, 5, 6)
CLOCKED = (3, 4, 5)
"""The timed steps in which the recorder neither starts nor stops."""
STEP = 4
"""The one that is looked at alone."""
LEAK_BYTES = 4 * MIB
LOADER_SECONDS = 0.1
LOGGING_SECONDS = 0.008


class Measured(NamedTuple):
    on_gpu: bool
    step_ns: float
    """The mean of `CLOCKED`, by CUDA events or else by the host's clock."""
    loader_ns: float
    """The time in the loader during `STEP`."""
    spike_bytes: int
    """A block that is made and freed as each step begins, and is larger than all the rest."""
    peak_bytes: int | None
    """The CUDA allocator's own peak in `STEP`."""
