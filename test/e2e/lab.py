"""Converts, builds and runs the programs of the training tests, with the installed mezzo.

The programs are Debug builds and the runtime a Release build. They stay in test/e2e/lab under the
build folder, and a later run compiles only what has changed. With --clang they stay in lab-clang.
"""

import math
import os
import re
import statistics
import subprocess
import tempfile
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from scripts.workspace import ROOT, Workspace, has_gpu, read_figures

PROGRAMS = Path(__file__).parent / "programs"
TYPE_NAMES = {"fp32": "Float", "fp16": "Half", "bf16": "BFloat16"}
CASTS = "--config={CheckOptions: {mezzo-autocast-forward.Style: casts}}"
MISMATCH = "[mezzo-dtype-mismatch]"

needs_gpu = pytest.mark.skipif(not has_gpu(), reason="no NVIDIA GPU")
every_device = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=needs_gpu)])
both_16_bit_types = pytest.mark.parametrize("precision", ["fp16", "bf16"])

SUPPORT = f"""
# RecordFunction's layout depends on NDEBUG, and must be LibTorch's.
add_library(probe OBJECT "{PROGRAMS / "product_probe.cpp"}")
target_link_libraries(probe PRIVATE torch)
target_compile_definitions(probe PRIVATE NDEBUG)

add_library(default_device MODULE "{PROGRAMS / "default_device.cpp"}")
target_link_libraries(default_device PRIVATE torch)
target_compile_definitions(default_device PRIVATE NDEBUG)

add_library(each_case OBJECT "{PROGRAMS / "each_case.cpp"}")
target_link_options(each_case INTERFACE LINKER:--wrap=main)
"""

OWN_OPTIONS = """
target_compile_options({0} PRIVATE {1})
set_target_properties({0} PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
"""


@dataclass(frozen=True)
class Program:
    name: str
    files: tuple[tuple[str, bytes], ...]
    define: str = ""
    # Each of these runs in a process of its own, as the program's only argument. They name no
    # device, so default_device.cpp takes them to a GPU.
    cases: tuple[str, ...] = ()
    # Set for a converted program: the one that it must train like.
    original: "Program | None" = None
    flags: tuple[str, ...] = ()
    # Converted as a user would: from the project's whole database.
    shares_database: bool = False
    # It calls mezzo itself, and is not converted.
    by_hand: bool = False
    # For the compiler, which then does without the precompiled header.
    options: str = ""

    @staticmethod
    def of(name: str, *paths: Path) -> "Program":
        return Program(name, tuple((path.name, path.read_bytes()) for path in paths))

    def converted(self, suffix: str = "converted", *flags: str) -> "Program":
        return replace(self, name=f"{self.name}_{suffix}", original=self, flags=flags)

    def __repr__(self) -> str:
        return self.name


def programs_of(test: pytest.Item) -> list[Program]:
    values = list(parameters_of(test).values())
    values += [program for mark in test.iter_markers("uses") for program in mark.args]
    return [value for value in values if isinstance(value, Program)]


def parameters_of(test: pytest.Item) -> dict[str, object]:
    return dict(test.callspec.params) if hasattr(test, "callspec") else {}


EXAMPLES = {
    name: Program.of(name, ROOT / "examples" / name / "train.cpp")
    for name in ["convnet", "graph_gru", "image_gpt", "lstm_batch", "mlp_mse"]
}


