"""How a converted MLP's time and memory grow at ten times its parameters, and its tensors."""

from pathlib import Path

from contest import ratio_cells, show_medians, show_table, take_turns
from rig import Rig, Sized, Workload


def perceptrons(tiny: tuple[int, int], cpu: tuple[int, int], gpu: tuple[int, int]) -> Sized:
    """Each is a count of square layers, and their width. The batch never changes."""
    return Sized(
        Workload("mlp", (*tiny, 4)),
        Workload("mlp", (*cpu, 64), steps_per_sample=2),
        Workload("mlp", (*gpu, 1024)),
    )


BASE = perceptrons(tiny=(2, 51), cpu=(16, 800), gpu=(16, 1600))
GROWN = {
    "ten times the parameters": perceptrons(tiny=(2, 164), cpu=(16, 2528), gpu=(16, 5056)),
    "ten times the tensors": perceptrons(tiny=(20, 16), cpu=(160, 256), gpu=(160, 512)),
}


def describe(perceptron: Workload) -> str:
    layers, width, _ = perceptron.sizes
    return f"{layers * (width + 1) * width:,} parameters in {2 * layers} tensors"


def compare(mezzo_build: Path, rounds: int, tiny: bool) -> None:
    rig = Rig(mezzo_build, tiny)
    workloads = map(rig.choose, [BASE, *GROWN.values()])
    base, *grown = (rig.mezzo(f"{each}: {describe(each)}", each) for each in workloads)
    take_turns([base, *grown], rounds)

    figures = ["step_ms", "update_ms", "added_gib"]
    show_medians([base, *grown], *figures)
    rows = [["growth at", "step", "range", "update", "range", "memory over idle", "range"]]
    for label, each in zip(GROWN, grown, strict=True):
        rows.append([label, *(cell for name in figures for cell in ratio_cells(each, base, name))])
    show_table(rows)
