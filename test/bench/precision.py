"""Times a GPT that mezzo-tidy converted beside LibTorch in fp32 and with hand-written AMP."""

import os
import subprocess
import sys
from pathlib import Path

from contest import Contender, build, ratio_cells, take_turns

from scripts.workspace import has_gpu, print_table, read_figures

GPU_SHAPE = [12, 768, 8, 1024]
CPU_SHAPE = [4, 512, 4, 256]
# The same parameters, so the same update, with few enough tokens to finish under emulation.
EMULATED_SHAPE = [4, 512, 1, 8]


def run(command: list[str | Path], shape: list[int], precision: str) -> tuple[str, str]:
    result = subprocess.run(
        [*command, *map(str, shape)],
        env={**os.environ, "MEZZO_PRECISION": precision},
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode != 0:
        sys.exit(f"{result.stderr}{command[0]} failed with {result.returncode}")
    return result.stdout, result.stderr


def ratio_row(what: str, peer: Contender, ours: Contender, figure: str, target: str) -> list[str]:
    return [f"{what} against {peer.label}", *ratio_cells(peer, ours, figure), target]


def compare(mezzo_build: Path, shape: list[int], rounds: int) -> None:
    on_gpu = has_gpu()
    workspace = build(mezzo_build, "libtorch", "plain", "engine")
    libtorch, converted = workspace.program("libtorch"), workspace.program("plain")

    # The type that the hand-written peer uses.
    precision = os.environ.get("MEZZO_PRECISION") or ("fp16" if on_gpu else "bf16")
    _, announcement = run([converted], [1, 64, 1, 1], precision)
    emulated = "emulates" in announcement
    usual_shape = GPU_SHAPE if on_gpu else CPU_SHAPE
    shape = shape or (EMULATED_SHAPE if emulated else usual_shape)
    print(f"{announcement}shape: {' '.join(map(str, shape))}")

    def running(label: str, *command: str | Path) -> Contender:
        return Contender(label, lambda: read_figures(run([*command], shape, precision)[0]))

    fp32 = running("LibTorch fp32", libtorch, "fp32")
    amp = running("hand-written AMP", libtorch, "amp")
    ours = running(f"mezzo {precision}", converted)
    tf32 = [running("LibTorch TF32", libtorch, "tf32")] if on_gpu else []
    contenders = [fp32, *tf32, amp, ours]
    take_turns(contenders, rounds)

    figures = {"step_ms": ".1f", "update_ms": ".1f", "peak_gib": ".2f", "loss": ".3f"}
    print()
    print_table(
        [["", "step, ms", "clip and update, ms", "peak, GiB", "loss"]]
        + [
            [contender.label, *(format(contender.median(n), form) for n, form in figures.items())]
            for contender in contenders
        ]
    )
    has_targets = shape == usual_shape and not emulated
    against_fp32, against_amp = ("3x" if on_gpu else "1.7x", "1x") if has_targets else ("-", "-")
    print()
    print_table(
        [
            ["mezzo's speed", "median", "range", "target"],
            ratio_row("step", fp32, ours, "step_ms", against_fp32),
            ratio_row("step", amp, ours, "step_ms", against_amp),
            ratio_row("clip and update", amp, ours, "update_ms", "4x"),
        ]
    )
    engine = read_figures(run([workspace.program("engine")], shape, precision)[0])
    median, low, high = (f"{engine[figure] - 1:+.1%}" for figure in ["median", "low", "high"])
    print(f"\nthe engine adds {median} to a step (quartiles {low}, {high}); target: under 2%")
    if emulated:
        print(f"\nThis processor emulates {precision}, so only the update's ratio means much.")
