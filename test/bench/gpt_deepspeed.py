"""One rank of gpt_ranks.cpp's training, in DeepSpeed. It runs in peer-environment.yml.

Usage: gpt_deepspeed.py CONFIG RENDEZVOUS_FILE LAYERS WIDTH BATCH LENGTH
RANK, LOCAL_RANK and WORLD_SIZE place it.
"""

import sys

import deepspeed
import torch
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam
from deepspeed.runtime.config import DeepSpeedConfig
from gpt import Gpt, peak_gib
from peer_rank import RANK, RANKS, choose_device, measure_and_leave, own_batch
from torch import Tensor
from torch.nn import functional


def main() -> None:
    config, rendezvous = sys.argv[1:3]
    layers, width, batch, length = map(int, sys.argv[3:])
    device = choose_device()
    deepspeed.init_distributed(
        auto_mpi_discovery=False, init_method=f"file://{rendezvous}", rank=RANK, world_size=RANKS
    )
    idle = peak_gib()

    torch.manual_seed(0)
    model = Gpt(layers, width)
    offloads = DeepSpeedConfig(config).zero_config.offload_optimizer is not None
    adamw = DeepSpeedCPUAdam if offloads else FusedAdam
    optimizer = adamw(model.parameters(), lr=1e-4, weight_decay=0.01)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=config)
    ids, targets = own_batch(batch, length, device)

    def step() -> Tensor:
        loss = functional.cross_entropy(engine(ids).flatten(0, 1), targets)
        engine.backward(loss)
        engine.step()
        return loss

    measure_and_leave(step, idle)


if __name__ == "__main__":
    main()
