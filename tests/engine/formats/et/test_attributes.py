"""A node's thread is found in every schema, and in nodes that are otherwise odd."""

import json

import pytest

from tests.build import et_text, node, open_rank, saved


def tid(value):
    return {"name": "tid", "value": value}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"attrs": [{"name": "fw_tid", "value": 4}, tid(5)]}, "5"),
        ({"attrs": [tid(5), ["tid"], "tid", {"name": "note", "value": "tid"}]}, "5"),
        ({"attrs": [tid("main")], "tid": 6}, "main"),
        ({"attrs": None, "tid": 6}, "6"),
        ({"attrs": []}, "0"),
        ({"attrs": [tid([1] * 1000)]}, json.dumps([1] * 1000)[:100]),
    ],
)
def test_a_node_with_no_parent_goes_under_the_thread_that_it_names(fields, expected):
    text = json.dumps(json.loads(et_text(node(5, "aten::add", 4) | fields)))
    assert open_rank(saved(text)).tracks["tid"].to_list() == [expected]
