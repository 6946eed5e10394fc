"""Where one step's time goes, from the trace that LibTorch's profiler writes of it."""

import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Event = dict[str, Any]

ON_GPU = {"kernel", "gpu_memcpy", "gpu_memset"}
CUDA_CALLS = {"cuda_runtime", "cuda_driver"}
LAUNCHES = ("Launch", "Memcpy", "Memset")
# Not the wait for the whole device, which is the benchmark's own.
WAITS = ("StreamSynchronize", "EventSynchronize")


@dataclass(frozen=True)
class Kernel:
    name: str
    milliseconds: float
    count: int


@dataclass(frozen=True)
class Profile:
    """On a CPU an op counts as a kernel, and reading a tensor's value as a wait."""

    # The longest first.
    kernels: list[Kernel]
    # Unknown on a CPU, where the trace also has the ops that mezzo defers and never runs.
    launches: int | None
    waits: int

    @property
    def busy_ms(self) -> float:
        return sum(kernel.milliseconds for kernel in self.kernels)


def totals_of(runs: Iterable[tuple[str, float]]) -> list[Kernel]:
    microseconds: dict[str, list[float]] = defaultdict(list)
    for name, duration in runs:
        microseconds[name].append(duration)
    kernels = (Kernel(name, sum(each) / 1e3, len(each)) for name, each in microseconds.items())
    return sorted(kernels, key=lambda kernel: -kernel.milliseconds)


def gpu_profile(events: list[Event]) -> Profile:
    calls = [event["name"] for event in events if event["cat"] in CUDA_CALLS]
    return Profile(
        totals_of((event["name"], event["dur"]) for event in events if event["cat"] in ON_GPU),
        launches=sum(any(word in call for word in LAUNCHES) for call in calls),
        waits=sum(call.endswith(WAITS) for call in calls),
    )


def cpu_profile(events: list[Event]) -> Profile:
    """An op's time leaves out the ops that it calls."""
    ops = [
        dict(event, own=event["dur"])
        for event in events
        if event["cat"] == "cpu_op" or event["name"].startswith("mezzo::kernel::")
    ]
    callers: dict[object, list[Event]] = defaultdict(list)
    for op in sorted(ops, key=lambda op: (op["ts"], -op["dur"])):
        stack = callers[op["tid"]]
        while stack and stack[-1]["ts"] + stack[-1]["dur"] <= op["ts"]:
            stack.pop()
        if stack:
            stack[-1]["own"] -= op["dur"]
        stack.append(op)
    waits = sum(op["name"] == "aten::_local_scalar_dense" for op in ops)
    return Profile(totals_of((op["name"], op["own"]) for op in ops), None, waits)


def events_in(trace: Path) -> list[Event]:
    return [each for each in json.loads(trace.read_bytes())["traceEvents"] if each["ph"] == "X"]


def read_profile(trace: Path, on_gpu: bool) -> Profile:
    events = events_in(trace)
    return gpu_profile(events) if on_gpu else cpu_profile(events)


def reads_by_caller(events: list[Event]) -> int:
    """Leaves out an op's own reads of a value, which its GPU kernel would not make."""
    ops = [each for each in events if each["name"].startswith("aten::")]
    reads = 0
    busy_until: dict[object, float] = defaultdict(float)
    for op in sorted(ops, key=lambda op: (op["ts"], -op["dur"])):
        if op["ts"] >= busy_until[op["tid"]]:
            busy_until[op["tid"]] = op["ts"] + op["dur"]
            reads += op["name"] in ("aten::item", "aten::is_nonzero")
    return reads


def read_counts(trace: Path, on_gpu: bool) -> dict[str, int]:
    """The host's waits, and the calls that reach the process group. A coalesced call is one."""
    events = events_in(trace)
    names = [each["name"] for each in events if each["name"].startswith("c10d::")]
    gathers = sum("gather" in name for name in names)
    reductions = sum("reduce" in name for name in names)
    return {
        "gathers": gathers,
        "reductions": reductions,
        "others": len(names) - gathers - reductions,
        "waits": gpu_profile(events).waits if on_gpu else reads_by_caller(events),
    }
