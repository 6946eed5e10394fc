"""What the benchmark's comparisons share: their programs, and figures taken in rounds."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scripts.workspace import Workspace, has_gpu

HERE = Path(__file__).resolve().parent

Figures = dict[str, float]


@dataclass
class Contender:
    label: str
    measure: Callable[[], Figures]
    rounds: list[Figures] = field(default_factory=list)

    def median(self, figure: str) -> float:
        return statistics.median(figures[figure] for figures in self.rounds)


def take_turns(contenders: Sequence[Contender], rounds: int) -> None:
    """In turns, so that a slow minute on a shared machine slows all of them."""
    for number in range(1, rounds + 1):
        print(f"round {number} of {rounds}", flush=True)
        for contender in contenders:
            contender.rounds.append(contender.measure())


def ratio_cells(above: Contender, below: Contender, figure: str) -> list[str]:
    """The median and the range of the ratios within each round."""
    ratios = [a[figure] / b[figure] for a, b in zip(above.rounds, below.rounds, strict=True)]
    return [f"{statistics.median(ratios):.2f}x", f"{min(ratios):.2f} to {max(ratios):.2f}"]


def build(mezzo_build: Path, *names: str) -> Workspace:
    """Builds gpt_NAME.cpp for each name. The plain fp32 programs are converted first."""
    workspace = Workspace(mezzo_build / "bench", mezzo_build)
    for name in names:
        libraries = "" if name == "libtorch" else "mezzo::runtime"
        workspace.add(name, [HERE / f"gpt_{name}.cpp", HERE / "gpt.h"], libraries)
    workspace.configure(
        "-DCMAKE_BUILD_TYPE=Release", f"-DCMAKE_CXX_FLAGS={'-DWITH_CUDA' if has_gpu() else ''}"
    )
    for name in names:
        if name in ("plain", "ranks"):
            print(workspace.convert(name).stderr, flush=True)
    workspace.build()
    return workspace
