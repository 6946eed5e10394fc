"""One rank of gpt_ranks.cpp's training, in DeepSpeed. It runs in peer-environment.yml.

Usage: gpt_deepspeed.py CONFIG RENDEZVOUS_FILE LAYERS WIDTH BATCH LENGTH
RANK, LOCAL_RANK and WORLD_SIZE place it.
"""

import os
import resource
import statistics
import sys
import time
from collections.abc import Callable

import deepspeed
import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam
from deepspeed.runtime.config import DeepSpeedConfig
from torch import Tensor, nn
from torch.nn import functional

VOCABULARY = 50304
ON_GPU = os.environ.get("DS_ACCELERATOR") == "cuda"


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


def median_milliseconds(work: Callable[[], None]) -> float:
    steps = 10 if ON_GPU else 1
    synchronize = torch.cuda.synchronize if ON_GPU else torch.cpu.synchronize
    times = []
    for _ in range(6):
        synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            work()
        synchronize()
        times.append((time.perf_counter() - start) * 1e3 / steps)
    return statistics.median(times[1:])


def main() -> None:
    config, rendezvous = sys.argv[1:3]
    layers, width, batch, length = map(int, sys.argv[3:])
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    if ON_GPU:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    deepspeed.init_distributed(
        auto_mpi_discovery=False, init_method=f"file://{rendezvous}", rank=rank, world_size=ranks
    )
    idle = peak_gib()

    torch.manual_seed(0)
    model = Gpt(layers, width)
    offloads = DeepSpeedConfig(config).zero_config.offload_optimizer is not None
    adamw = DeepSpeedCPUAdam if offloads else FusedAdam
    optimizer = adamw(model.parameters(), lr=1e-4, weight_decay=0.01)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    torch.manual_seed(1 + rank)
    ids = torch.randint(VOCABULARY, (batch, length)).to(engine.device)
    targets = ids.roll(1, 1).flatten()
    loss = torch.zeros(())

    def step() -> None:
        nonlocal loss
        loss = functional.cross_entropy(engine(ids).flatten(0, 1), targets)
        engine.backward(loss)
        engine.step()

    step_ms = median_milliseconds(step)
    figures = f"step_ms {step_ms:.3f} peak_gib {peak_gib():.4f} idle_gib {idle:.4f}"
    print(f"{figures} loss {loss.item():.4f}", file=sys.stderr)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
