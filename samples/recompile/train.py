"""A compiled model that reads a counter of its own, and so is compiled anew in every step."""

import torch
from torch import Tensor, nn


class Annealed(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(256, 256)
        self.calls = 0

    def forward(self, x: Tensor) -> Tensor:
        self.calls += 1
        return self.linear(x).tanh() / self.calls


def train() -> None:
    model = Annealed()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    compiled = torch.compile(model, backend="eager")
    for _ in range(10):
        compiled(torch.randn(256, 256)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    train()
