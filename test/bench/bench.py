"""Times converted models and mezzo-tidy beside their peers, and projects ZeRO to many GPUs."""

import argparse
from pathlib import Path

import checks
import fusions
import models
import precision
import projection
import scaling
import small
import tidy
import traffic
import zero
import zoo

TINY_GPT = [1, 64, 1, 8]
PARTS = {
    "zoo": "nine models beside LibTorch and torch.compile, with their kernels",
    "traffic": "the bytes that the zoo moves and its launches, beside the same peers",
    "precision": "a GPT beside LibTorch and PyTorch",
    "models": "a ResNet, an LSTM and a tiny MLP beside LibTorch",
    "small": "models with nothing worth lowering, beside their originals",
    "checks": "what the checks against fp32 cost in the zoo, and in a short run",
    "fusions": "the gain from each",
    "scaling": "at ten times the parameters or the tensors",
    "zero": "beside DeepSpeed and FSDP2",
    "projection": "to 8, 64 and 512 GPUs",
    "tool": "mezzo-tidy beside clang-tidy",
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "shape", type=int, nargs="*", help="the GPT's LAYERS WIDTH BATCH LENGTH; default: by device"
    )
    parser.add_argument("--rounds", type=int, default=3, help="runs of each program; default: 3")
    parser.add_argument(
        "--only",
        choices=PARTS,
        help="; ".join(f"{part}: {subject}" for part, subject in PARTS.items()),
    )
    parser.add_argument(
        "--no-python",
        action="store_true",
        help="leave out PyTorch and DeepSpeed, which are otherwise installed on first use",
    )
    parser.add_argument("--tiny", action="store_true", help="use tiny models, to see that all runs")
    parser.add_argument(
        "--model",
        choices=checks.MODELS,
        action="append",
        help="for zoo, traffic and checks; default: all",
    )
    parser.add_argument("--steps", type=int, default=20, help="for checks; default: 20")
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
    if arguments.steps < 4:
        parser.error("--steps must be at least 4")
    if checks.SHORT_RUN in (arguments.model or []) and arguments.only != "checks":
        parser.error(f"--model {checks.SHORT_RUN} needs --only checks")
    if shape and arguments.only in ("zoo", "traffic", "small", "checks"):
        parser.error(f"the models of {arguments.only} have sizes of their own, and take no shape")
    if arguments.no_python and arguments.only == "zero":
        parser.error("--only zero runs DeepSpeed and FSDP2, which --no-python leaves out")
    return arguments


def run_part(part: str, arguments: argparse.Namespace) -> None:
    build, rounds, tiny = arguments.build_dir, arguments.rounds, arguments.tiny
    shape = arguments.shape or (TINY_GPT if tiny else [])
    match part:
        case "zoo":
            names = dict.fromkeys(arguments.model or zoo.ZOO)
            zoo.compare(build, rounds, tiny, names, with_python=not arguments.no_python)
        case "traffic":
            names = dict.fromkeys(arguments.model or zoo.ZOO)
            traffic.compare(build, tiny, names, with_python=not arguments.no_python)
        case "precision":
            precision.compare(build, shape, rounds, tiny, with_python=not arguments.no_python)
        case "models":
            models.compare(build, rounds, tiny)
        case "small":
            small.compare(build, rounds, tiny)
        case "checks":
            names = dict.fromkeys(arguments.model or checks.MODELS)
            checks.compare(build, tiny, names, arguments.steps)
        case "fusions":
            fusions.compare(build, shape, rounds, tiny)
        case "scaling":
            scaling.compare(build, rounds, tiny)
        case "zero" if not arguments.no_python:
            zero.compare(build, shape, rounds, arguments.ranks, arguments.stage or range(4))
        case "projection":
            projection.show(build)
        case "tool":
            tidy.compare(build, rounds, arguments.files)


def main() -> None:
    arguments = parse_arguments()
    for part in [arguments.only] if arguments.only else PARTS:
        run_part(part, arguments)
        print()


if __name__ == "__main__":
    main()
