"""Made-up training loops and servers. Times are microseconds."""

from tests.build import annotation, call, kernel, launch, op, step

US = 1000
NODE = "autograd::engine::evaluate_function: MmBackward0"
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def at(make, name, start, dur, **more):
    return make(name, start * US, dur * US, **more)


def micro_batch(t, backward=30):
    """Data takes 10, forward 20, and backward as given."""
    return [
        at(annotation, LOADER, t, 10),
        at(op, "aten::linear", t + 25, 2),
        at(op, "aten::ones_like", t + 28, 1),
        at(op, NODE, t + 30, 5),
        at(op, NODE, t + 25 + backward, 5),
    ]


def training(updates, backward=30):
    """A step for each of `updates`, with 40 in the optimizer if it is true, and 5 in nothing."""
    events, t = [], 0
    for number, has_update in enumerate(updates):
        length = 35 + backward + (40 if has_update else 0)
        events += [at(step, number, t, length), *micro_batch(t, backward)]
        if has_update:
            events.append(at(annotation, "Optimizer.step#Adam.step", t + 30 + backward, 40))
        t += length
    return events


def server(batches, gap=10):
    """SGLang's iterations, from (mark, length). Each ends with a kernel, and then a gap."""
    events, t = [], 0
    for number, (mark, length) in enumerate(batches, 1):
        name = "attention" if "EXTEND" in mark else "gemv"
        events += [
            at(annotation, f"step[{mark}]", t, 8),
            launch((t + 1) * US, 2 * US, number),
            kernel(name, (t + 5) * US, (length - 5) * US, number),
            call("cudaDeviceSynchronize", (t + 8) * US, (length - 8) * US, 1000 + number),
        ]
        t += length + gap
    return events


def generation(batches):
    """From (sequences, length of the input, microseconds)."""
    events, t = [], 0
    for number, (rows, length, dur) in enumerate(batches):
        shapes = {"Input Dims": [[100, 8], [rows, length]], "Input type": ["float", "long int"]}
        events += [at(step, number, t, dur), at(op, "aten::embedding", t, dur - 1, **shapes)]
        t += dur
    return events
