"""Record a model with three planted faults: `python planted.py TRACE`."""

import sys
import time

import torch
from torch import nn
from torch.profiler import profile, schedule

kept = []


class Slow(nn.Module):
    def forward(self, x):
        x = x.tanh()
        time.sleep(0.3)  # the slow line
        return x.sigmoid()


class Hungry(nn.Module):
    def forward(self, x):
        small = torch.ones(16)
        large = torch.ones(1 << 21)  # the large allocation, of 8 MiB
        return x + large[:16] + small


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(16, 16), Slow(), Hungry(), nn.Linear(16, 1))

    def forward(self, x):
        return self.layers(x)


def remember():
    kept.append(torch.zeros(1024))  # the leak, of 4 KiB


def step(model):
    model(torch.ones(4, 16)).sum().backward()
    model.zero_grad()
    remember()


if __name__ == "__main__":
    torch.set_num_threads(1)
    model = Net()
    with profile(
        activities=[torch.profiler.ProfilerActivity.CPU],
        schedule=schedule(wait=0, warmup=1, active=3, repeat=1),
        on_trace_ready=lambda profiler: profiler.export_chrome_trace(sys.argv[1]),
        with_stack=True,
        with_modules=True,
        profile_memory=True,
    ) as profiler:
        for _ in range(4):
            step(model)
            profiler.step()
