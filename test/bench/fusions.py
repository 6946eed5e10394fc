"""Times each fusion on against off: in the GPT, and in a model where it is much of the work."""

from pathlib import Path

from contest import Contender, ratio_cells, show_medians, show_table, take_turns
from rig import Rig, Sized, Workload

HEAD = Sized(
    tiny=Workload("tied", (16, 2, 8)),
    cpu=Workload("tied", (64, 4, 256)),
    gpu=Workload("tied", (256, 8, 1024)),
)
SHOWCASES = {
    "general": Sized(
        tiny=Workload("llama", (1, 64, 2, 8)),
        cpu=Workload("llama", (8, 128, 4, 256)),
        gpu=Workload("llama", (12, 256, 8, 1024)),
    ),
    "layout": Sized(
        tiny=Workload("denoiser", (1, 32, 2, 8)),
        cpu=Workload("denoiser", (4, 64, 4, 64), steps_per_sample=3),
        gpu=Workload("denoiser", (8, 128, 64, 64)),
    ),
    "attention": Sized(
        tiny=Workload("blocks_by_hand", (1, 64, 2, 8)),
        cpu=Workload("blocks_by_hand", (8, 128, 1, 1024)),
        gpu=Workload("blocks_by_hand", (12, 256, 8, 1024)),
    ),
    "loss": HEAD,
    "logits": HEAD,
    "head": HEAD,
    "norm": Sized(
        tiny=Workload("norm", (64, 2, 8)),
        cpu=Workload("norm", (512, 16, 256), steps_per_sample=20),
        gpu=Workload("norm", (768, 128, 1024)),
    ),
    "bias": Sized(
        tiny=Workload("bias", (64, 2, 8)),
        cpu=Workload("bias", (2048, 16, 256), steps_per_sample=20),
        gpu=Workload("bias", (3072, 128, 1024)),
    ),
    # So few tokens that the table's gradient is most of the work.
    "embedding": Sized(
        tiny=Workload("tied", (64, 1, 2)),
        cpu=Workload("tied", (512, 1, 32), steps_per_sample=3),
        gpu=Workload("tied", (4096, 1, 256)),
    ),
}


def show_gains(title: str, pairs: dict[str, tuple[Contender, Contender]]) -> None:
    rows = [[title, "speed", "range", "peak", "range"]]
    for label, (on, off) in pairs.items():
        rows.append([label, *ratio_cells(off, on, "step_ms"), *ratio_cells(on, off, "peak_gib")])
    show_table(rows)


def compare_in_gpt(rig: Rig, gpt: Workload, rounds: int) -> None:
    # `auto` is what a user gets, but it would leave a tiny model alone.
    base = "auto" if rig.at_full_size else "always"

    def with_fusions(setting: str) -> Contender:
        return rig.mezzo(f"MEZZO_FUSIONS={setting}", gpt, MEZZO_FUSIONS=setting)

    on, none = with_fusions(base), with_fusions("none")
    without = {name: with_fusions(f"{base},-{name}") for name in SHOWCASES}
    unstored = rig.mezzo(
        "MEZZO_MAX_LOGITS_MIB=0", gpt, MEZZO_FUSIONS=base, MEZZO_MAX_LOGITS_MIB="0"
    )
    contenders = [none, on, *without.values(), unstored]
    print(f"\n{gpt}")
    take_turns(contenders, rounds)

    show_medians(contenders, "step_ms", "peak_gib", "added_gib", "loss")
    pairs = {"all fusions": (on, none)} | {name: (on, off) for name, off in without.items()}
    show_gains("on against off, in the GPT", pairs | {"logits never stored": (unstored, on)})


def compare_in_showcases(rig: Rig, rounds: int) -> None:
    def with_fusions(workload: Workload, setting: str) -> Contender:
        return rig.mezzo(f"{workload}, {setting}", workload, "pass", MEZZO_FUSIONS=setting)

    pairs = {}
    for name, sized in SHOWCASES.items():
        workload = rig.choose(sized)
        on, off = with_fusions(workload, "always"), with_fusions(workload, f"always,-{name}")
        pairs[f"{name}, in {workload}"] = on, off
    contenders = [contender for pair in pairs.values() for contender in pair]
    print("\nsmall models, whose step is only forward and backward")
    take_turns(contenders, rounds)

    show_medians(contenders, "step_ms", "peak_gib", "added_gib", "loss")
    show_gains("on against off", pairs)


def compare(mezzo_build: Path, shape: list[int], rounds: int, tiny: bool) -> None:
    rig = Rig(mezzo_build, tiny)
    compare_in_gpt(rig, Workload("gpt", shape or rig.gpt_shape()), rounds)
    compare_in_showcases(rig, rounds)
