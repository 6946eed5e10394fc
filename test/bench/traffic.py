"""Counts the bytes that the zoo's models move and the kernels that they launch, on a CPU in bf16.

Each count is of one forward and backward pass. mezzo's is its fourth, which follows three updates
and has no accuracy check. mezzo's search for non-finite gradients belongs to the update, so it is
shown apart.

One counter, counter.cpp, serves all three contenders. It takes the place of each op's CPU kernel,
so it sees no op that is deferred, and all that mezzo calls itself.

- A kernel is one launch, and moves each operand and each result once. An expanded operand counts
  for its distinct elements, one that is indexed for the part that is picked, and one that only
  lends its shape for nothing. Views, allocations and reads of one value count for nothing.
- An op that only calls other ops counts as those. Ops that a kernel calls do not count.
- The products are matrix products, convolutions and attention. A copy that one makes through an op,
  as to broadcast a bias, adds to the bytes outside products, but is no launch. A GPU's libraries
  make other copies than a CPU's, so the report also gives the ratio without them.
- A bf16 product runs in fp32 on copies, so the counts are quick to take, and the same, on any CPU.
- Each of mezzo's own kernels is one launch, and reports its bytes in an event for the profiler.

torch.compile has autocast and channels-last, and compiles the loss with the model. Its shapes are
static, and it may recompile without limit. Each node of Inductor's CPU scheduler, after fusion, is
one launch, with the bytes that Inductor counts for it in `TORCH_LOGS=inductor_metrics`. The
products among them run under the counter instead, on tensors with the strides that Inductor chose.
So do the ops that run eagerly around a graph break. No C++ is generated: see inductor.py.
"""

import hashlib
import json
import math
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from contest import COUNTED, HERE, build, run, show_table
from peer import PyTorch
from rig import LOWER_ALL, Workload
from zoo import ZOO

from scripts.workspace import Workspace

# The accuracy checks are at steps 1, 2 and 17.
COUNTED_STEP = 4
BATCH = 16
# A real vocabulary's head and loss would hide the blocks of models this small.
VOCABULARY = 512
LANGUAGE_MODELS = {"gpt", "gpt_small", "gpt_by_hand", "llama", "moe"}
KEEP_THEIR_BATCH = {"gpt_small", "denoiser", "policy"}
LARGEST_MOVERS = 12
VARIABLES = {"MEZZO_PRECISION": "bf16", "CUDA_VISIBLE_DEVICES": ""}
PEER_SOURCES = ["inductor.py", "pytorch.py", "zoo_models.py", "gpt.py", "counter.cpp"]
STOCK, MEZZO, COMPILED = "LibTorch autocast", "mezzo", "torch.compile"
KEY = """
Each figure is of one forward and backward pass. `outside` is what is read and written outside
products, and includes the `copies` that products make. A ratio below 1 favors mezzo."""


@dataclass(frozen=True)
class Mover:
    kind: str
    launches: int
    size: int
    name: str


@dataclass(frozen=True)
class Traffic:
    loss: float
    # Most bytes first.
    movers: list[Mover]

    @staticmethod
    def read(output: str) -> "Traffic":
        loss, *lines = output.splitlines()
        rows = (line.split(maxsplit=3) for line in lines)
        movers = [Mover(kind, int(runs), int(size), name) for kind, runs, size, name in rows]
        return Traffic(float(loss.removeprefix("loss")), movers)

    def megabytes(self, *kinds: str) -> float:
        return sum(each.size for each in self.movers if each.kind in kinds) / 1e6

    @property
    def outside(self) -> float:
        return self.megabytes("other", "copy")

    @property
    def launches(self) -> int:
        return sum(each.launches for each in self.movers if each.kind != "update")


def workload_of(name: str, tiny: bool) -> Workload:
    workload = ZOO[name].tiny if tiny else ZOO[name].cpu
    sizes = list(workload.sizes)
    if not tiny and name not in KEEP_THEIR_BATCH:
        sizes[2] = BATCH
    return Workload(workload.model, sizes + ([VOCABULARY] if name in LANGUAGE_MODELS else []))


