"""One rank of gpt_ranks.cpp's training, in PyTorch's FSDP2. It runs in peer-environment.yml.

Usage: gpt_fsdp.py CONFIG RENDEZVOUS_FILE LAYERS WIDTH BATCH LENGTH
RANK, LOCAL_RANK and WORLD_SIZE place it. It does what is nearest to the DeepSpeed config.
"""

import json
import sys
from pathlib import Path
from typing import Any

import torch
from gpt import DEVICE, ON_GPU, Gpt, peak_gib
from peer_rank import RANK, RANKS, choose_device, measure_and_leave, own_batch
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import CPUOffloadPolicy, MixedPrecisionPolicy, fully_shard
from torch.nn import functional

# At stage 3 the other contenders keep a model of up to this size gathered until the backward pass.
REUSE_DISTANCE = 1e9


def shard(model: Gpt, zero: dict[str, Any]) -> None:
    # At stage 0, each rank is a replica with one shard.
    shape = {"replicate": RANKS, "shard": 1} if zero["stage"] == 0 else {"shard": RANKS}
    is_large = sum(each.numel() for each in model.parameters()) > REUSE_DISTANCE
    options = {
        "mesh": init_device_mesh(DEVICE, tuple(shape.values()), mesh_dim_names=tuple(shape)),
        "mp_policy": MixedPrecisionPolicy(torch.bfloat16, reduce_dtype=torch.bfloat16),
    }
    if "offload_param" in zero:
        options["offload_policy"] = CPUOffloadPolicy()
    for block in model.blocks:
        fully_shard(block, reshard_after_forward=zero["stage"] == 3 and is_large, **options)
    fully_shard(model, reshard_after_forward=False, **options)


def main() -> None:
    config = json.loads(Path(sys.argv[1]).read_text())
    layers, width, batch, length = map(int, sys.argv[3:])
    device = choose_device()
    torch.distributed.init_process_group(
        "cuda:nccl,cpu:gloo" if ON_GPU else "gloo",
        f"file://{sys.argv[2]}",
        rank=RANK,
        world_size=RANKS,
    )
    idle = peak_gib()

    torch.manual_seed(0)
    model = Gpt(layers, width)
    shard(model, config["zero_optimization"])
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, lr=1e-4, weight_decay=0.01, fused=True)
    ids, targets = own_batch(batch, length, device)

    def step() -> Tensor:
        loss = functional.cross_entropy(model(ids).flatten(0, 1), targets)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, config["gradient_clipping"], foreach=True)
        optimizer.step()
        optimizer.zero_grad()
        return loss

    measure_and_leave(step, idle)


if __name__ == "__main__":
    main()
