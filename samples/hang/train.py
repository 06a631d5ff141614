"""Data-parallel training in which one rank waits for ever for a batch that nobody will send."""

from queue import Queue

import torch
import torch.distributed as dist
from torch import Tensor, nn

SHORT_RANK = 2


def next_batch(batches: Queue[Tensor]) -> Tensor:
    return batches.get()


def train(rank: int) -> None:
    model = nn.parallel.DistributedDataParallel(nn.Linear(256, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batches: Queue[Tensor] = Queue()
    for _ in range(19 if rank == SHORT_RANK else 20):  # The shards are uneven.
        batches.put(torch.randn(32, 256))
    for _ in range(20):
        model(next_batch(batches)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    dist.init_process_group("gloo")
    train(dist.get_rank())
    dist.destroy_process_group()