class CompiledCounts:
    """torch.compile's counts, which are slow to take, so a file keeps them."""

    def __init__(self, workspace: Workspace, scratch: str) -> None:
        self._pytorch = PyTorch(scratch)
        self._counter = workspace.folder / "build" / "libcounter.so"
        self._file = workspace.folder / "compiled-traffic.json"
        sources = hashlib.sha256(b"".join((HERE / name).read_bytes() for name in PEER_SOURCES))
        self._key = f"torch {self._pytorch.version()}, sources {sources.hexdigest()}"
        kept = json.loads(self._file.read_text()) if self._file.exists() else {}
        self._outputs: dict[str, str] = kept.get(self._key, {})

    def of(self, workload: Workload) -> Traffic:
        if str(workload) not in self._outputs:
            print("  Tracing with torch.compile, whose counts later runs reuse", flush=True)
            words = [self._counter, workload.model, *workload.sizes]
            self._outputs[str(workload)] = self._pytorch.run_on_cpu("inductor.py", *words)
            draft = self._file.with_suffix(".draft")
            draft.write_text(json.dumps({self._key: self._outputs}, indent=1))
            draft.replace(self._file)
        return Traffic.read(self._outputs[str(workload)])


def count(
    workspace: Workspace, workload: Workload, tiny: bool, compiled: CompiledCounts | None
) -> dict[str, Traffic]:
    variables = VARIABLES | (LOWER_ALL if tiny else {})
    commands: dict[str, list[object]] = {
        STOCK: [workspace.program("counted_autocast")],
        MEZZO: [workspace.program("counted"), COUNTED_STEP],
    }
    counts = {
        label: Traffic.read(run([*command, workload.model, *workload.sizes], variables).stdout)
        for label, command in commands.items()
    }
    return counts | ({COMPILED: compiled.of(workload)} if compiled else {})


def show_model(name: str, counts: dict[str, Traffic]) -> None:
    rows = [[name, "outside, MB", "copies, MB", "products, MB", "launches"]]
    for label, each in counts.items():
        sizes = [each.outside, each.megabytes("copy"), each.megabytes("product")]
        rows.append([label, *(f"{size:,.2f}" for size in sizes), str(each.launches)])
    show_table(rows)

    ours = counts[MEZZO]
    movers = [each for each in ours.movers if each.kind in ("other", "copy")]
    rows = [["mezzo's largest movers", "MB", "launches"]]
    for mover in movers[:LARGEST_MOVERS] + [each for each in ours.movers if each.kind == "update"]:
        note = "in no total: " if mover.kind == "update" else ""
        rows.append([note + mover.name, f"{mover.size / 1e6:,.2f}", str(mover.launches)])
    show_table(rows)


def check_losses(name: str, counts: dict[str, Traffic]) -> None:
    """Both are of the first weights. mezzo's comes after its updates."""
    stock, compiled = counts[STOCK].loss, counts[COMPILED].loss
    if not math.isclose(stock, compiled, rel_tol=0.02):
        sys.exit(f"{name} is another model in PyTorch: its loss is {compiled}, and not {stock}")


def ratios_of(ours: Traffic, peer: Traffic) -> list[str]:
    ratios = [ours.outside / peer.outside, ours.megabytes("other") / peer.megabytes("other")]
    return [f"{ratio:.2f}x" for ratio in [*ratios, ours.launches / peer.launches]]


def compare(mezzo_build: Path, tiny: bool, names: Collection[str], with_python: bool) -> None:
    workspace = build(mezzo_build, *COUNTED)
    print(KEY)
    summary = [[f"{MEZZO} against {COMPILED}", "outside", "without copies", "launches"]]
    with tempfile.TemporaryDirectory() as scratch:
        compiled = CompiledCounts(workspace, scratch) if with_python else None
        for name in names:
            workload = workload_of(name, tiny)
            print(f"\n{name}, at sizes {' '.join(map(str, workload.sizes))}", flush=True)
            counts = count(workspace, workload, tiny, compiled)
            show_model(name, counts)
            if compiled:
                check_losses(name, counts)
                summary.append([name, *ratios_of(counts[MEZZO], counts[COMPILED])])
    if with_python:
        show_table(summary)
