"""Traces as torch.compile leaves them. Times are microseconds."""

from tests.engine.analysis.findings.programs import annotation, frame, op, step

HASH = "c" + "ov463qhi2" * 5 + "abcdef"
FORWARD = "src/model.py(41): forward"
RESUMED = "src/model.py(44): torch_dynamo_resume_in_forward_at_44"


def compiling(name, start, end):
    """As torch 2.13 writes it, with an op that Dynamo only traced."""
    return [
        op("dynamo", start, end),
        annotation(f"dynamo_data: compile_id={name}", start + 1, start + 2),
        op("entire_frame_compile", start + 3, end - 1),
        op("_compile.compile_inner (dynamo_timed)", start + 4, end - 2),
        op("aten::mm", start + 5, end - 3),
    ]


def compiling_backward(name, start, end):
    mark = f"entire_backward_compile_data: fn_name=backward._backward_impl, compile_id={name}"
    return [op("entire_backward_compile", start, end), annotation(mark, start + 1, start + 2)]


def region(name, start, end, function=None):
    title = f"Torch-Compiled Region: {name}" if name else "Torch-Compiled Region"
    return [op(title, start, end), *([frame(function, start + 1, end - 1)] if function else [])]


def recompiling(stacks):
    """Three steps of 1000. Frame 0 is compiled once, for 300, and breaks into frame 1.

    That is compiled in each step for 400, and in the last its backward for 100 more.
    """
    events = compiling("0/0", 10, 310) + compiling_backward("1/2", 2860, 2960)
    for n, at in enumerate((0, 1000, 2000)):
        events += [step(n + 1, at, at + 1000)]
        events += region("0/0", at + 320, at + 850, stacks and FORWARD)
        events += compiling(f"1/{n}", at + 350, at + 750)
        events += region(f"1/{n}", at + 760, at + 840, stacks and RESUMED)
    return events
