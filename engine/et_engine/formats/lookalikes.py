"""Say what a file is that no format reads."""

import re

from et_engine.base.problems import ProblemKind, damage, oddity
from et_engine.formats.archives import CHECKPOINT

_TRACE_START = rb'\s*\{\s*"schema(Version)?"'
_LOOKALIKES = {
    rb"\s*\Z": "is empty.",
    rb"NVIDIA Nsight|QDSTRM": "is a raw Nsight Systems capture: make a report with QdstrmImporter.",
    rb"NVR\0": "is an Nsight Compute report.",
    rb"SQLite format 3": "is an SQLite database, but no export of Nsight Systems.",
    rb"\x80[\x02-\x05]": "is a Python pickle, such as a data set or a checkpoint.",
    rb".{12,40}brain\.Event:": "is a TensorBoard event file.",
    CHECKPOINT: "is a PyTorch checkpoint.",
    rb"PAR1": "is a Parquet file.",
    rb"BZh\d": "is compressed with bzip2: unpack it first.",
    rb"\xfd7zXZ": "is compressed with xz: unpack it first.",
    rb"version https://git-lfs": "is a Git LFS pointer: fetch the file with `git lfs pull`.",
    rb"\s*(?i:<!doctype html|<html)": "is an HTML page.",
    rb"\s*\[\s*\[\s*-?\d": "is a memory timeline export.",
    rb'\s*\{\s*"workload_graph"': "is a JSON graph for Chakra's C++ feeder.",
    rb"\n.{1,16}/(host|device):": "is an XPlane profile from XLA or TensorFlow.",
    rb"\n(?!\s*[{\[]).*[\x00-\x08]": "looks like a Perfetto protobuf trace.",
}
"""What a file is, by how it begins. The first pattern that fits wins."""


def begins_as_json_trace(head: bytes) -> bool:
    return re.match(_TRACE_START, head) is not None


def describe(head: bytes, otherwise: str = "is not a PyTorch trace.") -> ProblemKind:
    if begins_as_json_trace(head):
        return damage("no-whole-event", "ends before its first event.")
    fitting = (what for pattern, what in _LOOKALIKES.items() if re.match(pattern, head, re.DOTALL))
    return oddity("not-a-trace", next(fitting, otherwise))
