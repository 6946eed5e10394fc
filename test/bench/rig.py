"""Runs the workloads of workloads.h in one process: converted by mezzo-tidy, or in LibTorch."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from contest import PEER_VARIABLES, Program, build, run

from scripts.workspace import has_gpu

CPU_GPT = (4, 512, 4, 256)
GPU_GPT = (12, 768, 8, 1024)
# The same parameters, so the same update, with few enough tokens to finish under emulation.
EMULATED_GPT = (4, 512, 1, 8)
# A tiny model would otherwise stay in fp32.
LOWER_ALL = {"MEZZO_LOWER": "all"}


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
        self._tiny = tiny
        announcement = self._announcement({})
        # What a user gets: MEZZO_PRECISION, or else what suits the hardware.
        self.default_precision: str = re.findall(r"precision (\w+)", announcement)[0]
        # For the parts that are about 16 bits, even where they are emulated.
        self.precision = "bf16" if self.default_precision == "fp32" else self.default_precision
        self.variables = {"MEZZO_PRECISION": self.precision}
        self.emulated = "emulates" in self._announcement(self.variables)
        self.at_full_size = not (tiny or self.emulated)
        if not self.at_full_size:
            self.variables |= LOWER_ALL
        print(announcement, end="")

    def _announcement(self, variables: Mapping[str, str]) -> str:
        trial = [self.workspace.program("plain"), "step", *Workload("mlp", (1, 16, 1)).words]
        return run(trial, {**variables, **LOWER_ALL}).stderr

    def choose(self, sized: Sized, precision: str = "") -> Workload:
        if self._tiny or (self.emulated and precision != "fp32"):
            return sized.tiny
        return sized.gpu if self.on_gpu else sized.cpu

    def gpt_shape(self) -> tuple[int, ...]:
        if self.emulated:
            return EMULATED_GPT
        return GPU_GPT if self.on_gpu else CPU_GPT

    def mezzo(
        self, label: str, workload: Workload, mode: str = "step", **variables: str
    ) -> Program:
        return self.contender(label, "plain", mode, *workload.words, **self.variables, **variables)

    def libtorch(self, label: str, workload: Workload, mode: str) -> Program:
        return self.contender(label, "libtorch", mode, *workload.words, **PEER_VARIABLES)

    def contender(self, label: str, program: str, *words: object, **variables: str) -> Program:
        return Program(label, [self.workspace.program(program), *words], variables)
