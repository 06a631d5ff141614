"""Chakra's protobuf files."""
