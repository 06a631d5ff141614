"""Generated code is named for its region, and is never the user's. Times are microseconds."""

import pytest

from et_engine.analysis.compiles.generated import shown_name
from et_engine.analysis.findings.case import label
from et_engine.analysis.hotspots.flame import flame
from et_engine.analysis.source.origins import origins
from et_engine.base.text import short_name
from et_engine.browse.tree import Frames
from et_engine.model.frames import Author, author
from et_engine.model.scope import Scope
from tests.build import id_of
from tests.engine.analysis.compiles.programs import FORWARD, HASH, compiling, region
from tests.engine.analysis.findings.programs import US, frame, op, trace_of

CALL = f"/scratch/cache/ov/{HASH}.py(90): call"


@pytest.mark.parametrize("file", [f"{HASH}.py", f"C:\\tmp\\{HASH}.py", "<eval_with_key>.3"])
def test_it_is_known_in_any_folder(file):
    assert author(f"{file}(4): call") is Author.PLUMBING
    assert short_name(f"{file}(4): call") == "generated code: call"
    assert author("convolution.py(4): call") is Author.USER


def test_one_file_is_named_for_each_region_that_runs_it():
    trace = trace_of(
        *(region("0/0", 0, 100, FORWARD), frame(CALL, 10, 90), op("aten::mm", 20, 80)),
        *(region("1/2", 200, 300, "loss.py(7): loss"), frame(CALL, 210, 240)),
    )
    first = "generated for forward (model.py:41), region 0/0"
    second = "generated for loss (loss.py:7), region 1/2"
    assert [label(trace, id_of(trace, CALL, n)) for n in (0, 1)] == [first, second]
    graph = flame(trace, Scope(), Frames.ALL)
    times = {graph.name(path): ns for path, ns in enumerate(graph.total_ns)}
    assert (times[first], times[second]) == (80 * US, 30 * US)
    assert origins(trace, [id_of(trace, "aten::mm")])["source"].item() == FORWARD


def test_a_backward_graph_is_named_for_its_forward_region():
    backward = {"Sequence number": 5, "Fwd thread id": 1}
    trace = trace_of(
        region("0/0", 0, 100, FORWARD),
        op("CompiledFunction", 10, 90, **{"Sequence number": 5, "Fwd thread id": 0}),
        frame("train.py(3): train", 190, 310),
        op("autograd::engine::evaluate_function: CompiledFunctionBackward", 200, 300, **backward),
        frame(CALL, 210, 290),
    )
    name = shown_name(trace, id_of(trace, CALL))
    assert name == "generated backward of forward (model.py:41), region 0/0"


def test_with_no_region_it_is_named_for_the_function_that_called_the_graph():
    trace = trace_of(
        frame(FORWARD, 0, 100),
        frame("vllm/compilation/caching.py(9): __call__", 5, 95),
        frame("<eval_with_key>.5(4): forward", 10, 90),
        frame("pieces.py(2): run", 15, 85),
        frame(CALL, 20, 80),
    )
    assert shown_name(trace, id_of(trace, CALL)) == "generated for forward (model.py:41)"


def test_what_runs_in_the_compiler_is_neither_the_users_nor_the_regions():
    library = "networkx/flow.py(3): cut"
    trace = trace_of(
        *(region("0/0", 0, 500, FORWARD), compiling("1/0", 100, 400)),
        *(frame(library, 150, 200), frame(CALL, 210, 220)),
    )
    assert origins(trace, [id_of(trace, library)])["source"].item() == FORWARD
    assert label(trace, id_of(trace, CALL)) == "generated code: call"
