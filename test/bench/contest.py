"""What the benchmark's comparisons share: their programs, and figures taken in rounds."""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scripts.workspace import Workspace, has_gpu, print_table, read_figures

HERE = Path(__file__).resolve().parent
CONVERTED = ["plain", "gpt_ranks", "small", "steps", "counted"]
WITHOUT_MEZZO = ["libtorch", "limits", "counted_autocast"]
COUNTED = ["counted", "counted_autocast"]
COUNTER = f"""
add_library(counter SHARED "{HERE / "counter.cpp"}")
target_link_libraries(counter PRIVATE torch)
"""
ORIGINAL = "_original"
# Huge pages for LibTorch's tensors. Without them page faults can take half of a peer's CPU step.
PEER_VARIABLES = {"THP_MEM_ALLOC_ENABLE": "1"}
# Each figure's heading and format.
COLUMNS = {
    "step_ms": ("step, ms", ".3f"),
    "update_ms": ("update, ms", ".3f"),
    "peak_gib": ("peak, GiB", ".3f"),
    "added_gib": ("over idle, GiB", ".3f"),
    "loss": ("loss", ".3f"),
}

Figures = dict[str, float]


@dataclass
class Contender:
    label: str
    measure: Callable[[], Figures]
    rounds: list[Figures] = field(default_factory=list)

    def median(self, figure: str) -> float:
        return statistics.median(figures[figure] for figures in self.rounds)


class Program(Contender):
    """A command whose last line has its figures."""

    def __init__(self, label: str, command: Sequence[object], variables: Mapping[str, str]) -> None:
        self.variables = dict(variables)
        super().__init__(label, lambda: figures_of(command, self.variables))


def run(
    command: Sequence[object], variables: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    result = subprocess.run(
        words, env={**os.environ, **variables}, capture_output=True, text=True, check=False
    )
    if result.returncode != 0:
        sys.exit(f"{result.stderr}failed with {result.returncode}: {' '.join(words)}")
    return result


def figures_of(command: Sequence[object], variables: Mapping[str, str]) -> Figures:
    figures = read_figures(run(command, variables).stdout.splitlines()[-1])
    if "idle_gib" in figures:
        figures["added_gib"] = figures["peak_gib"] - figures["idle_gib"]
    return figures


def take_turns(contenders: Sequence[Contender], rounds: int) -> None:
    """In turns, so that a slow minute on a shared machine slows all of them."""
    for number in range(1, rounds + 1):
        print(f"round {number} of {rounds}", flush=True)
        for contender in contenders:
            contender.rounds.append(contender.measure())


def spread_cells(values: Sequence[float], form: str, unit: str = "") -> list[str]:
    """The median and the range."""
    median, low, high = (format(each(values), form) for each in (statistics.median, min, max))
    return [f"{median}{unit}", f"{low} to {high}" if len(values) > 1 else "-"]


def ratio_cells(above: Contender, below: Contender, figure: str) -> list[str]:
    """The median and the range of the ratios within each round."""
    ratios = [a[figure] / b[figure] for a, b in zip(above.rounds, below.rounds, strict=True)]
    return spread_cells(ratios, ".2f", "x")


def show_table(rows: Sequence[Sequence[str]]) -> None:
    print()
    print_table(rows)


def show_medians(contenders: Sequence[Contender], *figures: str) -> None:
    rows = [["", *(COLUMNS[figure][0] for figure in figures)]]
    for each in contenders:
        rows.append([each.label, *(format(each.median(n), COLUMNS[n][1]) for n in figures)])
    show_table(rows)


def original_of(name: str) -> str:
    """The program that has the same source, and is not converted."""
    return name + ORIGINAL


def sources_of(name: str) -> list[Path]:
    return [HERE / f"{name.removesuffix(ORIGINAL)}.cpp", *sorted(HERE.glob("*.h"))]


def build(mezzo_build: Path, *names: str) -> Workspace:
    """Builds NAME.cpp for each name. The plain fp32 programs are converted first."""
    workspace = Workspace(mezzo_build / "bench", mezzo_build)
    for name in names:
        libraries = "" if name in WITHOUT_MEZZO or name.endswith(ORIGINAL) else "mezzo::runtime"
        workspace.add(name, sources_of(name), libraries + (" counter" if name in COUNTED else ""))
    if set(names) & set(COUNTED):
        workspace.add_cmake(COUNTER)
    workspace.configure(
        "-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_CXX_FLAGS={'-DWITH_CUDA' if has_gpu() else ''}"
    )
    # An original defines the same functions as its converted copy.
    workspace.split_database()
    for name in names:
        if name in CONVERTED:
            summary = workspace.convert(name, database=name).stderr
            print(summary[summary.index("mezzo-tidy: converted") :].rpartition("mezzo-tidy:")[0])
    print("Compiling", flush=True)
    workspace.build()
    return workspace
