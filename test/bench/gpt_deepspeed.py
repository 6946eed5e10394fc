"""One rank of gpt_ranks.cpp's training, in DeepSpeed. It runs in peer-environment.yml.

Usage: gpt_deepspeed.py CONFIG RENDEZVOUS_FILE LAYERS WIDTH BATCH LENGTH
RANK, LOCAL_RANK and WORLD_SIZE place it.
"""

import os
import sys

import deepspeed
import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam
from deepspeed.runtime.config import DeepSpeedConfig
from gpt import ON_GPU, VOCABULARY, Gpt, peak_gib, time_steps
from torch.nn import functional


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

    step_ms = time_steps(step).median
    figures = f"step_ms {step_ms:.3f} peak_gib {peak_gib():.4f} idle_gib {idle:.4f}"
    print(f"{figures} loss {loss.item():.4f}", file=sys.stderr)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
