"""Entries written as Kineto and the ET observer write them: by format string, with no escaping."""

import json
import re

KINETO_EVENT = b"""
  {
    "ph": "X", "cat": "cpu_op", "name": "%(name)s", "pid": 100, "tid": 100,
    "ts": %(ts)d.000, "dur": 5.000,
    "args": {
      "External id": %(id)d, "Value": %(value)s, "Concrete Inputs": ["1", "%(item)s", ""]
    }
  }"""
ET_NODE = b"""
    {
      "id": %(id)d, "name": "%(name)s", "ctrl_deps": 2,
      "inputs": {"values": [1,"%(item)s"], "shapes": [[],[]], "types": ["Int","String"]},
      "outputs": {"values": [], "shapes": [], "types": []},
      "attrs": [{"name": "tid", "type": "uint64", "value": 1},\
{"name": "Value", "type": "string", "value": %(value)s}]
    }"""
_ET_ROOTS = b"""
    {"id": 2, "name": "[pytorch|profiler|execution_trace|thread]", "ctrl_deps": 1,
     "attrs": [{"name": "tid", "type": "uint64", "value": 1}]},
    {"id": 1, "name": "[pytorch|profiler|execution_trace|process]", "ctrl_deps": 1}"""


def entry(form, number, name=None, value=b"7", item=b"x"):
    """The `number`th op of a "kineto" or "et" file."""
    fields = {b"name": name or b"op%d" % number, b"value": value, b"item": item}
    fields |= {b"id": number + 3, b"ts": 1_000_000 + 10 * number}
    return (KINETO_EVENT if form == "kineto" else ET_NODE) % fields


def document(form, body):
    """A file around entries that are already joined. Its last key is `last`."""
    if form == "kineto":
        return b'{\n  "schemaVersion": 1,\n  "traceEvents": [%s\n  ],\n  "last": 1\n}' % body
    head = b'{\n  "schema": "1.1.1-chakra.0.0.4", "pid": 100,\n  "nodes": ['
    return head + b'%s,%s\n  ],\n  "last": 1\n}' % (_ET_ROOTS, body)


def clean(form, count):
    return document(form, b",".join(entry(form, number) for number in range(count)))


def ops_of(trace):
    """Each op as read back: its name, its value and its item."""
    ids = trace.nodes.filter(kind="op")["id"].to_list()
    if trace.kind == "kineto":
        rest = [(args["Value"], args["Concrete Inputs"][1]) for args in trace.args(ids)]
    else:
        rest = [(node.attrs["Value"], node.inputs[1].value) for node in trace.et_nodes(ids)]
    return [(trace.name(node), *more) for node, more in zip(ids, rest, strict=True)]


def by_text(counts):
    """Counts by kind of problem, in the form that `counted` gives."""
    return {kind.text: count for kind, count in counts.items()}


def counted(warnings):
    """Each warning's count, by its sentence."""
    found = (re.fullmatch(r"(.*?) \((once|[\d,]+)(?: times)?, .*", each) for each in warnings)
    return {m[1]: 1 if m[2] == "once" else int(m[2].replace(",", "")) for m in found}


def entry_ends(text):
    """The entries of a valid ASCII file, each with the position after it, by Python's own JSON."""
    text, decoder = text.decode("ascii"), json.JSONDecoder()
    at, found = re.search(r'"(traceEvents|nodes)":\s*\[\s*', text).end(), []
    while text[at] == "{":
        value, end = decoder.raw_decode(text, at)
        found.append((value, end))
        at = re.compile(r"[\s,]*").match(text, end).end()
    return found
