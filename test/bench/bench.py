"""Times a converted GPT and mezzo-tidy beside their peers, and projects ZeRO to many GPUs."""

import argparse
from pathlib import Path

import precision
import projection
import tidy
import zero

PARTS = ["precision", "zero", "projection", "tool"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "shape", type=int, nargs="*", help="LAYERS WIDTH BATCH LENGTH; default: by device"
    )
    parser.add_argument("--rounds", type=int, default=3, help="runs of each program; default: 3")
    parser.add_argument(
        "--only",
        choices=PARTS,
        help="precision: beside LibTorch; zero: beside DeepSpeed, which it installs; "
        "projection: to 8, 64 and 512 GPUs; tool: mezzo-tidy beside clang-tidy",
    )
    parser.add_argument("--ranks", type=int, default=2, help="for zero; default: 2")
    parser.add_argument(
        "--stage", type=int, choices=range(4), action="append", help="for zero; default: all"
    )
    parser.add_argument("--files", type=int, default=20, help="for tool; default: 20")
    arguments = parser.parse_args()
    shape = arguments.shape
    if shape and (len(shape) != 4 or min(shape) < 1 or shape[1] % 64 or shape[3] > 1024):
        parser.error("give LAYERS WIDTH BATCH LENGTH; WIDTH a multiple of 64, LENGTH up to 1024")
    if min(arguments.rounds, arguments.ranks, arguments.files) < 1:
        parser.error("--rounds, --ranks and --files must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    parts = [arguments.only] if arguments.only else PARTS
    if "precision" in parts:
        precision.compare(arguments.build_dir, arguments.shape, arguments.rounds)
        print()
    if "zero" in parts:
        stages = arguments.stage or range(4)
        zero.compare(
            arguments.build_dir, arguments.shape, arguments.rounds, arguments.ranks, stages
        )
        print()
    if "projection" in parts:
        projection.show()
        print()
    if "tool" in parts:
        tidy.compare(arguments.build_dir, arguments.rounds, arguments.files)


if __name__ == "__main__":
    main()
