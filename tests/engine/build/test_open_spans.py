from tests.build import annotation, et_of, node, op, step, trace_of


def parents(trace):
    rows = trace.nodes.filter(trace.nodes["depth"] > 2).select("name", "parent").rows()
    return [(name, trace.name(parent)) for name, parent in rows]


def test_an_open_send_is_a_leaf_with_no_self_time():
    trace = trace_of(
        step(1, 0, 100_000),
        op("c10d::send", 1_000, 4_000),
        annotation("gloo:send", 4_000, 60_000),
        op("c10d::recv_", 6_000, 2_000),
        annotation("gloo:recv", 7_000, 80_000),
        op("aten::mm", 50_000, 20_000),
    )
    assert parents(trace) == [
        ("c10d::send", "ProfilerStep#1"),
        ("gloo:send", "c10d::send"),
        ("c10d::recv_", "ProfilerStep#1"),
        ("gloo:recv", "c10d::recv_"),
        ("aten::mm", "ProfilerStep#1"),
    ]
    assert trace.nodes["self_ns"][2:].to_list() == [74_000, 4_000, 0, 2_000, 0, 20_000]
    assert trace.nodes.filter(name="gloo:send")["dur_ns"].item() == 60_000
    assert trace.warnings == []


def test_a_collective_on_a_thread_of_its_own_keeps_its_children():
    trace = trace_of(annotation("gloo:all_gather", 0, 9_000), op("aten::copy_", 1_000, 2_000))
    assert parents(trace) == [("aten::copy_", "gloo:all_gather")]


def test_an_annotation_opened_through_a_dispatch_mode():
    trace = trace_of(
        op("compile", 0, 100_000),
        op("PythonDispatchMode", 10_000, 10_000),
        annotation("pass", 15_000, 50_000),
        op("aten::add", 30_000, 5_000),
    )
    assert parents(trace) == [
        ("PythonDispatchMode", "compile"),
        ("pass", "compile"),
        ("aten::add", "pass"),
    ]
    assert trace.nodes["self_ns"][2:].to_list() == [45_000, 5_000, 45_000, 5_000]
    assert trace.warnings == []


def test_an_et_names_the_wrong_parents_while_a_send_is_open():
    """`exchange` sends and ends. Then come `mm`, a wait, and `relu`; each is written as it ends."""
    trace = et_of(
        node(5, "c10d::send", 4),
        node(7, "aten::add", 5),
        node(4, "exchange", 3, scope=7),
        node(8, "aten::mm", 4),
        node(6, "gloo:send", 5, scope=7),
        node(9, "aten::relu", 3),
        node(3, "ProfilerStep#1", 2, scope=7),
    )
    assert parents(trace) == [
        ("exchange", "ProfilerStep#1"),
        ("c10d::send", "exchange"),
        ("gloo:send", "c10d::send"),
        ("aten::add", "exchange"),
        ("aten::mm", "ProfilerStep#1"),
        ("aten::relu", "ProfilerStep#1"),
    ]
