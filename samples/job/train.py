"""Data-parallel training in which one rank's shard lies on a slow disk."""

import time

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F

SLOW_RANK = 2


def read_shard(rank: int) -> tuple[Tensor, Tensor]:
    time.sleep(0.045 if rank == SLOW_RANK else 0.005)  # Stands for the disk.
    return torch.randn(128, 256), torch.randint(10, (128,))


def train(rank: int) -> None:
    layers = nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, 10)
    model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, foreach=True)
    for _ in range(16):
        inputs, targets = read_shard(rank)
        loss = F.cross_entropy(model(inputs), targets)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(dist.get_rank())
    dist.destroy_process_group()
