"""Times a converted GPT beside real DeepSpeed and FSDP2 at each ZeRO stage, with one config."""

import json
import os
import re
import statistics
import sys
from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from contest import Contender, Figures, build, ratio_cells, show_table, take_turns
from mezzo_ranks import COUNTS, counts_in, run_ranks
from peer import PeerRanks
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

    @property
    def peers(self) -> dict[str, str]:
        """Each one's script. FSDP2 offloads everything or nothing."""
        fsdp = {"FSDP2": "gpt_fsdp.py"} if self.offloads != ("optimizer",) else {}
        return {"DeepSpeed": "gpt_deepspeed.py"} | fsdp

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
    """For every rank of every contender. The caller's own variables win."""
    threads = str(max(1, len(os.sched_getaffinity(0)) // ranks))
    return {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", threads)}


def figures_of_job(output: str, ranks: int) -> Figures:
    """The slowest and the largest rank count."""
    reports = [read_figures(line) for line in re.findall(r"step_ms .* loss \S+", output)]
    if len(reports) != ranks:
        sys.exit(f"{output}{len(reports)} of {ranks} ranks reported")
    return counts_in(output) | {
        "step_ms": max(report["step_ms"] for report in reports),
        "peak_gib": max(report["peak_gib"] for report in reports),
        "added_gib": max(report["peak_gib"] - report["idle_gib"] for report in reports),
        "loss": statistics.mean(report["loss"] for report in reports),
    }


@dataclass
class Arena:
    """What all the runs have in common."""

    workspace: Workspace
    peers: PeerRanks
    shape: list[int]
    ranks: int

    def contenders(self, set_up: SetUp) -> list[Contender]:
        """mezzo is the last."""
        config = self.workspace.folder.resolve() / f"{set_up.label.replace(' ', '-')}.json"
        config.write_text(json.dumps(set_up.config(self.shape[2], has_gpu()), indent=2))
        peers = [
            Contender(label, partial(self._run_peer, script, config))
            for label, script in set_up.peers.items()
        ]
        return [*peers, Contender("mezzo", partial(self._run_mezzo, config))]

    def _run_peer(self, script: str, config: Path) -> Figures:
        settings = process_settings(self.ranks)
        output = self.peers.run(script, config, self.shape, self.ranks, settings)
        return figures_of_job(output, self.ranks)

    def _run_mezzo(self, config: Path) -> Figures:
        settings = process_settings(self.ranks)
        if self.shape not in (CPU_SHAPE, GPU_SHAPE):
            settings |= LOWER_ALL
        output = run_ranks(self.workspace, config, self.shape, self.ranks, settings)
        return figures_of_job(output, self.ranks)


def targets_of(set_up: SetUp, arena: Arena) -> tuple[str, str]:
    """For the speed, and for the peak."""
    if has_gpu():
        applies = set_up == SetUp(2) or set_up.offloads == ("optimizer",)
        return "1.2x" if applies and arena.shape == GPU_SHAPE else "-", "-"
    return ("1.5x", "under 1x") if arena.shape == CPU_SHAPE and arena.ranks == 2 else ("-", "-")


def report(fields: dict[SetUp, list[Contender]], arena: Arena) -> None:
    forms = {"step_ms": ".1f", "peak_gib": ".3f", "added_gib": ".3f"}
    forms |= dict.fromkeys(COUNTS, ".0f") | {"loss": ".3f"}
    rows = [["", "step, ms", "peak, GiB", "over idle, GiB", *COUNTS[:-1], "host waits", "loss"]]
    ratios = [
        ["mezzo", "speed", "range", "target", "against", "peak", "range", "target", "against"]
    ]
    for set_up, (*peers, ours) in fields.items():
        for contender in (*peers, ours):
            cells = (format(contender.median(name), form) for name, form in forms.items())
            rows.append([f"{set_up.label}, {contender.label}", *cells])
        faster = min(peers, key=lambda peer: peer.median("step_ms"))
        smaller = min(peers, key=lambda peer: peer.median("peak_gib"))
        speed_target, peak_target = targets_of(set_up, arena)
        speed = [*ratio_cells(faster, ours, "step_ms"), speed_target, faster.label]
        peak = [*ratio_cells(ours, smaller, "peak_gib"), peak_target, smaller.label]
        ratios.append([set_up.label, *speed, *peak])
    show_table(rows)
    show_table(ratios)
    for set_up, (*peers, ours) in fields.items():
        for peer in peers:
            if not abs(ours.median("loss") / peer.median("loss") - 1) < LOSS_TOLERANCE:
                sys.exit(f"at {set_up.label}, {peer.label}'s loss differs, and so does its work")


def compare(
    mezzo_build: Path, shape: list[int], rounds: int, ranks: int, stages: Collection[int]
) -> None:
    on_gpu = has_gpu()
    shape = shape or (GPU_SHAPE if on_gpu else CPU_SHAPE)
    arena = Arena(build(mezzo_build, "gpt_ranks"), PeerRanks(), shape, ranks)
    settings = " ".join(f"{name}={value}" for name, value in process_settings(ranks).items())
    deepspeed, torch = map(arena.peers.version_of, ["deepspeed", "torch"])
    backend = "NCCL" if on_gpu else "Gloo"
    print(f"DeepSpeed {deepspeed} and FSDP2 of PyTorch {torch}, over {backend}, with fused AdamW")
    print(f"bf16 on {ranks} ranks, each with shape {' '.join(map(str, shape))} and {settings}")

    set_ups = [*SHARDED, *OFFLOADED] if on_gpu else SHARDED
    fields = {set_up: arena.contenders(set_up) for set_up in set_ups if set_up.stage in stages}
    take_turns([contender for field in fields.values() for contender in field], rounds)
    report(fields, arena)
