"""Read the attributes of a Chakra file's first message."""

from typing import Any

from et_engine.formats.et import metadata as et
from et_engine.model.metadata import Metadata


def metadata_of(header: dict[str, Any]) -> Metadata:
    """The attributes are the top-level keys of the ET that the file was converted from."""
    return et.metadata_of(header)
