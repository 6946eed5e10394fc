"""Times converted models other than the GPT beside LibTorch in fp32 and with hand-written AMP."""

from pathlib import Path

from contest import ratio_cells, show_medians, show_table, take_turns
from rig import Rig, Sized, Workload

TINY_MLP = Workload("mlp", (3, 64, 32), steps_per_sample=400)
MODELS = [
    Sized(
        tiny=Workload("resnet", (4, 8, 16)),
        cpu=Workload("resnet", (64, 16, 32)),
        gpu=Workload("resnet", (64, 128, 224)),
    ),
    Sized(
        tiny=Workload("lstm", (2, 16, 4, 8)),
        cpu=Workload("lstm", (2, 512, 32, 64)),
        gpu=Workload("lstm", (2, 1024, 128, 128)),
    ),
    Sized(tiny=Workload("mlp", (3, 16, 8), steps_per_sample=3), cpu=TINY_MLP, gpu=TINY_MLP),
]


def compare(mezzo_build: Path, rounds: int, tiny: bool) -> None:
    rig = Rig(mezzo_build, tiny, "libtorch")
    trios = {
        workload: (
            rig.libtorch(f"{workload}, LibTorch fp32", workload, "fp32"),
            rig.libtorch(f"{workload}, hand-written AMP", workload, rig.precision),
            rig.mezzo(f"{workload}, mezzo {rig.precision}", workload),
        )
        for workload in map(rig.choose, MODELS)
    }
    contenders = [contender for trio in trios.values() for contender in trio]
    take_turns(contenders, rounds)

    show_medians(contenders, "step_ms", "peak_gib", "loss")
    rows = [["mezzo's speed", "against fp32", "range", "against AMP", "range", "target"]]
    for workload, (fp32, amp, ours) in trios.items():
        speeds = [*ratio_cells(fp32, ours, "step_ms"), *ratio_cells(amp, ours, "step_ms")]
        rows.append([str(workload), *speeds, "1x" if rig.at_full_size else "-"])
    show_table(rows)
