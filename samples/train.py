"""The training loops that `record.py` traces. Each function returns one step, ready to call."""

import time
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.profiler import record_function
from torch.utils.data import DataLoader

Step = Callable[[], None]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        batch, length, width = x.shape
        q, k, v = self.qkv(x).view(batch, length, 3, self.heads, -1).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return self.out(mixed.transpose(1, 2).reshape(batch, length, width))


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width)
        self.attention = Attention(width, heads)
        self.norm2 = nn.LayerNorm(width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.attention(self.norm1(x))
        return x + self.down(F.gelu(self.up(self.norm2(x))))


class Transformer(nn.Module):
    def __init__(self, words: int, width: int, heads: int, layers: int) -> None:
        super().__init__()
        self.embed = nn.Embedding(words, width)
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(layers)))
        self.head = nn.Linear(width, words, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.blocks(self.embed(tokens)))


def cpu() -> Step:
    """A small transformer under SGD with momentum."""
    model = Transformer(words=1000, width=128, heads=4, layers=2)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9, foreach=True)
    tokens, targets = torch.randint(1000, (2, 8, 64))

    def step() -> None:
        with record_function("forward"):
            logits = model(tokens)
        with record_function("loss"):
            loss = F.cross_entropy(logits.flatten(0, 1), targets.flatten())
        with record_function("backward"):
            loss.backward()
        with record_function("optimizer"):
            optimizer.step()
            optimizer.zero_grad()

    return step


class Mlp(nn.Module):
    def __init__(self, delay: float) -> None:
        super().__init__()
        self.delay = delay
        self.layers = nn.Sequential(
            nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
        )

    def forward(self, x: Tensor) -> Tensor:
        if self.delay:
            time.sleep(self.delay)
        return self.layers(x)


def ddp(rank: int) -> Step:
    """An MLP under DistributedDataParallel. Rank 1 sleeps 30 ms in each forward pass."""
    model = nn.parallel.DistributedDataParallel(Mlp(delay=0.030 if rank == 1 else 0))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    inputs, targets = torch.randn(64, 256), torch.randint(10, (64,))

    def step() -> None:
        with record_function("forward"):
            logits = model(inputs)
        with record_function("loss"):
            loss = F.cross_entropy(logits, targets)
        with record_function("backward"):
            loss.backward()
        with record_function("optimizer"):
            optimizer.step()
            optimizer.zero_grad()

    return step


class Trainer:
    """A language model in bfloat16 on a GPU, with the faults that a first draft tends to have."""

    WORDS, WIDTH, BATCH, LENGTH = 8192, 1024, 8, 1024

    def __init__(self) -> None:
        self.model = Transformer(self.WORDS, self.WIDTH, heads=16, layers=3).cuda()
        # Fault: a Python loop over the parameters, with several small kernels for each.
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=1e-4, foreach=False)
        self.side_stream = torch.cuda.Stream()
        self.losses: list[float] = []
        features = torch.randn(self.BATCH, self.LENGTH, self.WIDTH // 4)
        batches = [
            (*torch.randint(self.WORDS, (2, self.BATCH, self.LENGTH)), features) for _ in range(16)
        ]
        self.batches = iter(DataLoader(batches, batch_size=None))

    def load_batch(self) -> list[Tensor]:
        # Fault: the batch is not pinned, so the host waits for each copy.
        return [part.to("cuda") for part in next(self.batches)]

    def accuracy(self, logits: Tensor, targets: Tensor) -> Tensor:
        self.side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.side_stream), torch.no_grad():
            return (logits.argmax(-1) == targets).float().mean()

    def log_loss(self, loss: Tensor) -> None:
        self.losses.append(loss.item())  # Fault: the host waits here until the GPU is idle.

    def step(self) -> None:
        with record_function("data"):
            tokens, targets, features = self.load_batch()
        with torch.autocast("cuda", torch.bfloat16):
            with record_function("forward"):
                logits = self.model(tokens)
            with record_function("loss"):
                weights = features.mean(-1).sigmoid().flatten()
                losses = F.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
                loss = (losses * weights).mean()
        with record_function("metrics"):
            self.accuracy(logits, targets)
        with record_function("backward"):
            loss.backward()
        torch.cuda.current_stream().wait_stream(self.side_stream)
        self.log_loss(loss)
        with record_function("optimizer"):
            self.optimizer.step()
            self.optimizer.zero_grad()


def gpu() -> Step:
    """Needs a CUDA device. `make gpu-check` records it."""
    return Trainer().step
