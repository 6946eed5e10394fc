"""Times the zoo's models as mezzo converts them, beside LibTorch and torch.compile."""

import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

from contest import Program, ratio_cells, show_table
from peer import PyTorch
from rig import LOWER_ALL, Rig, Sized, Workload
from traces import Profile, read_profile

LONGEST_KERNELS = 12
NAME_WIDTH = 110
KEY = """
A ratio above 1 means that mezzo is faster. `profiled` is the time in kernels of one more step,
under the profiler, which also counts its host waits and, on a GPU, its launches."""
ON_A_CPU = """
On a CPU an op counts as a kernel, and reading a tensor's value as a wait. `--only traffic` counts
the launches."""


def sized(model: str, tiny: list[int], cpu: list[int], gpu: list[int], steps: int = 1) -> Sized:
    return Sized(Workload(model, tiny), Workload(model, cpu, steps), Workload(model, gpu, steps))


ZOO = {
    "gpt": sized("blocks", [1, 64, 2, 8], [4, 512, 4, 256], [12, 768, 8, 1024]),
    "llama": sized("llama", [1, 64, 2, 8], [4, 512, 4, 256], [12, 1024, 8, 1024]),
    "gpt_small": sized("blocks", [1, 64, 1, 8], [4, 512, 1, 256], [12, 768, 1, 256]),
    "policy": sized("policy", [16, 8], [256, 256], [256, 256], steps=200),
    "gpt_by_hand": sized("blocks_by_hand", [1, 64, 2, 8], [4, 512, 4, 256], [12, 768, 8, 1024]),
    "resnet50": sized("bottlenecks", [1, 4, 4, 64], [6, 64, 4, 224], [6, 64, 128, 224]),
    "denoiser": sized("denoiser", [1, 32, 2, 8], [8, 128, 2, 64], [8, 128, 64, 64]),
    "vit": sized("vit", [1, 64, 2, 32], [6, 384, 8, 224], [12, 768, 128, 224]),
    "moe": sized("moe", [1, 64, 2, 8], [4, 256, 4, 256], [12, 768, 8, 1024]),
}


def peers_of(rig: Rig, workload: Workload, pytorch: PyTorch | None) -> list[Program]:
    """Each takes the type that mezzo does. Emulated 16 bits would only slow them down."""
    modes = {"LibTorch fp32": "fp32"}
    if rig.on_gpu:
        modes["LibTorch TF32"] = "tf32"
    if rig.default_precision != "fp32":
        modes[f"LibTorch {rig.default_precision} autocast"] = rig.default_precision
    peers = [rig.libtorch(label, workload, mode) for label, mode in modes.items()]
    if pytorch:
        compilers = {"torch.compile": "compile"}
        if rig.on_gpu:
            compilers["torch.compile, CUDA graphs"] = "graphs"
        for label, mode in compilers.items():
            peers.append(pytorch.contender(label, mode, rig.default_precision, workload))
    return peers


def show_kernels(label: str, profile: Profile) -> None:
    rows = [[f"the longest kernels of {label}", "ms", "runs"]]
    for kernel in profile.kernels[:LONGEST_KERNELS]:
        rows.append([kernel.name[:NAME_WIDTH], f"{kernel.milliseconds:.3f}", str(kernel.count)])
    show_table(rows)


def run_in_turns(contenders: list[Program], rounds: int) -> list[Program]:
    """Returns those that failed. A GPU's minutes are too dear to lose the others' figures with
    theirs, or with a run that is stopped."""
    failed: list[Program] = []
    for each in contenders * rounds:
        if each in failed:
            continue
        try:
            each.rounds.append(each.measure())
            print(f"  {each.label}: {each.rounds[-1]['step_ms']:.3f} ms", flush=True)
        except SystemExit as failure:
            print(f"{failure}\n  {each.label}: FAILED", flush=True)
            failed.append(each)
    return failed


def compare_model(rig: Rig, name: str, rounds: int, pytorch: PyTorch | None) -> bool:
    """Returns whether every contender ran."""
    workload = rig.choose(ZOO[name], rig.default_precision)
    print(f"\n{name}, at sizes {' '.join(map(str, workload.sizes))}")
    ours = rig.contender(f"mezzo {rig.default_precision}", "plain", "step", *workload.words)
    if workload == ZOO[name].tiny:
        ours.variables |= LOWER_ALL
    folder = rig.workspace.folder / "traces"
    folder.mkdir(exist_ok=True)
    contenders = [ours, *peers_of(rig, workload, pytorch)]
    for each in contenders:
        each.variables["BENCH_TRACE"] = str(folder / f"{name} {each.label}.json")
    failed = run_in_turns(contenders, rounds)
    if ours in failed:
        return False
    contenders = [each for each in contenders if each not in failed]

    profiles = [
        read_profile(Path(each.variables["BENCH_TRACE"]), rig.on_gpu) for each in contenders
    ]
    rows = [[name, "step, ms", "mezzo against it", "range", "peak, GiB", "first step, s"]]
    rows[0] += ["profiled, ms", *(["launches"] if rig.on_gpu else []), "host waits", "loss"]
    for each, profile in zip(contenders, profiles, strict=True):
        speed = ["-", "-"] if each is ours else ratio_cells(each, ours, "step_ms")
        row = [each.label, f"{each.median('step_ms'):.3f}", *speed]
        row += [f"{each.median('peak_gib'):.3f}", f"{each.rounds[0]['first_ms'] / 1e3:.2f}"]
        row += [f"{profile.busy_ms:.2f}", *([str(profile.launches)] if rig.on_gpu else [])]
        rows.append([*row, str(profile.waits), f"{each.median('loss'):.4f}"])
    show_table(rows)
    fastest_peer = sorted(contenders[1:], key=lambda each: each.median("step_ms"))[:1]
    for each in [ours, *fastest_peer]:
        show_kernels(each.label, profiles[contenders.index(each)])
    return not failed


def compare(
    mezzo_build: Path, rounds: int, tiny: bool, names: Collection[str], with_python: bool
) -> None:
    rig = Rig(mezzo_build, tiny, "libtorch")
    print(KEY + ("" if rig.on_gpu else ON_A_CPU))
    if rig.default_precision == "fp32":
        print("In fp32 mezzo makes LibTorch's own calls, and only the peers have huge pages.")
    if rig.choose(ZOO["gpt"], rig.default_precision) == ZOO["gpt"].tiny:
        print("Tiny models show only that all runs. Their times mean nothing.")
    incomplete = []
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            if not compare_model(rig, name, rounds, PyTorch(scratch) if with_python else None):
                incomplete.append(name)
    if incomplete:
        sys.exit(f"a contender failed on {', '.join(incomplete)}")
    print(f"\nThe traces, which Perfetto opens, are in {rig.workspace.folder / 'traces'}.")
