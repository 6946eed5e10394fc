"""gpt.h and measure.h, for the Python peers."""

import os
import resource
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY = 50304
DEVICE = os.environ["DS_ACCELERATOR"]
ON_GPU = DEVICE == "cuda"


class Block(nn.Module):
    def __init__(self, d: int) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(d), nn.LayerNorm(d)
        self.qkv, self.out = nn.Linear(d, 3 * d), nn.Linear(d, d)
        self.up, self.down = nn.Linear(d, 4 * d), nn.Linear(4 * d, d)

    def forward(self, x: Tensor) -> Tensor:
        b, t, d = x.shape
        parts = self.qkv(self.norm1(x)).split(d, 2)
        q, k, v = (part.view(b, t, d // 64, 64).transpose(1, 2) for part in parts)
        y = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(y.transpose(1, 2).reshape(b, t, d))
        return x + self.down(functional.gelu(self.up(self.norm2(x))))


class Gpt(nn.Module):
    """Draws its weights in the order of gpt.h, so one seed gives both the same model."""

    def __init__(self, layers: int, d: int) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, d), nn.Embedding(1024, d)
        self.blocks = nn.Sequential(*(Block(d) for _ in range(layers)))
        self.norm = nn.LayerNorm(d)
        nn.init.normal_(self.tokens.weight, 0, 0.02)
        nn.init.normal_(self.positions.weight, 0, 0.02)

    def forward(self, ids: Tensor) -> Tensor:
        x = self.tokens(ids) + self.positions(torch.arange(ids.size(1), device=ids.device))
        return functional.linear(self.norm(self.blocks(x)), self.tokens.weight)


def peak_gib() -> float:
    if ON_GPU:
        return torch.cuda.max_memory_allocated() / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def milliseconds_of(work: Callable[[], None], steps: int) -> float:
    synchronize = torch.cuda.synchronize if ON_GPU else torch.cpu.synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(steps):
        work()
    synchronize()
    return (time.perf_counter() - start) * 1e3


class Timing(NamedTuple):
    first: float
    median: float


def time_steps(work: Callable[[], None], steps: int = 10 if ON_GPU else 1) -> Timing:
    first = milliseconds_of(work, 1)
    milliseconds_of(work, steps - 1)
    return Timing(first, statistics.median(milliseconds_of(work, steps) / steps for _ in range(5)))
