"""Times a GPT that mezzo-tidy converted beside LibTorch and PyTorch."""

import statistics
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import limits
from contest import (
    PEER_VARIABLES,
    Contender,
    figures_of,
    ratio_cells,
    show_medians,
    show_table,
    take_turns,
)
from peer import PyTorch
from rig import CPU_GPT, EMULATED_GPT, GPU_GPT, Rig, Workload

FP32, TF32, AMP = "LibTorch fp32", "LibTorch TF32", "hand-written AMP"
EAGER, COMPILE = "PyTorch AMP, fused AdamW", "torch.compile"

LAUNCH_BOUND_GPT = (12, 768, 1, 256)

# By figure and peer.
Targets = Mapping[tuple[str, str], str]
UPDATE: Targets = {("update_ms", EAGER): "1x"}
LARGE: Targets = {**UPDATE, ("step_ms", COMPILE): "1x", ("peak_gib", AMP): "at most 0.7x"}
CPU_TARGETS: Mapping[tuple[int, ...], Targets] = {
    CPU_GPT: {**LARGE, ("step_ms", FP32): "3x", ("step_ms", AMP): "1.6x"},
    EMULATED_GPT: UPDATE,
}
GPU_TARGETS: Mapping[tuple[int, ...], Targets] = {
    GPU_GPT: {**LARGE, ("step_ms", AMP): "1.3x"},
    LAUNCH_BOUND_GPT: {**UPDATE, ("step_ms", AMP): "2x"},
}


def peers_of(rig: Rig, gpt: Workload, pytorch: PyTorch | None) -> list[Contender]:
    modes = {FP32: "fp32", **({TF32: "tf32"} if rig.on_gpu else {}), AMP: rig.precision}
    peers: list[Contender] = [rig.libtorch(label, gpt, mode) for label, mode in modes.items()]
    if pytorch:
        for label, mode in {EAGER: "eager", COMPILE: "compile"}.items():
            peers.append(pytorch.contender(label, mode, rig.precision, gpt))
    return peers


def show_ratios(ours: Contender, peers: Sequence[Contender], targets: Targets) -> None:
    rows = [["mezzo", "median", "range", "target"]]
    for what, figure, labels in [
        ("speed of a step", "step_ms", [FP32, TF32, AMP, EAGER, COMPILE]),
        ("speed of the update", "update_ms", [AMP, EAGER]),
        ("peak memory", "peak_gib", [AMP, COMPILE]),
    ]:
        for peer in (peer for peer in peers if peer.label in labels):
            above, below = (ours, peer) if figure == "peak_gib" else (peer, ours)
            target = targets.get((figure, peer.label), "-")
            rows.append(
                [f"{what} against {peer.label}", *ratio_cells(above, below, figure), target]
            )
    show_table(rows)


def show_first_steps(contenders: Sequence[Contender]) -> None:
    """torch.compile starts the first round with empty caches, and later ones with them full."""
    rows = [["", "first round, s", "later rounds, s"]]
    for contender in contenders:
        cold, *warm = (figures["first_ms"] / 1e3 for figures in contender.rounds)
        later = f"{statistics.median(warm):.2f}" if warm else "-"
        rows.append([f"first step of {contender.label}", f"{cold:.2f}", later])
    show_table(rows)


def show_engine_overhead(rig: Rig, shape: Sequence[int]) -> None:
    engine = figures_of([rig.workspace.program("gpt_engine"), *shape], rig.variables)
    median, low, high = (f"{engine[figure] - 1:+.1%}" for figure in ["median", "low", "high"])
    print(f"\nthe engine adds {median} to a step (quartiles {low}, {high}); target: under 2%")


def compare_at(rig: Rig, shape: tuple[int, ...], rounds: int, with_python: bool) -> None:
    gpt = Workload("gpt", shape)
    print(f"\nshape: {' '.join(map(str, shape))}")
    with tempfile.TemporaryDirectory() as scratch:
        peers = peers_of(rig, gpt, PyTorch(scratch) if with_python else None)
        ours = rig.mezzo(f"mezzo {rig.precision}", gpt)
        device = rig.contender("limits", "limits", rig.precision, **PEER_VARIABLES)
        take_turns([*peers, ours, device], rounds)

    targets = (GPU_TARGETS if rig.on_gpu else CPU_TARGETS).get(shape, {})
    show_medians([*peers, ours], "step_ms", "update_ms", "peak_gib", "added_gib", "loss")
    print("An update is unscale, clip and AdamW.")
    show_ratios(ours, peers, targets)
    limits.show(ours, device, shape, rig.precision, has_target=bool(targets))
    show_first_steps([*peers, ours])
    show_engine_overhead(rig, shape)


def compare(
    mezzo_build: Path, shape: list[int], rounds: int, tiny: bool, with_python: bool
) -> None:
    rig = Rig(mezzo_build, tiny, "libtorch", "limits", "gpt_engine")
    usual = list(GPU_TARGETS) if rig.on_gpu and rig.at_full_size else [rig.gpt_shape()]
    for each in [tuple(shape)] if shape else usual:
        compare_at(rig, each, rounds, with_python)
    if rig.emulated:
        print(f"\nThis processor emulates {rig.precision}, so only the update's ratios mean much.")
