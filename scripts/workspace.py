"""A throwaway CMake project in which programs are converted and built as a user's would be."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from scripts import conversions

ROOT = Path(__file__).resolve().parent.parent

HEADER = """\
cmake_minimum_required(VERSION 3.25)
project(workspace LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
find_package(Torch REQUIRED)
find_package(mezzo REQUIRED)
# Collecting garbage among LibTorch's headers takes a sixth of GCC's time.
add_compile_options($<$<CXX_COMPILER_ID:GNU>:--param=ggc-min-heapsize=2000000>)

file(CONFIGURE OUTPUT empty.cpp CONTENT "int main() {}")
add_executable(precompiled ${CMAKE_BINARY_DIR}/empty.cpp)
target_link_libraries(precompiled PRIVATE torch)
target_precompile_headers(precompiled PRIVATE <torch/torch.h>)
"""

PROGRAM = """
add_executable({name} {sources})
target_link_libraries({name} PRIVATE torch {libraries})
target_precompile_headers({name} REUSE_FROM precompiled)
set_target_properties({name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY bin)
"""


def run_quietly(command: Sequence[str | Path], cwd: Path | None = None) -> str:
    """Returns the command's stdout. If it fails, shows all its output and exits."""
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        words = " ".join(map(str, command))
        sys.exit(f"{result.stdout}{result.stderr}failed with {result.returncode}: {words}")
    return result.stdout


def has_gpu() -> bool:
    # nvidia-smi lists hidden GPUs too.
    hidden = os.environ.get("MEZZO_DEVICE") == "cpu" or os.environ.get("CUDA_VISIBLE_DEVICES") == ""
    if hidden or shutil.which("nvidia-smi") is None:
        return False
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return listed.stdout.startswith("GPU")


def read_figures(line: str) -> dict[str, float]:
    """Reads a line of the form `name value name value`."""
    words = line.split()
    return {name: float(value) for name, value in zip(words[::2], words[1::2], strict=True)}


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]))]
    for first, *rest in rows:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        print("   ".join([first.ljust(widths[0]), *cells]))


class Workspace:
    """Each program is a copy of some files in a folder of its own name."""

    def __init__(self, folder: Path, mezzo_build: Path, compiler: str = "g++") -> None:
        self.folder = folder.resolve()
        self.prefix = self.folder / "mezzo"
        self.tidy = self.prefix / "bin" / "mezzo-tidy"
        # The environment's compiler, since its LibTorch needs its standard library.
        self._compiler = shutil.which(compiler)
        self._cmake = HEADER
        self._sources: dict[str, list[str]] = {}
        self._earlier: dict[Path, tuple[bytes, int]] = {}
        run_quietly(["cmake", "--install", mezzo_build, "--prefix", self.prefix])

    def add(self, name: str, files: Sequence[Path], libraries: str = "") -> None:
        self.add_files(name, {file.name: file.read_bytes() for file in files}, libraries)

    def add_files(self, name: str, files: Mapping[str, bytes], libraries: str = "") -> None:
        for file in (self.folder / name).glob("*"):
            self._earlier[file] = file.read_bytes(), file.stat().st_mtime_ns
        shutil.rmtree(self.folder / name, ignore_errors=True)
        (self.folder / name).mkdir()
        for file_name, contents in files.items():
            (self.folder / name / file_name).write_bytes(contents)
        self._sources[name] = [f"{name}/{file}" for file in files if file.endswith(".cpp")]
        sources = " ".join(self._sources[name])
        self._cmake += PROGRAM.format(name=name, sources=sources, libraries=libraries)

    def add_cmake(self, text: str) -> None:
        self._cmake += text

    def configure(self, *options: str) -> None:
        (self.folder / "CMakeLists.txt").write_text(self._cmake)
        cache = self.folder / "build" / "CMakeCache.txt"
        if cache.exists() and f"={self._compiler}\n" not in cache.read_text():
            shutil.rmtree(cache.parent)  # It was made in an earlier environment.
        command = ["cmake", "-B", "build", "-G", "Ninja", f"-DCMAKE_CXX_COMPILER={self._compiler}"]
        run_quietly([*command, f"-DCMAKE_PREFIX_PATH={self.prefix}", *options], self.folder)

    def split_database(self) -> None:
        """Gives each program's folder a compilation database of its own, so that no conversion
        reads files that another is rewriting."""
        entries = json.loads((self.folder / "build" / "compile_commands.json").read_text())
        for folder in (self.folder / name for name in self._sources):
            own = [entry for entry in entries if Path(entry["file"]).parent == folder]
            (folder / "compile_commands.json").write_text(json.dumps(own))

    def run_tidy(self, name: str, *flags: str) -> subprocess.CompletedProcess[str]:
        if not self.tidy.exists():
            return conversions.replay(ROOT / conversions.FOLDER, self.folder / name, flags[-1])
        command: list[str | Path] = [self.tidy, *flags, *self._sources[name]]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)

    def convert(
        self, name: str, *flags: str, database: str = "build"
    ) -> subprocess.CompletedProcess[str]:
        """With no flags, it converts in place."""
        result = self.run_tidy(name, "-p", database, *(flags or ["--fix"]))
        if result.returncode != 0:
            sys.exit(f"{result.stdout}{result.stderr}mezzo-tidy could not convert {name}")
        return result

    def try_build(self, *targets: str) -> subprocess.CompletedProcess[str]:
        """Builds all that it can of the targets, or of the whole project."""
        # A file that ends up as the last run left it need not be compiled again.
        for file, (contents, modified) in self._earlier.items():
            if file.exists() and file.read_bytes() == contents:
                os.utime(file, ns=(modified, modified))
        command = ["ninja", "-C", "build", "-k", "0", "-j", str(os.cpu_count() or 1), *targets]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, check=False)

    def build(self, *targets: str) -> None:
        result = self.try_build(*targets)
        if result.returncode != 0:
            sys.exit(f"{result.stdout}{result.stderr}could not build {self.folder}")

    def program(self, name: str) -> Path:
        return self.folder / "build" / "bin" / name
