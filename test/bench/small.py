"""Times models that have nothing worth lowering beside their fp32 originals."""

import os
import signal
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from contest import Figures, original_of, show_table
from rig import Rig

from scripts.workspace import read_figures

# Each one's name in small.cpp, and the steps in a turn of some tens of milliseconds.
MODELS = {
    "tiny MLP, SGD": ("sgd", 100),
    "tiny MLP, Adam": ("adam", 100),
    "small GRU": ("gru", 10),
    "decoding one token": ("decode", 64),
    "TorchScript at batch 1": ("script", 400),
    "frozen fp32 weights, one token": ("frozen", 4),
    "frozen bf16 weights, one token": ("frozen_bf16", 4),
}
TURNS_PER_ROUND = 20
TARGET = "0.97x"

Pair = tuple[Figures, Figures]


def take_turn(process: "subprocess.Popen[str]") -> Figures:
    """Between its turns a process is stopped, or its idle threads would spin on the cores."""
    assert process.stdin and process.stdout
    process.send_signal(signal.SIGCONT)
    os.write(process.stdin.fileno(), b"\n")
    line = process.stdout.readline()
    if not line:
        raise BrokenPipeError
    process.send_signal(signal.SIGSTOP)
    return read_figures(line)


@contextmanager
def warmed_up(
    command: list[str], variables: Mapping[str, str]
) -> Iterator["subprocess.Popen[str]"]:
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            command,
            env={**os.environ, **variables},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):
        try:
            take_turn(process)
            yield process
        except BrokenPipeError:
            errors.seek(0)
            print(errors.read(), end="", file=sys.stderr)
            raise
        finally:
            process.kill()


def run_round(rig: Rig, model: str, steps: int, turns: int) -> list[Pair]:
    """The margin is 3%, so the two take short turns. Each round has new processes, since where
    their memory lies can be worth as much."""
    plain, converted = (
        [str(rig.workspace.program(name)), model, str(steps)]
        for name in (original_of("small"), "small")
    )
    variables = {**rig.variables, "MEZZO_LOWER": "auto"}
    try:
        # No huge pages for the original: with them each small tensor is aligned to a page.
        with warmed_up(plain, {}) as original, warmed_up(converted, variables) as ours:
            return [(take_turn(original), take_turn(ours)) for _ in range(turns)]
    except BrokenPipeError:
        sys.exit(f"failed: {' '.join(converted)}, or its original")


def compare(mezzo_build: Path, rounds: int, tiny: bool) -> None:
    rig = Rig(mezzo_build, tiny, "small", original_of("small"))
    rows = [["", "fp32, ms", f"mezzo {rig.precision}, ms", "speed", "quartiles", "target"]]
    rows[0] += ["fp32's result", "mezzo's"]
    for label, (model, steps) in MODELS.items():
        print(label, flush=True)
        sizes = (2, 2) if tiny else (steps, TURNS_PER_ROUND)
        pairs = [pair for _ in range(rounds) for pair in run_round(rig, model, *sizes)]
        times = [[pair[side]["step_ms"] for pair in pairs] for side in (0, 1)]
        ratios = [original / ours for original, ours in zip(*times, strict=True)]
        low, median, high = statistics.quantiles(ratios, method="inclusive")
        row = [label, *(f"{statistics.median(each):.4f}" for each in times)]
        row += [f"{median:.3f}x", f"{low:.3f} to {high:.3f}", "-" if tiny else TARGET]
        rows.append([*row, *(f"{side['loss']:.4f}" for side in pairs[-1])])
    show_table(rows)
