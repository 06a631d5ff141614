"""Any JSON value, anywhere in a node, gives a result or one clear line."""

import copy
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.build import et_roots, node, run, saved, tensor
from tests.engine.analysis.dataflow.programs import SCHEMAS

X, Y = tensor(101, [2, 4]), tensor(102, [2, 4])
GROUPS = ("String", '[{"pg_name": "0", "ranks": [0, 1], "group_size": 2}]', [])
COMM = {"collective_name": "send", "dtype": "Float", "in_msg_nelems": 8, "dst_rank": 1}
COMM |= {"pg_name": "0", "pg_size": 2}
NODES = [
    node(3, "## process_group:init ##", 2, inputs=[GROUPS], scope=7),
    node(4, "aten::relu", 2, inputs=[X], outputs=[Y], op_schema=SCHEMAS["aten::relu"]),
    node(5, "aten::relu_", 2, inputs=[Y], outputs=[Y], op_schema=SCHEMAS["aten::relu_"]),
    node(6, "triton_add", 2, inputs=[Y, X], kernel_backend="triton", kernel_file="k.py"),
    node(7, "record_param_comms", 2, inputs=[X], **COMM),
    node(8, "ncclKernel_SendRecv", 7, **COMM) | {"cat": "kernel", "stream": 7},
    node(9, "aten::item", 2) | {"sync_dep": [8], "inter_thread_dep": 4, "sync_wait_dur": 1},
]
TIMED = [n | {"ts": 10 * n["id"], "inclusive_dur": 5, "exclusive_dur": 5} for n in NODES]
ET_PLUS = {"schema": "1.1.1-chakra.0.0.4", "pid": 1, "nodes": [*TIMED, *et_roots()]}
ODD = [None, True, -1, 0, 2**63, 2**80, 1e300, "", "²", "\x1b", [], [[]], ["a", 1], {}, {"a": 1}]


def places(value, path=()):
    items = value.items() if isinstance(value, dict) else enumerate(value)
    for key, item in items:
        yield (*path, key)
        if isinstance(item, dict | list):
            yield from places(item, (*path, key))


def exercise(place, value, folder):
    document = holder = copy.deepcopy(ET_PLUS)
    for key in place[:-1]:
        holder = holder[key]
    holder[place[-1]] = value
    path = saved(json.dumps(document))
    assert run("validate", path).exit_code in (0, 1, 2)
    assert run("tensors", path).exit_code in (0, 2)
    for to in ("chakra", "et+"):
        assert run("convert", path, "--to", to, "-o", folder / to).exit_code in (0, 2)


@settings(max_examples=30)
@given(st.sampled_from([*places(ET_PLUS)]), st.sampled_from(ODD))
def test_an_odd_value_is_never_a_traceback(tmp_path, place, value):
    exercise(place, value, tmp_path)
