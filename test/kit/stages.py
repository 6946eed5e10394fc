"""What the kit runs, most valuable first. On a host with no GPU each step has a CPU counterpart."""

import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

# These need the converted programs of their tests, which make.py finds by collecting them.
EXAMPLES = "test/e2e/test_training.py"
IDIOMS = "test/e2e/test_idioms.py"
ZOO = ["gpt", "llama", "gpt_small", "policy", "gpt_by_hand", "resnet50", "denoiser", "vit", "moe"]
SHORT_RUN = "short_run"
SANITIZERS = ["memcheck", "racecheck", "synccheck"]
GENERATED_KERNELS = "kernels.fused_cuda.gpu"

PASSED, FAILED, SKIPPED = "passed", "FAILED", "skipped"
# The outcome of a command that has ended well, and a few words on it.
Verdict = tuple[str, str]


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]
    judge: Callable[[str], Verdict] = lambda log: (PASSED, "")
    variables: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Stage:
    title: str
    # Built first. Ninja has nothing to do for those that an earlier run built.
    targets: list[str]
    steps: list[Step]


def judge_demo(precision: str, log: str) -> Verdict:
    original, converted = map(float, re.findall(r"last steps +(\S+) +(\S+)", log)[0])
    is_right = f"precision {precision}" in log and abs(converted - original) < 0.05 * original
    speed = "emulated" if "emulates" in log else re.findall(r"Speed: (\S+)", log)[0] + " the speed"
    return PASSED if is_right else FAILED, f"loss {converted} (original {original}), {speed}"


def judge_pytest(log: str) -> Verdict:
    counts = re.findall(r"^(\d+ \w+.*) in [\d.]+s", log, re.MULTILINE)[-1]
    return PASSED if "passed" in counts else SKIPPED, re.sub(r", \d+ deselected", "", counts)


def judge_ctest(log: str) -> Verdict:
    return SKIPPED if "(Skipped)" in log else PASSED, ""


def judge_zoo(log: str) -> Verdict:
    if "Tiny models" in log:
        return PASSED, ""
    speeds = re.findall(r"^(\S.*?)  +[\d.]+ +([\d.]+x) ", log, re.MULTILINE)
    return PASSED, "mezzo's speed: " + "; ".join(f"{speed} {peer}" for peer, speed in speeds)


def judge_small(log: str) -> Verdict:
    speeds = re.findall(r"^(\S.*?)  +[\d.]+ +[\d.]+ +([\d.]+x) ", log, re.MULTILINE)
    return PASSED, "; ".join(f"{speed} {model}" for model, speed in speeds)


def judge_checks(log: str) -> Verdict:
    if "Tiny models" in log:
        return PASSED, ""
    rows = re.findall(r"^\w+ +[\d.]+x +(\S+) +\S+ +(\S+) +(\S+) +(\d+)$", log, re.MULTILINE)
    notes = ["first step {}, checks {}, peak {}, {} moved".format(*row) for row in rows]
    return PASSED, "; ".join(notes + re.findall(r"short run has (\S+ the speed)", log))


class Plan:
    def __init__(self, build: Path, on_gpu: bool) -> None:
        self._build = build
        self._on_gpu = on_gpu
        self._device = "cuda" if on_gpu else "cpu"

    def stages(self) -> dict[int, Stage]:
        product = ["mezzo_installed_targets"]
        return {
            1: Stage("the demo and the examples", product, self._training()),
            2: Stage("the kernel, runtime and ZeRO tests", ["all"], self._tests()),
            3: Stage("the benchmark", product, self._benchmarks()),
            4: Stage("the idioms", product, [self._pytest("idioms", IDIOMS, self._device)]),
        }

    def _training(self) -> list[Step]:
        demos = [self._demo(precision) for precision in ["bf16", "fp16", "fp32"]]
        return [*demos, self._pytest("examples", EXAMPLES, self._device)]

    def _tests(self) -> list[Step]:
        if not self._on_gpu:
            kernels = ["kernels.highway", "kernels.emulated_cuda", "kernels.fused_cuda.host"]
            names = [*kernels, "runtime.cpu", "zero.cpu.1", "zero.store_group.2"]
            return [*map(self._ctest, names), self._collectives("cannot_be_used or mezzo_run")]
        names = ["kernels.cuda", "runtime.cuda", "runtime.cuda.fused", "zero.cuda.1"]
        return [
            *map(self._ctest, [GENERATED_KERNELS, *names]),
            self._collectives("test_values"),
            self._ctest("zero.more_cuda.2"),
            *(self._ctest(f"kernels.cuda.{tool}") for tool in SANITIZERS),
            self._pytest("stalls", "test/run/test_faults.py", "nccl"),
            *(self._ctest(f"{GENERATED_KERNELS}.{more}") for more in ["sweep", *SANITIZERS]),
        ]

    def _demo(self, precision: str) -> Step:
        # A CPU may have to emulate the type.
        steps = "100" if self._on_gpu else "2"
        return Step(
            f"demo {precision}",
            self._script("scripts/demo.py", "--steps", steps),
            lambda log: judge_demo(precision, log),
            {"MEZZO_PRECISION": precision},
        )

    def _benchmarks(self) -> list[Step]:
        steps = [*map(self._model, ZOO), self._small(), *map(self._checks, [*ZOO, SHORT_RUN])]
        if not self._on_gpu:
            return steps
        # These come last, since the programs are compiled again for the CPU.
        return steps + [
            replace(step, name=f"{step.name} on the CPU", variables={"CUDA_VISIBLE_DEVICES": ""})
            for step in [self._small(), self._checks(SHORT_RUN), self._checks("gpt_small")]
        ]

    def _small(self) -> Step:
        return Step("small", self._bench("--only", "small", "--rounds", "2"), judge_small)

    def _checks(self, name: str) -> Step:
        command = self._bench("--only", "checks", "--model", name)
        return Step(f"checks {name}", command, judge_checks)

    def _model(self, name: str) -> Step:
        options = ["--only", "zoo", "--model", name, "--rounds", "1"]
        return Step(name, self._bench(*options), judge_zoo)

    def _bench(self, *options: str) -> list[str]:
        return self._script("test/bench/bench.py", *options, *([] if self._on_gpu else ["--tiny"]))

    def _collectives(self, selection: str) -> Step:
        return self._pytest("collectives", "test/run/test_nccl.py", selection)

    def _script(self, path: str, *arguments: str) -> list[str]:
        return [sys.executable, path, "--build-dir", str(self._build), *arguments]

    def _pytest(self, name: str, path: str, selection: str) -> Step:
        command = [sys.executable, "-m", "pytest", "-q", "-rfEs", "-p", "no:cacheprovider", path]
        command += [f"--mezzo-build={self._build}", "-m", "not full", "-k", selection]
        return Step(name, command, judge_pytest, {"MEZZO_BUILD": str(self._build)})

    def _ctest(self, name: str) -> Step:
        command = ["ctest", "--test-dir", str(self._build), "--verbose", "--no-tests=error"]
        return Step(name, [*command, "-R", f"^{re.escape(name)}$"], judge_ctest)
