"""Run random tensor programs under the ET observer, and write down who really wrote what.

    python random_program.py FOLDER

Each tensor has a NumPy twin that holds, for each element, the number of the statement that last
wrote it. Views and in-place ops are applied to both. Tensors are dropped all the time, so the
allocator hands out the same addresses again.
"""

import json
import random
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.profiler import ExecutionTraceObserver, record_function

SIDE = 8
VIEWS = [
    lambda x: x.T,
    lambda x: x[:2],
    lambda x: x[2:4],
    lambda x: x[:, :2],
    lambda x: x[:, 2:4],
    lambda x: x[::2],
]


class Held(NamedTuple):
    tensor: torch.Tensor
    writers: np.ndarray
    maker: int


def statement(number, pool, pick):
    """Run one op. Returns the tensors that it read, with their writers as they were."""
    choice, a = pick.random(), pick.choice(pool) if pool else None
    if a is None or choice < 0.15:
        pool.append(Held(torch.ones(SIDE, SIDE), np.full((SIDE, SIDE), number), number))
        return []
    others = [b for b in pool if b.tensor.shape == a.tensor.shape]
    others = [b for b in others if b.tensor.untyped_storage() is not a.tensor.untyped_storage()]
    b = pick.choice(others) if others else None
    read = [each._replace(writers=each.writers.copy()) for each in (a, b) if each]
    if choice < 0.4:
        result = torch.add(a.tensor, b.tensor) if b else torch.tanh(a.tensor)
        writers = np.full_like(a.writers, number)
        pool.append(Held(result, writers, number))
        return read
    if choice < 0.65 and a.tensor.shape == (SIDE, SIDE):
        view = pick.choice(VIEWS)
        pool.append(Held(view(a.tensor), view(a.writers), number))
        return [a._replace(writers=view(read[0].writers))]
    a.writers[...] = number
    if choice < 0.8 and b:
        a.tensor.copy_(b.tensor)
        return read[1:]
    if choice < 0.9:
        a.tensor.mul_(b.tensor) if b else a.tensor.relu_()
        return read
    a.tensor.zero_()
    return []


def run(seed, folder):
    pick, pool, truth = random.Random(seed), [], []
    observer = ExecutionTraceObserver().register_callback(str(folder / f"{seed}.et.json"))
    observer.start()
    for number in range(250):
        with record_function(f"statement {number}"):
            read = statement(number, pool, pick)
        writers = sorted({int(writer) for each in read for writer in each.writers.flat})
        truth.append({"writers": writers, "makers": [each.maker for each in read]})
        del read
        if len(pool) > 6:
            del pool[pick.randrange(len(pool))]
    observer.stop()
    observer.unregister_callback()
    (folder / f"{seed}.truth").write_text(json.dumps(truth))


if __name__ == "__main__":
    for seed in range(4):
        run(seed, Path(sys.argv[1]))
