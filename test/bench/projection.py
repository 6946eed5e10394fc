"""Projects a step's time and memory to many GPUs, from ZeRO's traffic. It measures nothing."""

import math

from scripts.workspace import print_table

PARAMETERS = 7e9
TOKENS_PER_GPU = 8192
FLOPS = 400e12
GPUS_PER_MACHINE = 8
BYTES_PER_SECOND_WITHIN = 300e9
BYTES_PER_SECOND_BETWEEN = 50e9
SECONDS_PER_HOP = 10e-6
BUCKET = 2**23

COMPUTE_SECONDS = 6 * PARAMETERS * TOKENS_PER_GPU / FLOPS

ASSUMPTIONS = f"""\
A projection, not a measurement. It assumes:
- {PARAMETERS / 1e9:.0f} billion parameters with Adam in bf16, and {TOKENS_PER_GPU} tokens a GPU \
in each update
- 6 operations a parameter and token at {FLOPS / 1e12:.0f} TFLOP/s, so {COMPUTE_SECONDS:.2f} s of \
compute
- {BYTES_PER_SECOND_WITHIN / 1e9:.0f} GB/s a GPU within a machine of {GPUS_PER_MACHINE}, and \
{BYTES_PER_SECOND_BETWEEN / 1e9:.0f} GB/s a GPU for all traffic once there are more
- {SECONDS_PER_HOP * 1e6:.0f} microseconds times log2(GPUs) for each bucket of {BUCKET} elements
A step's range runs from perfect overlap to none. Memory leaves out activations and buckets."""


def state_bytes_per_parameter(stage: int, gpus: int) -> float:
    if stage == 0:
        return 16
    return 16 / gpus if stage == 3 else 2 + 14 / gpus


def traffic_seconds(stage: int, gpus: int) -> float:
    elements = (3 if stage == 3 else 2) * PARAMETERS
    element_bytes = 4 if stage == 0 else 2
    speed = BYTES_PER_SECOND_WITHIN if gpus <= GPUS_PER_MACHINE else BYTES_PER_SECOND_BETWEEN
    latency = elements / BUCKET * SECONDS_PER_HOP * math.log2(gpus)
    return elements * element_bytes * (gpus - 1) / gpus / speed + latency


def row(stage: int, gpus: int) -> list[str]:
    traffic = traffic_seconds(stage, gpus)
    return [
        str(stage),
        str(gpus),
        f"{state_bytes_per_parameter(stage, gpus) * PARAMETERS / 2**30:.1f}",
        f"{traffic:.2f}",
        f"{max(COMPUTE_SECONDS, traffic):.2f} to {COMPUTE_SECONDS + traffic:.2f}",
    ]


def show() -> None:
    print(f"{ASSUMPTIONS}\n")
    header = ["stage", "GPUs", "model state, GiB a GPU", "traffic, s", "step, s"]
    print_table([header, *(row(stage, gpus) for stage in range(4) for gpus in (8, 64, 512))])
