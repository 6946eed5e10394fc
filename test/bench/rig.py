"""Runs the workloads of workloads.h in one process: converted by mezzo-tidy, or in LibTorch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from contest import Contender, build, figures_of, run

from scripts.workspace import has_gpu

CPU_GPT = (4, 512, 4, 256)
GPU_GPT = (12, 768, 8, 1024)
# The same parameters, so the same update, with few enough tokens to finish under emulation.
EMULATED_GPT = (4, 512, 1, 8)


@dataclass(frozen=True)
class Workload:
    model: str
    sizes: Sequence[int]
    # Short steps are timed many at once.
    steps_per_sample: int = 1

    @property
    def words(self) -> list[object]:
        # On a GPU, the host must get to run ahead as it does in training.
        return [max(self.steps_per_sample, 10 if has_gpu() else 1), self.model, *self.sizes]

    def __str__(self) -> str:
        return " ".join([self.model, *map(str, self.sizes)])


@dataclass(frozen=True)
class Sized:
    """One workload, at its size for each set-up."""

    tiny: Workload
    cpu: Workload
    gpu: Workload


class Rig:
    def __init__(self, mezzo_build: Path, tiny: bool, *programs: str) -> None:
        self.workspace = build(mezzo_build, "plain", *programs)
        self.on_gpu = has_gpu()
        # The type that the hand-written peer uses.
        self.precision = os.environ.get("MEZZO_PRECISION") or ("fp16" if self.on_gpu else "bf16")
        self.variables = {"MEZZO_PRECISION": self.precision}
        trial = [self.workspace.program("plain"), "step", *Workload("mlp", (1, 16, 1)).words]
        announcement = run(trial, self.variables).stderr
        print(announcement, end="")
        self.emulated = "emulates" in announcement
        self.at_full_size = not (tiny or self.emulated)

    def choose(self, sized: Sized) -> Workload:
        if not self.at_full_size:
            return sized.tiny
        return sized.gpu if self.on_gpu else sized.cpu

    def gpt_shape(self) -> tuple[int, ...]:
        if self.emulated:
            return EMULATED_GPT
        return GPU_GPT if self.on_gpu else CPU_GPT

    def mezzo(
        self, label: str, workload: Workload, mode: str = "step", **variables: str
    ) -> Contender:
        return self.contender(label, "plain", mode, *workload.words, **variables)

    def libtorch(self, label: str, workload: Workload, mode: str) -> Contender:
        return self.contender(label, "libtorch", mode, *workload.words)

    def contender(self, label: str, program: str, *words: object, **variables: str) -> Contender:
        command = [self.workspace.program(program), *words]
        return Contender(label, lambda: figures_of(command, self.variables | variables))
