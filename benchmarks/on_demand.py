"""What `record --on-demand` adds to a step while it waits: python -m benchmarks.on_demand

Two runs of a job differ by more than that, so each of the three costs is measured alone, in CPU
time: the hook that counts steps, the flight recorder, and the thread that watches for a hang.
"""

import multiprocessing
import os
import statistics
import tempfile
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.optim.optimizer import _global_optimizer_post_hooks as hooks

from et_engine.recording.automatic import arm

STEPS = 200
CALLS = 200
MODELS = ((128, 4), (256, 8), (512, 8))


def join_group() -> None:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


def collective_ns(buffer_size: int) -> float:
    """Torch reads the size once, so this needs a new process."""
    os.environ["TORCH_FR_BUFFER_SIZE"] = str(buffer_size)
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # Waking another core is noisy.
    join_group()
    tensor, rounds = torch.ones(1), []
    for _ in range(20):
        began = time.process_time_ns()
        for _ in range(CALLS):
            dist.all_reduce(tensor)
        rounds.append((time.process_time_ns() - began) / CALLS)
    return min(rounds)


def flight_recorder_ns() -> float:
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        times = pool.map(collective_ns, [0, 2000] * 5, chunksize=1)
    return min(times[1::2]) - min(times[::2])


def watcher_share(seconds: int = 5) -> float:
    (thread,) = (each for each in threading.enumerate() if each.name == "et-tui hangs")
    clock = time.pthread_getcpuclockid(thread.ident or 0)
    before = time.clock_gettime(clock)
    time.sleep(seconds)
    return (time.clock_gettime(clock) - before) / seconds


def step_and_hook_ns(width: int, layers: int) -> tuple[float, float]:
    """The hook is timed within real steps, which leave its code out of the caches."""
    model = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(layers)))
    optimizer = torch.optim.AdamW(model.parameters())
    batch, steps, in_hook = torch.randn(32, width), [], []
    ((key, hook),) = hooks.items()

    def timed(*args: object) -> None:
        began = time.thread_time_ns()
        hook(*args)
        in_hook.append(time.thread_time_ns() - began)

    hooks[key] = timed
    for _ in range(STEPS):
        began = time.thread_time_ns()
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        steps.append(time.thread_time_ns() - began)
    hooks[key] = hook
    return statistics.median(steps), statistics.median(in_hook)


def main() -> None:
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    recorder = flight_recorder_ns()
    print(f"The flight recorder adds {recorder / 1e3:.1f} us to a collective.")
    with tempfile.TemporaryDirectory() as scratch:
        silence = str(Path(scratch, "silence"))
        arm("auto", stop=False, silence=silence, on_demand=True, folder=Path(scratch, "trace"))
        join_group()
        watcher = watcher_share()
        print(f"The watching thread takes {watcher:.3%} of a core.")
        for width, layers in MODELS:
            plain, hook = step_and_hook_ns(width, layers)
            print(
                f"A step of {plain / 1e6:.2f} ms: the hook adds {hook / 1e3:.1f} us. "
                f"With one collective, all three add {(hook + recorder) / plain + watcher:.2%}."
            )
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
