"""Builds mezzo against this Python's torch, and tests and times it on the GPU, or else on the CPU.

Stages: 1, the demo and the examples; 2, the kernel, runtime and ZeRO tests; 3, the benchmark;
4, the idioms. A later run keeps the build, and leaves out the steps that have passed.
The variable PYTHON names the Python that has torch, if that is not python3.
"""

import argparse
import os
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path

from folders import claim, update_copy
from host import Host
from runner import NOT_RUN, Result, Runner
from stages import PASSED, Plan, Stage, Step

KIT = Path(__file__).resolve().parents[3]
# On 16 cores or more. With fewer, a stage gets as much longer.
MINUTES = 7.8


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("stages", type=int, nargs="*", metavar="STAGE", help="default: all")
    parser.add_argument(
        "--out", type=Path, default=KIT / "out", help="for the logs and the build; default: out"
    )
    parser.add_argument(
        "--minutes",
        type=float,
        default=MINUTES * max(1, 16 / len(os.sched_getaffinity(0))),
        help="when a stage is stopped; default on this host: %(default).1f",
    )
    parser.add_argument("--again", action="store_true", help="also run the steps that have passed")
    arguments = parser.parse_intermixed_args()
    if not set(arguments.stages) <= {1, 2, 3, 4}:
        parser.error("the stages are 1, 2, 3 and 4")
    if not arguments.minutes > 0:
        parser.error("--minutes must be above 0")
    return arguments


def build_step(source: Path, build: Path, targets: list[str]) -> Step:
    configure = ["cmake", "-S", source, "-B", build, "-G", "Ninja", "-DCMAKE_CXX_COMPILER=g++"]
    configure += ["-DMEZZO_BUILD_TOOL=OFF", "-DMEZZO_BUILD_TESTS=ON", "-DCMAKE_INSTALL_LIBDIR=lib"]
    configure += [f"-DPython3_EXECUTABLE={sys.executable}"]
    jobs = len(os.sched_getaffinity(0))
    ninja = ["ninja", "-C", build, "-k", "0", "-j", jobs, *targets]
    commands = [ninja] if (build / "build.ninja").exists() else [configure, ninja]
    script = " && ".join(shlex.join(map(str, command)) for command in commands)
    return Step("build", ["sh", "-c", script])


def run_stage(number: int, stage: Stage, runner: Runner, build: Step, seconds: float) -> list[str]:
    """Returns the keys of its results."""
    print(f"Stage {number}: {stage.title}", flush=True)
    deadline = time.monotonic() + seconds
    steps = {f"{number} {step.name}": step for step in [build, *stage.steps]}
    obstacle = ""
    # A step that hangs must not keep the others from ever running.
    for key in sorted(steps, key=lambda key: steps[key] is not build and runner.timed_out(key)):
        step = steps[key]
        if step is not build and runner.has_passed(key):
            continue
        if not obstacle and time.monotonic() >= deadline:
            obstacle = "the stage's time was up; run it again to go on"
        if obstacle:
            runner.note(key, Result(NOT_RUN, obstacle))
            continue
        limit = deadline - time.monotonic()
        result = runner.run(key, step, limit if step is build else min(limit, seconds / 2))
        print(f"  {step.name}: {result.outcome}", flush=True)
        # Of the tests' programs, some may have been built all the same.
        if step is build and result.outcome != PASSED and stage.targets != ["all"]:
            obstacle = "mezzo was not built"
    return list(steps)


def table_of(results: dict[str, Result]) -> str:
    width = max(map(len, results))
    rows = (
        f"{key:{width}}  {each.outcome:9} {each.seconds:4.0f} s  {each.note}".rstrip()
        for key, each in results.items()
    )
    return "\n".join(rows)


def main() -> None:
    arguments = parse_arguments()
    # As an exception, so that the step under way is ended too.
    for each in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
        signal.signal(each, lambda *_: sys.exit("kit: stopped. Run it again to go on."))
    host = Host.find()
    out = arguments.out.resolve()
    source, libraries, build = out / "source", out / "libraries", out / "build"
    print(host, flush=True)
    mark = claim(out, ".mezzo-kit-output")
    # CMake keeps all of these in its cache, and what passed under others says nothing of these.
    set_up = f"{host}\n{sys.executable}\n{out}\n{os.environ.get('TORCH_CUDA_ARCH_LIST')}\n"
    is_new = mark.read_text() != set_up
    if is_new:
        shutil.rmtree(build, ignore_errors=True)
    changes = [update_copy(KIT / copy.name, copy) for copy in (source, libraries)]
    runner = Runner(source, out, host.variables(source, libraries))
    if is_new or any(changes):
        runner.forget("")
    mark.write_text(set_up)
    print(f"Each step writes a log in {runner.logs}.", flush=True)

    keys = []
    stages = Plan(build, on_gpu=bool(host.gpu)).stages()
    for number in dict.fromkeys(arguments.stages) or stages:
        stage = stages[number]
        if arguments.again:
            runner.forget(f"{number} ")
        building = build_step(source, build, stage.targets)
        keys += run_stage(number, stage, runner, building, 60 * arguments.minutes)
        (runner.logs / "summary.txt").write_text(f"{host}\n{table_of(runner.results)}\n")
        shutil.make_archive(str(runner.logs), "gztar", out, runner.logs.name)

    print(f"\n{host}\n{table_of({key: runner.results[key] for key in keys})}")
    sys.exit(0 if all(map(runner.has_passed, keys)) else 1)


if __name__ == "__main__":
    main()
