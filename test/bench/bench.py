"""Times a GPT that mezzo-tidy converted beside its peers, and projects ZeRO to many GPUs."""

import argparse
from pathlib import Path

import precision
import projection
import zero

PARTS = ["precision", "zero", "projection"]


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
        "projection: to 8, 64 and 512 GPUs",
    )
    parser.add_argument("--ranks", type=int, default=2, help="for zero; default: 2")
    parser.add_argument(
        "--stage", type=int, choices=range(4), action="append", help="for zero; default: all"
    )
    arguments = parser.parse_args()
    shape = arguments.shape
    if shape and (len(shape) != 4 or min(shape) < 1 or shape[1] % 64 or shape[3] > 1024):
        parser.error("give LAYERS WIDTH BATCH LENGTH; WIDTH a multiple of 64, LENGTH up to 1024")
    if min(arguments.rounds, arguments.ranks) < 1:
        parser.error("--rounds and --ranks must be at least 1")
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


if __name__ == "__main__":
    main()
