import pickle

import numpy as np

from et_engine.arrays.types import NONE
from et_engine.model import side_tables
from et_engine.model.details import CollectiveRecord, Details, Excerpt, Launch, SideTables
from tests.build import (
    et_of,
    et_roots,
    et_text,
    id_of,
    kernel,
    kineto_text,
    launch,
    node,
    op,
    open_rank,
    saved,
    trace_of,
)

PARAMS = "record_param_comms"
IN_KINETO = {"Collective name": "allreduce", "In msg nelems": 8, "Process Group Name": "3"}
IN_ET = {"collective_name": "allreduce", "in_msg_nelems": 8, "pg_name": "3"}


def test_both_formats_give_the_same_row():
    expected = [CollectiveRecord("allreduce", in_elements=8, group="3"), CollectiveRecord()]
    for trace in trace_of(op(PARAMS, 0, 5, **IN_KINETO)), et_of(node(3, PARAMS, 2, **IN_ET)):
        assert side_tables.collective_records(trace, [id_of(trace, PARAMS), NONE]) == expected


def test_a_linked_et_fills_in_what_the_event_lacks():
    event = op(PARAMS, 0, 5, **IN_KINETO, **{"Record function id": 9})
    entry = node(3, PARAMS, 2, rf_id=9, pg_name="other", pg_size=4)
    trace = open_rank(saved(kineto_text(event)), saved(et_text(entry, *et_roots()), "et.json"))
    ids = [id_of(trace, PARAMS)]
    (found,) = side_tables.collective_records(trace, ids)
    assert (found.group, found.group_size) == ("3", 4)
    assert side_tables.are_same_calls(trace, ids) == [True]
    assert {"pg_size", "In msg nelems"} <= set(trace.args(ids)[0])


def test_an_odd_value_loses_no_other():
    args = {"grid": [2.0, "1", 1], "block": "wide", "registers per thread": 32}
    trace = trace_of(launch(0, 1, 1), kernel("k", 2, 1, 1, **args))
    assert side_tables.launches(trace, [id_of(trace, "k")]) == [
        Launch(grid=(2, 1, 1), registers=32)
    ]


def test_each_position_is_read_by_the_format_of_its_own_file():
    trace = trace_of(kernel("a", 0, 1, 1, bytes=10), kernel("b", 2, 1, 2, bytes=20))
    (kineto,) = trace.table.event_details.files
    tables = SideTables([kineto, Details(kineto.text), kineto])
    rows = tables.read(lambda file, at: file.launches(at), [5, 2, NONE, 0, 4])
    assert [row.nbytes for row in rows] == [20, None, None, 10, 10]


def test_an_excerpt_takes_only_its_own_text_to_a_worker():
    def file(prefix):
        nodes = (node(id, f"{prefix}{id}", 2) for id in range(10, 1010))
        return open_rank(saved(et_text(*nodes, *et_roots()))).table.et_details

    tables = SideTables.joined([file("a"), file("b")])
    at = np.array([1002 + 990, 5, NONE, 700, 1002, 5])
    sent = pickle.loads(pickle.dumps(Excerpt(tables, at)))
    names = [each and each.name for each in sent.read(lambda file, at: file.et_nodes(at))]
    assert names == ["b1000", "a15", None, "a710", "b10", "a15"]
    assert len(sent.tables) < len(tables) / 2