@dataclass(frozen=True)
class Run:
    """What a program did. Each line of its stdout has the form `name value name value`."""

    returncode: int
    stdout: str
    stderr: str

    def rows(self) -> list[dict[str, float]]:
        assert self.returncode == 0, self.stderr
        assert self.stdout, "the program printed nothing"
        return [read_figures(line) for line in self.stdout.splitlines()]

    def history(self, figure: str = "loss") -> list[float]:
        return [row[figure] for row in self.rows()]

    def final(self, figure: str = "loss", steps: int = 20) -> float:
        return statistics.fmean(self.history(figure)[-steps:])

    def final_figures(self, steps: int = 10) -> dict[str, float]:
        figures = {figure: self.final(figure, steps) for figure in self.rows()[-1]}
        assert all(map(math.isfinite, figures.values())), figures
        return figures

    def product_types(self) -> set[str]:
        # mezzo-run puts a rank's label before it.
        return set(re.findall(r"\bproduct aten::\S+ (\S+)$", self.stderr, re.MULTILINE))

    def messages(self) -> list[str]:
        return re.findall(r"^mezzo:.*", self.stderr, re.MULTILINE)

    def case(self, name: str) -> "Run":
        """One case's share of the output, between the lines that each_case.cpp prints."""
        section = re.compile(rf"^begin {name}\n(.*?)^end {name} (\d+)$", re.MULTILINE | re.DOTALL)
        stdout, stderr = section.search(self.stdout), section.search(self.stderr)
        assert stdout and stderr, self.stderr
        return Run(int(stdout[2]), stdout[1], stderr[1])


@dataclass(frozen=True)
class Conversion:
    """What mezzo-tidy said, and the files that it left."""

    returncode: int
    diagnostics: str
    summary: str
    files: dict[str, bytes]

    def left_in_fp32(self) -> list[tuple[str, int, str]]:
        """The file name, line and reason of each entry."""
        if "no model call was left in fp32" in self.summary:
            return []
        section = re.search(r"left in fp32:\n((?:  .*\n)+)", self.summary)
        assert section, self.summary
        entries = re.findall(r"^  (\S+?):(\d+):(.*)", section[1], re.MULTILINE)
        assert entries, self.summary
        return [(Path(file).name, int(line), reason) for file, line, reason in entries]


