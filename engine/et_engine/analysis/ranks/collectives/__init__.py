"""Communication between ranks: what each collective is, and which are one and the same."""

from et_engine.analysis.ranks.collectives.calls import (
    Collective,
    collective_ids,
    describe,
)
from et_engine.analysis.ranks.collectives.kinds import bus_factor, kind_of

__all__ = ["Collective", "bus_factor", "collective_ids", "describe", "kind_of"]
