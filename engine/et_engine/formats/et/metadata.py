"""Read the top-level keys of an Execution Trace."""

from typing import Any

import msgspec

from et_engine.formats.kineto import metadata as kineto
from et_engine.model.metadata import Metadata
from et_engine.model.whole_numbers import natural


def metadata_of(header: dict[str, Any]) -> Metadata:
    """An ET+ may also hold the keys of the Kineto trace that it was linked with."""
    return msgspec.structs.replace(
        kineto.metadata_of(header),
        options={},
        schema=kineto.text_of(header.get("schema")),
        pid=natural(header.get("pid")),
        date=kineto.text_of(header.get("time")),
    )
