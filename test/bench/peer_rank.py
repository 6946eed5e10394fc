"""What the ranks of the Python peers share: their data, their counts and their report."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from gpt import ON_GPU, VOCABULARY, peak_gib, time_steps
from torch import Tensor
from traces import read_counts

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])


def choose_device() -> torch.device:
    if not ON_GPU:
        return torch.device("cpu")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    return torch.device("cuda", torch.cuda.current_device())


def own_batch(batch: int, length: int, device: torch.device) -> tuple[Tensor, Tensor]:
    torch.manual_seed(1 + RANK)
    ids = torch.randint(VOCABULARY, (batch, length)).to(device)
    return ids, ids.roll(1, 1).flatten()


def counts_of(step: Callable[[], object]) -> dict[str, int]:
    with torch.profiler.profile() as profile:
        step()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        profile.export_chrome_trace(str(trace))
        return read_counts(trace, ON_GPU)


def measure_and_leave(step: Callable[[], Tensor], idle: float) -> None:
    """`step` returns its loss. The counts are of one more step, so the profiler costs nothing."""
    loss = torch.zeros(())

    def keep_loss() -> None:
        nonlocal loss
        loss = step()

    step_ms = time_steps(keep_loss).median
    figures = f"step_ms {step_ms:.3f} peak_gib {peak_gib():.4f} idle_gib {idle:.4f}"
    print(f"{figures} loss {loss.item():.4f}", file=sys.stderr)
    counts = counts_of(step)
    if RANK == 0:
        print("counts", *(f"{name} {count}" for name, count in counts.items()), file=sys.stderr)
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
