"""What the checks against fp32 cost: MEZZO_LOWER=auto beside `all`, which makes none."""

import re
import statistics
import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from contest import PEER_VARIABLES, original_of, run, show_table
from rig import Rig, Sized, Workload
from zoo import ZOO

from scripts.workspace import read_figures

SHORT_RUN = "short_run"
MODELS = [*ZOO, SHORT_RUN]
SHORT_RUN_STEPS = 60
WIDE_MLP = Sized(
    tiny=Workload("mlp", (2, 128, 256)),
    cpu=Workload("mlp", (4, 1024, 1024)),
    gpu=Workload("mlp", (4, 1024, 16384)),
)
# The later steps, of 1,000, on which the runtime always checks.
LATER_CHECKS = (2, 17, 137)
LONG_RUN = 1000
# A step that takes this many ordinary ones is taken for a check.
SLOW = 1.5
KEY = f"""
Each figure is for MEZZO_LOWER=auto, and each step is waited for. `checks` is the time lost on slow
steps, less that under `all`, as a share of {LONG_RUN:,} steps. A check that comes after the last
step is counted at the cost of the dearest that ran."""


@dataclass(frozen=True)
class History:
    step_ms: list[float]
    peak_gib: float
    loss: float
    decisions: list[str]

    @property
    def ordinary_ms(self) -> float:
        return statistics.median(self.step_ms[1:])

    def lost_ms(self) -> dict[int, float]:
        """By the number of each slow step."""
        ordinary = self.ordinary_ms
        numbered = enumerate(self.step_ms, 1)
        return {step: time - ordinary for step, time in numbered if time > SLOW * ordinary}


def train(program: Path, workload: Workload, steps: int, variables: Mapping[str, str]) -> History:
    result = run([program, steps, workload.model, *workload.sizes], variables)
    rows = [read_figures(line) for line in result.stdout.splitlines()]
    decisions = re.findall(r"^mezzo: .* runs in fp32 from now on: .*", result.stderr, re.MULTILINE)
    last = rows[-1]
    return History([row["step_ms"] for row in rows], last["peak_gib"], last["loss"], decisions)


def share_of_checks(checked: History, unchecked: History) -> float:
    lost, lost_anyway = checked.lost_ms(), unchecked.lost_ms()
    # Both warm up in their first step, which may cost far more than a check.
    costs = [lost.pop(1, 0) - lost_anyway.pop(1, 0), *lost.values()]
    steps = len(checked.step_ms)
    unseen = sum(step > steps for step in LATER_CHECKS) * max(costs[1:] or costs)
    total = sum(costs) + unseen - sum(lost_anyway.values())
    return max(total, 0) / (max(steps, LONG_RUN) * checked.ordinary_ms)


def compare_model(rig: Rig, name: str, steps: int) -> list[str]:
    workload = rig.choose(ZOO[name])
    checked, unchecked = (
        train(rig.workspace.program("steps"), workload, steps, rig.variables | {"MEZZO_LOWER": way})
        for way in ("auto", "all")
    )
    print(f"\n{name}, at sizes {' '.join(map(str, workload.sizes))}")
    for way, each in ("auto", checked), ("all", unchecked):
        slow = ", ".join(f"{step} (+{time:.1f})" for step, time in each.lost_ms().items())
        print(f"  {way}: {each.ordinary_ms:.3f} ms, peak {each.peak_gib:.3f} GiB, loss {each.loss}")
        print(f"    slow steps, ms: {slow or 'none'}", flush=True)
    for decision in checked.decisions:
        print(f"  {decision}", flush=True)
    return [
        name,
        f"{unchecked.ordinary_ms / checked.ordinary_ms:.2f}x",
        *(f"{each.step_ms[0] / each.ordinary_ms:.1f}" for each in (checked, unchecked)),
        f"{share_of_checks(checked, unchecked):.2%}",
        f"{checked.peak_gib / unchecked.peak_gib - 1:+.1%}",
        str(len(checked.decisions)),
    ]


def compare_short_run(rig: Rig) -> None:
    workload = rig.choose(WIDE_MLP)
    original, ours = (
        train(rig.workspace.program(program), workload, SHORT_RUN_STEPS, variables)
        for program, variables in [
            (original_of("steps"), PEER_VARIABLES),
            ("steps", rig.variables | {"MEZZO_LOWER": "auto"}),
        ]
    )
    rows = [[f"{SHORT_RUN_STEPS} steps of {workload}", "in all, ms", "first step, ms", "loss"]]
    for label, each in ("LibTorch fp32", original), (f"mezzo {rig.precision}", ours):
        times = [f"{sum(each.step_ms):.1f}", f"{each.step_ms[0]:.1f}"]
        rows.append([label, *times, f"{each.loss:.4f}"])
    show_table(rows)
    for decision in ours.decisions:
        print(decision)
    target = "; target: 2x" if rig.at_full_size else ""
    print(f"the short run has {sum(original.step_ms) / sum(ours.step_ms):.2f}x the speed{target}")


def compare(mezzo_build: Path, tiny: bool, names: Collection[str], steps: int) -> None:
    rig = Rig(mezzo_build, tiny, "steps", original_of("steps"))
    print(KEY)
    if not rig.at_full_size:
        print("Tiny models show only that all runs. Their times mean nothing.")
    rows = [["", "speed against all", "first step, in steps", "under all", "checks", "peak"]]
    rows[0] += ["moved to fp32"]
    failed = []
    for name in (name for name in names if name != SHORT_RUN):
        try:
            rows.append(compare_model(rig, name, steps))
        except SystemExit as failure:
            # A GPU's minutes are too dear to lose the other models' figures.
            print(failure, flush=True)
            failed.append(name)
    if len(rows) > 1:
        show_table([*rows, ["target", "-", "under 10", "-", "under 2%", "under +5%", "0"]])
    if SHORT_RUN in names:
        compare_short_run(rig)
    if failed:
        sys.exit(f"a run failed on {', '.join(failed)}")
