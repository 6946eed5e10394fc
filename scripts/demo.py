"""Converts a copy of examples/gpt, then trains it beside its original."""

import argparse
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from scripts.workspace import ROOT, Workspace, print_table, read_figures

SHORTEST_TEXT = 129  # One window of the model, and the byte after it.
LAST_STEPS = 10
SOURCES = [ROOT / "examples" / "gpt" / "train.cpp"]
CONVERTED = "converted"


@dataclass
class Run:
    steps: list[dict[str, float]]
    messages: str

    def loss(self) -> float:
        return statistics.mean(step["loss"] for step in self.steps[-LAST_STEPS:])

    def milliseconds(self) -> float:
        return statistics.median(step["ms"] for step in self.steps)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "text", type=Path, nargs="?", default=ROOT / "LICENSE", help="default: mezzo's licence"
    )
    parser.add_argument("--steps", type=int, default=100, help="default: 100")
    arguments = parser.parse_args()
    if not arguments.text.is_file():
        parser.error(f"{arguments.text} is not a file")
    if arguments.text.stat().st_size < SHORTEST_TEXT:
        parser.error(f"{arguments.text} is too short: the model needs {SHORTEST_TEXT} bytes")
    if arguments.steps < 1:
        parser.error("--steps must be at least 1")
    return arguments


def train(label: str, program: Path, text: Path, total: int) -> Run:
    steps = []
    command: list[str | Path] = [program, text, str(total)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        assert process.stdout is not None
        messages = ""
        for line in process.stdout:
            if not line.startswith("step "):
                messages += line
                print(f"  {line}", end="")
                continue
            steps.append(read_figures(line))
            progress = f"  {label}: step {len(steps)}/{total}, loss {steps[-1]['loss']:.3f}"
            if sys.stdout.isatty():
                print(progress, end="\n" if len(steps) == total else "\r", flush=True)
            elif len(steps) % max(1, total // 5) == 0:
                print(progress, flush=True)
    if process.returncode != 0:
        sys.exit(f"the {label} program failed with {process.returncode}")
    return Run(steps, messages)


def print_comparison(original: Run, converted: Run) -> None:
    runs = (original, converted)
    print_table(
        [
            ["", "original", "converted"],
            ["loss, mean of the last steps", *(f"{run.loss():.4f}" for run in runs)],
            ["time a step, median", *(f"{run.milliseconds():.1f} ms" for run in runs)],
            ["peak memory", *(f"{run.steps[-1]['peak_mib']:.0f} MiB" for run in runs)],
        ]
    )
    print(f"\nSpeed: {original.milliseconds() / converted.milliseconds():.2f}x the original's.")
    if "precision fp32 (auto" in converted.messages:
        print(
            "This machine has no 16-bit matrix unit, so the converted program chose fp32 and did\n"
            "exactly what the original does. To see it train in emulated bf16, which is slow:\n"
            "  MEZZO_PRECISION=bf16 ./dev demo --steps 10"
        )


def main() -> None:
    arguments = parse_arguments()
    workspace = Workspace(arguments.build_dir / "demo", arguments.build_dir)
    workspace.add("original", SOURCES)
    workspace.add(CONVERTED, SOURCES, "mezzo::runtime")
    workspace.configure("-DCMAKE_BUILD_TYPE=Release")

    print("\n$ mezzo-tidy -p build --diff converted/train.cpp", flush=True)
    print(workspace.convert(CONVERTED, "--diff").stdout)
    print("$ mezzo-tidy -p build --fix converted/train.cpp", flush=True)
    print(workspace.convert(CONVERTED).stderr)
    print("Compiling both versions", flush=True)
    workspace.build()

    print(f"Training on {arguments.text}", flush=True)
    original, converted = (
        train(name, workspace.program(name), arguments.text, arguments.steps)
        for name in ("original", CONVERTED)
    )
    print()
    print_comparison(original, converted)


if __name__ == "__main__":
    main()
