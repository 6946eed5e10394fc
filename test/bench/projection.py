"""Projects a step's time and memory to many GPUs, from ZeRO's traffic and counted collectives."""

import json
import math
from dataclasses import dataclass
from pathlib import Path

from contest import Figures, build
from mezzo_ranks import counts_in, run_ranks
from rig import LOWER_ALL

from scripts.workspace import Workspace, print_table

PARAMETERS = 7e9
BLOCKS = 32
TOKENS_PER_GPU = 8192
FLOPS = 400e12
GPUS_PER_MACHINE = 8
BYTES_PER_SECOND_WITHIN = 300e9
BYTES_PER_SECOND_BETWEEN = 50e9
SECONDS_PER_HOP = 10e-6
SECONDS_PER_WAIT = 100e-6

# The collectives are counted in a narrow GPT, with ZeRO's default sizes shrunk as its blocks are.
WIDTH = 64
SHRINKING = 12 * WIDTH**2 / (PARAMETERS / BLOCKS)
DEFAULT_SIZES = {
    "reduce_bucket_size": 2**23,
    "allgather_bucket_size": 2**23,
    "stage3_prefetch_bucket_size": 5e7,
    "stage3_param_persistence_threshold": 1e5,
    "stage3_max_live_parameters": 1e9,
    "stage3_max_reuse_distance": 1e9,
}
# Both are deep enough for stage 3 to release most blocks after the forward pass.
DEPTHS = (8, 16)

COMPUTE_SECONDS = 6 * PARAMETERS * TOKENS_PER_GPU / FLOPS

ASSUMPTIONS = f"""\
A projection, not a measurement. It assumes:
- {PARAMETERS / 1e9:.0f} billion parameters in {BLOCKS} blocks with Adam in bf16, and \
{TOKENS_PER_GPU} tokens a GPU in each update
- 6 operations a parameter and token at {FLOPS / 1e12:.0f} TFLOP/s, so {COMPUTE_SECONDS:.2f} s of \
compute
- {BYTES_PER_SECOND_WITHIN / 1e9:.0f} GB/s a GPU within a machine of {GPUS_PER_MACHINE}, and \
{BYTES_PER_SECOND_BETWEEN / 1e9:.0f} GB/s a GPU for all traffic once there are more
- {SECONDS_PER_HOP * 1e6:.0f} microseconds times log2(GPUs) for each collective, and \
{SECONDS_PER_WAIT * 1e6:.0f} more for each wait of the host, which nothing overlaps
- as many collectives and waits as were counted on two ranks, for a scale model
A step's range runs from perfect overlap to none. Memory leaves out activations and buckets."""


@dataclass(frozen=True)
class Counts:
    collectives: int
    waits: int


def count_on_two_ranks(workspace: Workspace, stage: int, blocks: int) -> Figures:
    sizes = {name: round(size * SHRINKING) for name, size in DEFAULT_SIZES.items()}
    config = workspace.folder / "projection.json"
    zero = {"stage": stage, **sizes}
    config.write_text(json.dumps({"gradient_clipping": 1.0, "zero_optimization": zero}))
    return counts_in(run_ranks(workspace, config, [blocks, WIDTH, 1, 8], 2, LOWER_ALL))


def extrapolate(shallow: Figures, deep: Figures) -> Counts:
    """From the counts at DEPTHS to those at BLOCKS."""
    growth = {name: (deep[name] - shallow[name]) / (DEPTHS[1] - DEPTHS[0]) for name in deep}
    # Only the blocks' gathers and reductions count, since the embedding is not to scale.
    of_blocks = (growth["gathers"] + growth["reductions"]) * BLOCKS
    others, waits = (
        deep[name] + growth[name] * (BLOCKS - DEPTHS[1]) for name in ("others", "waits")
    )
    return Counts(round(of_blocks + others), round(waits))


def state_bytes_per_parameter(stage: int, gpus: int) -> float:
    if stage == 0:
        return 16
    return 16 / gpus if stage == 3 else 2 + 14 / gpus


def traffic_seconds(stage: int, gpus: int, counts: Counts) -> float:
    elements = (3 if stage == 3 else 2) * PARAMETERS
    element_bytes = 4 if stage == 0 else 2
    speed = BYTES_PER_SECOND_WITHIN if gpus <= GPUS_PER_MACHINE else BYTES_PER_SECOND_BETWEEN
    latency = counts.collectives * SECONDS_PER_HOP * math.log2(gpus)
    return elements * element_bytes * (gpus - 1) / gpus / speed + latency


def row(stage: int, gpus: int, counts: Counts) -> list[str]:
    traffic = traffic_seconds(stage, gpus, counts)
    waiting = counts.waits * (SECONDS_PER_WAIT + SECONDS_PER_HOP * math.log2(gpus))
    best, worst = max(COMPUTE_SECONDS, traffic) + waiting, COMPUTE_SECONDS + traffic + waiting
    return [
        str(stage),
        str(gpus),
        f"{state_bytes_per_parameter(stage, gpus) * PARAMETERS / 2**30:.1f}",
        str(counts.collectives),
        str(counts.waits),
        f"{traffic:.2f}",
        f"{best:.2f} to {worst:.2f}",
    ]


def show(mezzo_build: Path) -> None:
    workspace = build(mezzo_build, "gpt_ranks")
    rows = [
        [
            "stage",
            "GPUs",
            "model state, GiB a GPU",
            "collectives",
            "host waits",
            "traffic, s",
            "step, s",
        ]
    ]
    for stage in range(4):
        counts = extrapolate(*(count_on_two_ranks(workspace, stage, depth) for depth in DEPTHS))
        rows += [row(stage, gpus, counts) for gpus in (8, 64, 512)]
    print(f"{ASSUMPTIONS}\n")
    print_table(rows)