class Lab:
    """A program that does not convert or compile fails its own tests, and no others."""

    def __init__(
        self, mezzo_build: Path, wanted: Iterable[Program], device: str, clang: bool
    ) -> None:
        """`device` is the one that most tests will ask for."""
        programs = list(dict.fromkeys(p for each in wanted for p in (each.original, each) if p))
        converted = [program for program in programs if program.original]
        self._folder = mezzo_build.resolve() / "test" / "e2e" / ("lab-clang" if clang else "lab")
        self._workspace = Workspace(self._folder, mezzo_build, "clang++" if clang else "g++")
        self._pool = ThreadPoolExecutor(os.cpu_count())
        self._runs: dict[tuple[object, ...], Future[Run]] = {}

        self._configure(programs)
        self._workspace.build("precompiled", "probe")
        self._first_fix = dict(zip(converted, self._pool.map(self._fix, converted), strict=True))
        self._build_errors = self._build(programs)

        # Most tests ask for these, and would otherwise wait for them one at a time.
        for program in programs:
            if program not in self._build_errors and not program.by_hand:
                for precision in TYPE_NAMES if program.original else ["fp32"]:
                    self._start(program, precision, (), device, {})
        self._second_fix = {program: self._pool.submit(self._fix, program) for program in converted}

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def conversion(self, program: Program) -> Conversion:
        return self._succeeded(self._first_fix[program])

    def analysis(self, program: Program) -> Conversion:
        """Runs mezzo-tidy without --fix."""
        return self._succeeded(self._tidy(program))

    def run(
        self,
        program: Program,
        precision: str = "fp32",
        *arguments: str,
        device: str = "cpu",
        folder: Path | None = None,
        launcher: tuple[str, ...] = (),
        **variables: str,
    ) -> Run:
        self.path_of(program)
        run = self._start(program, precision, arguments, device, variables, folder, launcher)
        return run.result()

    def path_of(self, program: Program) -> Path:
        """Fails the test unless the program was converted and built."""
        if program.original:
            self.conversion(program)
        if program in self._build_errors:
            pytest.fail(self._build_errors[program], pytrace=False)
        return self._workspace.program(program.name)

    def tool(self, name: str) -> Path:
        return self._workspace.prefix / "bin" / name

    def on_ranks(self, count: int) -> tuple[str, ...]:
        """A `launcher` for run()."""
        return str(self.tool("mezzo-run")), "-n", str(count)

    def check_that_a_second_fix_changes_nothing(self, program: Program) -> None:
        first = self.conversion(program)
        second = self._succeeded(self._second_fix[program].result())
        assert first.files != dict(program.files), first.summary
        assert second.files == first.files
        assert "nothing more was converted" in second.summary

    @staticmethod
    def _succeeded(conversion: Conversion) -> Conversion:
        if conversion.returncode != 0:
            pytest.fail(conversion.diagnostics + conversion.summary, pytrace=False)
        return conversion

    def _configure(self, programs: list[Program]) -> None:
        self._workspace.add_cmake(SUPPORT)
        for program in programs:
            libraries = ["mezzo::runtime", "probe"] if program.original or program.by_hand else []
            libraries += ["each_case"] if program.cases else []
            self._workspace.add_files(program.name, dict(program.files), " ".join(libraries))
            if program.define:
                definition = f"{program.name} PRIVATE {program.define}"
                self._workspace.add_cmake(f"target_compile_definitions({definition})\n")
            if program.options:
                self._workspace.add_cmake(OWN_OPTIONS.format(program.name, program.options))
        self._workspace.configure("-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_CXX_FLAGS_DEBUG=-O0")
        self._workspace.split_database()

    def _tidy(self, program: Program, *flags: str) -> Conversion:
        database = ["-p", "build" if program.shares_database else program.name]
        result = self._workspace.run_tidy(program.name, *database, *program.flags, *flags)
        folder = self._folder / program.name
        files = {name: (folder / name).read_bytes() for name, _ in program.files}
        return Conversion(result.returncode, result.stdout, result.stderr, files)

    def _fix(self, program: Program) -> Conversion:
        return self._tidy(program, "--fix")

    def _build(self, programs: list[Program]) -> dict[Program, str]:
        if self._workspace.try_build().returncode == 0:
            return {}
        results = {program: self._workspace.try_build(program.name) for program in programs}
        return {p: each.stdout + each.stderr for p, each in results.items() if each.returncode != 0}

    def _start(
        self,
        program: Program,
        precision: str,
        arguments: tuple[str, ...],
        device: str,
        variables: dict[str, str],
        folder: Path | None = None,
        launcher: tuple[str, ...] = (),
    ) -> Future[Run]:
        key = (program, precision, arguments, device, folder, launcher, *variables.items())
        if key not in self._runs:
            # The models are too small for 16 bits or a second thread to pay.
            variables = {"MEZZO_PRECISION": precision, "OMP_NUM_THREADS": "1", **variables}
            variables.setdefault("MEZZO_LOWER", "all")
            if device == "cpu":
                variables["CUDA_VISIBLE_DEVICES"] = ""
            elif program.cases:
                variables["DEFAULT_DEVICE"] = device
            if "DEFAULT_DEVICE" in variables:
                variables["LD_PRELOAD"] = str(self._folder / "build" / "libdefault_device.so")
            if program.cases and not arguments:
                arguments = ("--each", *program.cases)
            command = [*launcher, str(self._workspace.program(program.name)), *arguments]
            self._runs[key] = self._pool.submit(_execute, command, variables, folder)
        return self._runs[key]


def _execute(command: list[str], variables: dict[str, str], folder: Path | None) -> Run:
    with tempfile.TemporaryDirectory() as scratch:
        result = subprocess.run(
            command,
            cwd=folder or scratch,
            env={**os.environ, **variables},
            capture_output=True,
            text=True,
            check=False,
            timeout=600,
        )
    return Run(result.returncode, result.stdout, result.stderr)
