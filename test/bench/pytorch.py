"""plain.cpp's training in PyTorch at its best: autocast, fused AdamW and channels-last.

Usage: pytorch.py eager|compile|graphs fp32|bf16|fp16 STEPS_PER_SAMPLE WORKLOAD...
"""

import os
import sys

import torch
import zoo_models
from gpt import DEVICE, VOCABULARY, Block, Gpt, peak_gib, time_steps
from torch import Tensor, nn, profiler
from torch.nn import functional

Workload = tuple[nn.Module, Tensor, Tensor]
TYPES = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}


def on_tokens(model: nn.Module, batch: int, length: int, vocabulary: int = VOCABULARY) -> Workload:
    ids = torch.randint(vocabulary, (batch, length), device=DEVICE)
    return model, ids, ids.roll(1, 1).flatten()


def on_noise(model: nn.Module, *shape: int) -> Workload:
    return model, torch.randn(shape).to(DEVICE), torch.randint(16, shape[:1]).to(DEVICE)


def workload_of(name: str, sizes: list[int]) -> Workload:
    """As in workloads.h."""
    if name == "policy":
        return on_noise(zoo_models.policy(sizes[0]), sizes[1], 64)
    depth, width, batch, extent = sizes[:4]
    images = {"bottlenecks": zoo_models.bottleneck_net, "denoiser": zoo_models.denoiser}
    if name in images:
        return on_noise(images[name](depth, width), batch, 3, extent, extent)
    if name == "vit":
        model = zoo_models.VisionTransformer(depth, width, extent)
        return on_noise(model, batch, 3, extent, extent)
    if name == "gpt":
        return on_tokens(Gpt(depth, width), batch, extent)
    layer, norm = {
        "blocks": (Block, nn.LayerNorm),
        "blocks_by_hand": (zoo_models.BlockByHand, nn.LayerNorm),
        "llama": (zoo_models.LlamaBlock, zoo_models.RmsNorm),
        "moe": (zoo_models.MoeBlock, zoo_models.RmsNorm),
    }[name]
    vocabulary = sizes[4] if len(sizes) > 4 else VOCABULARY
    model = zoo_models.LanguageModel(vocabulary, layer, depth, width, norm(width))
    return on_tokens(model, batch, extent, vocabulary)


def prepared(name: str, sizes: list[str], compiled: bool) -> Workload:
    torch.manual_seed(0)
    model, inputs, targets = workload_of(name, list(map(int, sizes)))
    model.to(DEVICE)
    if inputs.dim() == 4 and compiled:
        model.to(memory_format=torch.channels_last)
        inputs = inputs.contiguous(memory_format=torch.channels_last)
    return model, inputs, targets


def main() -> None:
    mode, precision, steps_per_sample, name, *sizes = sys.argv[1:]
    idle = peak_gib()

    model, inputs, targets = prepared(name, sizes, compiled=mode != "eager")
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, 1e-4, fused=True)
    scaler = torch.amp.GradScaler(DEVICE, init_scale=1024, enabled=precision == "fp16")
    loss = torch.zeros(())

    # The loss is compiled with the model, so that it can be fused too.
    @torch.compile(disable=mode == "eager", mode="reduce-overhead" if mode == "graphs" else None)
    def loss_of(inputs: Tensor, targets: Tensor) -> Tensor:
        return functional.cross_entropy(model(inputs).flatten(0, -2), targets)

    def update() -> None:
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_(parameters, 1.0)
        scaler.step(optimizer)
        scaler.update()

    def step() -> None:
        nonlocal loss
        optimizer.zero_grad()
        with torch.autocast(DEVICE, TYPES[precision], enabled=precision != "fp32"):
            loss = loss_of(inputs, targets)
        scaler.scale(loss).backward()
        update()

    first_ms, step_ms = time_steps(step, int(steps_per_sample))
    figures = f"idle_gib {idle:.5f} peak_gib {peak_gib():.5f} loss {loss.item():.4f}"
    if trace := os.environ.get("BENCH_TRACE"):
        with profiler.profile() as recorded:
            step()
            getattr(torch, DEVICE).synchronize()
        recorded.export_chrome_trace(trace)
    # PyTorch's clip multiplies every gradient, whatever the limit.
    update_ms = time_steps(update).median
    print(f"first_ms {first_ms:.4f} step_ms {step_ms:.4f} update_ms {update_ms:.4f} {figures}")


if __name__ == "__main__":
    main()
