"""The reader stores a Chakra file's nodes as an ET's JSON, so the side tables are an ET's."""

from et_engine.formats.et.details import EtDetails

DETAILS = EtDetails
