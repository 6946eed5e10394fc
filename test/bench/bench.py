"""Times a GPT that mezzo-tidy converted beside LibTorch in fp32 and with hand-written AMP."""

import argparse
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from scripts.workspace import Workspace, has_gpu, print_table, read_figures

HERE = Path(__file__).resolve().parent
GPU_SHAPE = [12, 768, 8, 1024]
CPU_SHAPE = [4, 512, 4, 256]
# The same parameters, so the same update, with few enough tokens to finish under emulation.
EMULATED_SHAPE = [4, 512, 1, 8]


@dataclass
class Contender:
    label: str
    command: list[str | Path]
    rounds: list[dict[str, float]] = field(default_factory=list)

    def median(self, figure: str) -> float:
        return statistics.median(figures[figure] for figures in self.rounds)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "shape", type=int, nargs="*", help="LAYERS WIDTH BATCH LENGTH; default: by device"
    )
    parser.add_argument("--rounds", type=int, default=3, help="runs of each program; default: 3")
    arguments = parser.parse_args()
    shape = arguments.shape
    if shape and (len(shape) != 4 or min(shape) < 1 or shape[1] % 64 or shape[3] > 1024):
        parser.error("give LAYERS WIDTH BATCH LENGTH; WIDTH a multiple of 64, LENGTH up to 1024")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def build(mezzo_build: Path, on_gpu: bool) -> Workspace:
    workspace = Workspace(mezzo_build / "bench", mezzo_build)
    workspace.add("libtorch", [HERE / "gpt_libtorch.cpp", HERE / "gpt.h"])
    workspace.add("converted", [HERE / "gpt_plain.cpp", HERE / "gpt.h"], "mezzo::runtime")
    workspace.add("engine", [HERE / "gpt_engine.cpp", HERE / "gpt.h"], "mezzo::runtime")
    workspace.configure(
        "-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_CXX_FLAGS={'-DWITH_CUDA' if on_gpu else ''}"
    )
    print(workspace.convert("converted").stderr, flush=True)
    workspace.build()
    return workspace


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
    ratios = [a[figure] / b[figure] for a, b in zip(peer.rounds, ours.rounds, strict=True)]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    return [f"{what} against {peer.label}", f"{statistics.median(ratios):.2f}x", spread, target]


def main() -> None:
    arguments = parse_arguments()
    on_gpu = has_gpu()
    workspace = build(arguments.build_dir, on_gpu)
    libtorch, converted = workspace.program("libtorch"), workspace.program("converted")

    # The type that the hand-written peer uses.
    precision = os.environ.get("MEZZO_PRECISION") or ("fp16" if on_gpu else "bf16")
    _, announcement = run([converted], [1, 64, 1, 1], precision)
    emulated = "emulates" in announcement
    usual_shape = GPU_SHAPE if on_gpu else CPU_SHAPE
    shape = arguments.shape or (EMULATED_SHAPE if emulated else usual_shape)
    print(f"{announcement}shape: {' '.join(map(str, shape))}")

    fp32 = Contender("LibTorch fp32", [libtorch, "fp32"])
    amp = Contender("hand-written AMP", [libtorch, "amp"])
    ours = Contender(f"mezzo {precision}", [converted])
    tf32 = [Contender("LibTorch TF32", [libtorch, "tf32"])] if on_gpu else []
    contenders = [fp32, *tf32, amp, ours]
    # In turns, so that a slow minute on a shared machine slows all of them.
    for number in range(1, arguments.rounds + 1):
        print(f"round {number} of {arguments.rounds}", flush=True)
        for contender in contenders:
            contender.rounds.append(read_figures(run(contender.command, shape, precision)[0]))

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


if __name__ == "__main__":
    main()
