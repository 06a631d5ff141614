"""Write a scope as a graph: who called whom, and whose tensors each op read."""

import re
from collections.abc import Iterator
from typing import Any
from xml.sax.saxutils import escape

import polars as pl

from et_engine.analysis.dataflow import dataflow, has_tensors
from et_engine.arrays.types import Ints
from et_engine.base.text import inert
from et_engine.base.units import duration
from et_engine.model.schema import DEVICE, Kind
from et_engine.model.trace import RankTrace
from et_engine.writers.files import Export, writing_text
from et_engine.writers.ranks import ScopedRanks

_NODE_KEYS = {"name": "string", "kind": "string"} | dict.fromkeys(
    ("rank", "step", "source_id", "start_ns", "dur_ns", "self_ns", "device_ns"), "long"
)
_EDGE_KEYS = {"relation": "string", "tensor": "string"}
_NOT_XML = re.compile("[\ufffe\uffff]")
_LONGEST_LABEL = 120  # Graphviz refuses a quoted string of 16 KB, and a kernel's name can be one.
_ON_DEVICE = {kind.label for kind in DEVICE | {Kind.STREAM}}
_BATCH = 65_536


def write_dot(ranks: ScopedRanks, export: Export) -> int:
    """Return how many nodes were written."""
    count = 0
    with writing_text(export.path, export.force) as file:
        file.write('digraph trace {\n  rankdir="LR";\n  node [shape="box"];\n')
        for trace, scope in ranks:
            ids = scope.ids(trace)
            file.writelines(map(_dot_node, _rows(trace, ids, export)))
            for source, target, relation, tensor in _edges(trace, ids).iter_rows():
                look = f', color="blue", label={_quoted(tensor)}' if tensor else ', color="gray"'
                file.write(f'  n{source} -> n{target} [class="{relation}"{look}];\n')
            count += len(ids)
        file.write("}\n")
    return count


def _dot_node(row: dict[str, Any]) -> str:
    name = inert(row["name"])
    lines = [name if len(name) <= _LONGEST_LABEL else name[:_LONGEST_LABEL] + "..."]
    if row["dur_ns"] is not None:
        lines.append(duration(row["dur_ns"]))
    style = ', style="rounded"' if row["kind"] in _ON_DEVICE else ""
    return f'  n{row["id"]} [label={_quoted(*lines)}, class="{row["kind"]}"{style}];\n'


def write_graphml(ranks: ScopedRanks, export: Export) -> int:
    """Return how many nodes were written."""
    count = 0
    with writing_text(export.path, export.force) as file:
        file.write('<?xml version="1.0" encoding="UTF-8"?>\n')
        file.write('<graphml xmlns="http://graphml.graphdrawing.org/xmlns">\n')
        for owner, keys in (("node", _NODE_KEYS), ("edge", _EDGE_KEYS)):
            for key, kind in keys.items():
                file.write(
                    f'<key id="{key}" for="{owner}" attr.name="{key}" attr.type="{kind}"/>\n'
                )
        file.write('<graph id="trace" edgedefault="directed">\n')
        for trace, scope in ranks:
            ids = scope.ids(trace)
            for row in _rows(trace, ids, export):
                file.write(f'<node id="n{row["id"]}">{_data(row, _NODE_KEYS)}</node>\n')
            for row in _edges(trace, ids).iter_rows(named=True):
                ends = f'source="n{row["source"]}" target="n{row["target"]}"'
                file.write(f"<edge {ends}>{_data(row, _EDGE_KEYS)}</edge>\n")
            count += len(ids)
        file.write("</graph>\n</graphml>\n")
    return count


def _rows(trace: RankTrace, ids: Ints, export: Export) -> Iterator[dict[str, Any]]:
    for first in range(0, len(ids), _BATCH):
        frame = trace.place.in_job(trace.frame(ids[first : first + _BATCH]))
        yield from export.frame(frame).iter_rows(named=True)


def _edges(trace: RankTrace, ids: Ints) -> pl.DataFrame:
    """Among these nodes: `source` and `target` (the job's ids), `relation` and `tensor`."""
    calls = pl.DataFrame({"source": trace.col.parent[ids], "target": ids}).cast(pl.Int64)
    found = [calls.with_columns(relation=pl.lit("calls"), tensor=pl.lit(None, pl.String))]
    if has_tensors(trace):
        edges = dataflow(trace).edges.select(
            source="producer", target="node", relation=pl.lit("data"), tensor="label"
        )
        found.append(edges.unique(["source", "target"], keep="first", maintain_order=True))
    inside = pl.Series(ids, dtype=pl.Int64).implode()
    edges = pl.concat(found).filter(pl.col("source").is_in(inside), pl.col("target").is_in(inside))
    return edges.with_columns(pl.col("source", "target") + trace.place.first_id)


def _quoted(*lines: str) -> str:
    """Graphviz reads backslashes and HTML entities within a label."""
    plain = (inert(line).replace("\\", "\\\\").replace('"', '\\"') for line in lines)
    return '"' + "\\n".join(plain).replace("&", "&amp;") + '"'


def _data(row: dict[str, Any], keys: dict[str, str]) -> str:
    texts = {key: _NOT_XML.sub("?", inert(str(row[key]))) for key in keys if row[key] is not None}
    return "".join(f'<data key="{key}">{escape(text)}</data>' for key, text in texts.items())
