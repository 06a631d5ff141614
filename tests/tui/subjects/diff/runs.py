"""Runs of a tiny model whose every time is chosen by the test. Times are nanoseconds."""

from tests.build import annotation, frame, kernel, kineto_text, launch, op, saved, step

US = 1000


def run_file(steps=4, mm=300, relu=100, gemm=50, sleep=0, more=(), rows=8, name="t.json", **header):
    """Each step is `forward` (a Linear around `mm`, then `relu`), then the ops in `more`.

    Lengths are microseconds, one for all steps or a list. `sleep` is time in `forward` outside ops,
    and `gemm` the kernel that `mm` launches. With the defaults a step takes 440.
    """
    events, now = [], 1000 * US
    for at in range(steps):
        of_mm, of_relu, of_gemm, of_sleep = (
            US * (value[at] if isinstance(value, list) else value)
            for value in (mm, relu, gemm, sleep)
        )
        began, linear = now, of_mm + 20 * US
        shapes = {"Input Dims": [[rows, 4], [4, 2]], "Input type": ["float", "float"]}
        events += [
            annotation("forward", now + US, linear + of_relu + of_sleep + 10 * US),
            frame("nn.Module: Linear_0", now + 2 * US, linear + 2 * US),
            op("aten::linear", now + 3 * US, linear),
            op("aten::mm", now + 10 * US, of_mm, **shapes),
            launch(now + 11 * US, US, at + 1),
            kernel("gemm", now + 15 * US, of_gemm, at + 1),
            op("aten::relu", now + linear + 5 * US, of_relu),
        ]
        now += linear + of_relu + of_sleep + 20 * US
        for extra, length in more:
            events.append(op(extra, now, length * US))
            now += length * US
        events.append(step(at + 1, began, now - began))
    return saved(kineto_text(*events, **header), name)
