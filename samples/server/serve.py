"""A toy server that batches requests continuously, and marks its iterations as SGLang does."""

import random
import sys
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.profiler import profile, record_function

WORDS, WIDTH, HEADS, LONGEST, MOST_REQUESTS = 4000, 512, 8, 192, 12


class Decoder(nn.Module):
    """One layer, with a slot of its cache for each running request."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.head = nn.Linear(WIDTH, WORDS)
        self.cache = torch.zeros(2, MOST_REQUESTS, LONGEST, HEADS, WIDTH // HEADS)

    def forward(self, tokens: Tensor, slots: Tensor, positions: Tensor) -> Tensor:
        """The next token of each request. `tokens` and `positions` have a row for each."""
        x = self.embed(tokens)
        query, key, value = self.qkv(x).unflatten(-1, (3, HEADS, -1)).unbind(2)
        self.cache[:, slots[:, None], positions] = torch.stack((key, value))
        keys, values = self.cache[:, slots].transpose(2, 3)
        seen = torch.arange(LONGEST) <= positions[:, None, :, None]
        mixed = F.scaled_dot_product_attention(query.transpose(1, 2), keys, values, seen)
        x = x + mixed.transpose(1, 2).flatten(2)
        return self.head((x + self.mlp(x))[:, -1]).argmax(-1)


@dataclass
class Request:
    token: int
    length: int
    last: int


def prefill(model: Decoder, slot: int) -> Request:
    length = random.choice((64, 96, 128, 160))
    with record_function(f"step[EXTEND bs=1 toks={length}]"):
        prompt = torch.randint(WORDS, (1, length))
        token = model(prompt, torch.tensor([slot]), torch.arange(length)[None]).item()
    return Request(token, length, last=length + random.randint(12, 30))


def decode(model: Decoder, running: dict[int, Request]) -> None:
    with record_function(f"step[DECODE bs={len(running)}]"):
        tokens = torch.tensor([[each.token] for each in running.values()])
        positions = torch.tensor([[each.length] for each in running.values()])
        chosen = model(tokens, torch.tensor(list(running)), positions).tolist()
    for (slot, request), token in zip(list(running.items()), chosen, strict=True):
        request.token, request.length = token, request.length + 1
        if request.length == request.last:
            del running[slot]


@torch.inference_mode()
def serve(model: Decoder, waiting: int) -> None:
    running: dict[int, Request] = {}
    while waiting or running:
        free = [slot for slot in range(MOST_REQUESTS) if slot not in running]
        if waiting and free and (not running or random.random() < 0.4):
            running[free[0]] = prefill(model, free[0])
            waiting -= 1
        else:
            decode(model, running)


if __name__ == "__main__":
    random.seed(0)
    decoder = Decoder()
    serve(decoder, 12)  # To warm up.
    with profile(record_shapes=True) as profiler:
        serve(decoder, 12)
    profiler.export_chrome_trace(sys.argv[1])
