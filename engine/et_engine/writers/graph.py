"""Write a scope as a graph: who called whom, and whose tensors each op read."""

import re
from collections.abc import Callable, Iterator
from typing import Any
from xml.sax.saxutils import escape

import polars as pl

from et_engine.analysis.dataflow import dataflow, has_tensors
from et_engine.arrays.types import Ints
from et_engine.arrays.vectors import batched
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
_ON_DEVICE = [kind.label for kind in DEVICE | {Kind.STREAM}]
_BATCH = 32_768


def write_dot(ranks: ScopedRanks, export: Export) -> int:
    """Return how many nodes were written."""
    count = 0
    with writing_text(export.path, export.force) as file:
        file.write('digraph trace {\n  rankdir="LR";\n  node [shape="box"];\n')
        for trace, scope in ranks:
            ids = scope.ids(trace)
            for nodes in _nodes(trace, ids, lambda name: _dot_name(export.text(name))):
                file.write(_lines(nodes, _dot_node(nodes)))
            for edges in _edges(trace, ids).iter_slices(_BATCH):
                file.write(_lines(edges, _dot_edge(edges)))
            count += len(ids)
        file.write("}\n")
    return count


def _dot_name(name: str) -> str:
    name = inert(name)
    return _dot_text(name if len(name) <= _LONGEST_LABEL else name[:_LONGEST_LABEL] + "...")


def _dot_text(text: str) -> str:
    """Graphviz reads backslashes and HTML entities within a label."""
    return inert(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def _dot_node(nodes: pl.DataFrame) -> pl.Expr:
    time = _spelled(nodes["dur_ns"], lambda ns: f"\\n{duration(ns)}").fill_null("")
    style = pl.when(pl.col("kind").is_in(_ON_DEVICE)).then(pl.lit(', style="rounded"'))
    return pl.format(
        '  n{} [label="{}{}", class="{}"{}];\n', "id", "name", time, "kind", style.fill_null("")
    )


def _dot_edge(edges: pl.DataFrame) -> pl.Expr:
    look = pl.format(', color="blue", label="{}"', _spelled(edges["tensor"], _dot_text))
    look = look.fill_null(', color="gray"')
    return pl.format('  n{} -> n{} [class="{}"{}];\n', "source", "target", "relation", look)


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
            for nodes in _nodes(trace, ids, lambda name: _xml_text(export.text(name))):
                line = pl.format('<node id="n{}">{}</node>\n', "id", _data(_NODE_KEYS))
                file.write(_lines(nodes, line))
            for edges in _edges(trace, ids).iter_slices(_BATCH):
                escaped = edges.with_columns(_spelled(edges["tensor"], _xml_text))
                form = '<edge source="n{}" target="n{}">{}</edge>\n'
                file.write(_lines(escaped, pl.format(form, "source", "target", _data(_EDGE_KEYS))))
            count += len(ids)
        file.write("</graph>\n</graphml>\n")
    return count


def _xml_text(text: str) -> str:
    return escape(_NOT_XML.sub("?", inert(text)))


def _data(keys: dict[str, str]) -> pl.Expr:
    """An element for each of these columns that is not null."""
    elements = (pl.format(f'<data key="{key}">{{}}</data>', key) for key in keys)
    return pl.concat_str(elements, ignore_nulls=True)


def _nodes(trace: RankTrace, ids: Ints, spell: Callable[[str], str]) -> Iterator[pl.DataFrame]:
    """Batches of rows, with the job's ids and with names as `spell` gives them."""
    names = pl.Series(list(map(spell, trace.names)), dtype=pl.String)
    for batch in batched(ids, _BATCH):
        frame = trace.place.in_job(trace.frame(batch))
        yield frame.with_columns(name=names.gather(trace.col.name[batch]))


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


def _spelled(values: pl.Series, spell: Callable[[Any], str]) -> pl.Expr:
    """`spell` sees each value once. Nulls stay."""
    found = values.drop_nulls().unique()
    texts = pl.Series(list(map(spell, found.to_list())), dtype=pl.String)
    return pl.col(values.name).replace_strict(found, texts, default=None, return_dtype=pl.String)


def _lines(rows: pl.DataFrame, line: pl.Expr) -> str:
    text: str = rows.select(line.str.join("")).item()
    return text
