"""Times a converted GPT beside real DeepSpeed at each ZeRO stage, with one config for both."""

import json
import os
import re
import statistics
import sys
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from contest import Contender, Figures, build, ratio_cells, run, show_table, take_turns
from peer import DeepSpeed
from rig import LOWER_ALL

from scripts.workspace import Workspace, has_gpu, read_figures

GPU_SHAPE = [12, 768, 8, 1024]
CPU_SHAPE = [4, 512, 1, 256]
LOSS_TOLERANCE = 0.02


@dataclass(frozen=True)
class SetUp:
    stage: int
    offloads: tuple[str, ...] = ()

    @property
    def label(self) -> str:
        return " ".join([f"stage {self.stage}", *(f"offload_{part}" for part in self.offloads)])

    def config(self, batch: int, on_gpu: bool) -> dict[str, object]:
        """Tuned for DeepSpeed. mezzo takes what it is given."""
        bucket = 50_000_000 if on_gpu else 2**23
        zero: dict[str, object] = {
            "stage": self.stage,
            "reduce_bucket_size": bucket,
            "allgather_bucket_size": bucket,
        }
        if on_gpu:
            zero["overlap_comm"] = True
        for part in self.offloads:
            zero[f"offload_{part}"] = {"device": "cpu", "pin_memory": True}
        return {
            "train_micro_batch_size_per_gpu": batch,
            "gradient_clipping": 1.0,
            "bf16": {"enabled": True},
            "communication_data_type": "bf16",
            "zero_optimization": zero,
        }


SHARDED = [SetUp(stage) for stage in range(4)]
OFFLOADED = [*(SetUp(n, ("optimizer",)) for n in (1, 2, 3)), SetUp(3, ("optimizer", "param"))]


def process_settings(ranks: int) -> dict[str, str]:
    """For every rank of both sides. The caller's own variables win."""
    threads = str(max(1, len(os.sched_getaffinity(0)) // ranks))
    return {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", threads)}


def figures_of_job(output: str, ranks: int) -> Figures:
    """The slowest and the largest rank count."""
    reports = [read_figures(line) for line in re.findall(r"step_ms .* loss \S+", output)]
    if len(reports) != ranks:
        sys.exit(f"{output}{len(reports)} of {ranks} ranks reported")
    return {
        "step_ms": max(report["step_ms"] for report in reports),
        "peak_gib": max(report["peak_gib"] for report in reports),
        "added_gib": max(report["peak_gib"] - report["idle_gib"] for report in reports),
        "loss": statistics.mean(report["loss"] for report in reports),
    }


@dataclass
class Arena:
    """What all the runs have in common."""

    workspace: Workspace
    deepspeed: DeepSpeed
    shape: list[int]
    ranks: int

    def contenders(self, set_up: SetUp) -> tuple[Contender, Contender]:
        config = self.workspace.folder.resolve() / f"{set_up.label.replace(' ', '-')}.json"
        config.write_text(json.dumps(set_up.config(self.shape[2], has_gpu()), indent=2))
        return (
            Contender("DeepSpeed", lambda: self._run_deepspeed(config)),
            Contender("mezzo", lambda: self._run_mezzo(config)),
        )

    def _run_deepspeed(self, config: Path) -> Figures:
        output = self.deepspeed.run(config, self.shape, self.ranks, process_settings(self.ranks))
        return figures_of_job(output, self.ranks)

    def _run_mezzo(self, config: Path) -> Figures:
        launcher = self.workspace.prefix / "bin/mezzo-run"
        program = self.workspace.program("gpt_ranks")
        own_settings = {"MEZZO_CONFIG": str(config), "MEZZO_PRECISION": "bf16"}
        if self.shape not in (CPU_SHAPE, GPU_SHAPE):
            own_settings |= LOWER_ALL
        command = [launcher, "-n", self.ranks, program, *self.shape]
        result = run(command, process_settings(self.ranks) | own_settings)
        return figures_of_job(result.stderr, self.ranks)


def targets_of(set_up: SetUp, arena: Arena) -> tuple[str, str]:
    """For the speed, and for the peak."""
    if has_gpu():
        applies = set_up == SetUp(2) or set_up.offloads == ("optimizer",)
        return "1.2x" if applies and arena.shape == GPU_SHAPE else "-", "-"
    return ("1.3x", "under 1x") if arena.shape == CPU_SHAPE and arena.ranks == 2 else ("-", "-")


def report(pairs: dict[SetUp, tuple[Contender, Contender]], arena: Arena) -> None:
    forms = {"step_ms": ".1f", "peak_gib": ".3f", "added_gib": ".3f", "loss": ".3f"}
    rows = [["", "step, ms", "peak, GiB", "over idle, GiB", "loss"]]
    ratios = [["mezzo against DeepSpeed", "speed", "range", "target", "peak", "range", "target"]]
    for set_up, (peer, ours) in pairs.items():
        for contender in (peer, ours):
            cells = (format(contender.median(name), form) for name, form in forms.items())
            rows.append([f"{set_up.label}, {contender.label}", *cells])
        speed, peak = ratio_cells(peer, ours, "step_ms"), ratio_cells(ours, peer, "peak_gib")
        speed_target, peak_target = targets_of(set_up, arena)
        ratios.append([set_up.label, *speed, speed_target, *peak, peak_target])
    show_table(rows)
    show_table(ratios)
    for set_up, (peer, ours) in pairs.items():
        if not abs(ours.median("loss") / peer.median("loss") - 1) < LOSS_TOLERANCE:
            sys.exit(f"the losses differ at {set_up.label}, so the two did not do the same work")


def compare(
    mezzo_build: Path, shape: list[int], rounds: int, ranks: int, stages: Collection[int]
) -> None:
    on_gpu = has_gpu()
    shape = shape or (GPU_SHAPE if on_gpu else CPU_SHAPE)
    arena = Arena(build(mezzo_build, "gpt_ranks"), DeepSpeed(), shape, ranks)
    settings = " ".join(f"{name}={value}" for name, value in process_settings(ranks).items())
    print(f"DeepSpeed {arena.deepspeed.version()} over {'NCCL' if on_gpu else 'Gloo'}, fused AdamW")
    print(f"bf16 on {ranks} ranks, each with shape {' '.join(map(str, shape))} and {settings}")

    set_ups = [*SHARDED, *OFFLOADED] if on_gpu else SHARDED
    pairs = {set_up: arena.contenders(set_up) for set_up in set_ups if set_up.stage in stages}
    take_turns([contender for pair in pairs.values() for contender in pair], rounds)
    report(pairs, arena)
