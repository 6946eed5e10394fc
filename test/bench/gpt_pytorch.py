"""plain.cpp's GPT in PyTorch, with AMP and fused AdamW. It runs in peer-environment.yml.

Usage: gpt_pytorch.py eager|compile LAYERS WIDTH BATCH LENGTH
On a GPU the type is fp16 with a loss scale. On the CPU it is bf16.
"""

import sys

import torch
from gpt import DEVICE, ON_GPU, VOCABULARY, Gpt, peak_gib, time_steps
from torch import Tensor, nn
from torch.nn import functional


def main() -> None:
    mode = sys.argv[1]
    layers, width, batch, length = map(int, sys.argv[2:])
    idle = peak_gib()

    torch.manual_seed(0)
    model = Gpt(layers, width).to(DEVICE)
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, 1e-4, fused=True)
    scaler = torch.amp.GradScaler(init_scale=1024, enabled=ON_GPU)
    ids = torch.randint(VOCABULARY, (batch, length), device=DEVICE)
    targets = ids.roll(1, 1).flatten()
    loss = torch.zeros(())

    # The loss is compiled with the model, so that it can be fused too.
    @torch.compile(disable=mode != "compile")
    def loss_of(ids: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(model(ids).flatten(0, 1), targets)

    def update() -> None:
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(parameters, 1.0)
        scaler.step(optimizer)
        scaler.update()

    def step() -> None:
        nonlocal loss
        optimizer.zero_grad()
        with torch.autocast(DEVICE):
            loss = loss_of(ids, targets)
        scaler.scale(loss).backward()
        update()

    first_ms, step_ms = time_steps(step)
    peak = peak_gib()
    # PyTorch's clip multiplies every gradient, whatever the limit.
    update_ms = time_steps(update).median
    times = f"first_ms {first_ms:.4f} step_ms {step_ms:.4f} update_ms {update_ms:.4f}"
    print(f"{times} idle_gib {idle:.5f} peak_gib {peak:.5f} loss {loss.item():.4f}")


if __name__ == "__main__":
    main()
