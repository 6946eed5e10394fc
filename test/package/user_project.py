"""A user's project, which has one unconverted program and mezzo's two lines."""

import os
import shutil
import subprocess

from scripts.workspace import ROOT

ORIGINAL = ROOT / "examples" / "convnet" / "train.cpp"
# Quick to compile: see the same parameter in CMakeLists.txt.
QUICK_FLAGS = "-O0 --param=ggc-min-heapsize=2000000"
JOBS = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(os.cpu_count()))

CMAKE = """\
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)
{get_mezzo}
add_executable(train train.cpp)
target_link_libraries(train PRIVATE torch)
mezzo_enable(train)
"""


def run(command, variables=None, cwd=None):
    result = subprocess.run(
        command, env=variables, cwd=cwd, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result


def assert_trains(command, variables=None):
    """Only a converted program names its precision."""
    result = run(command, {**(variables or {}), "MEZZO_PRECISION": "bf16"})
    assert "precision bf16" in result.stderr
    losses = [float(line.split()[1]) for line in result.stdout.splitlines()]
    assert losses[-1] < 0.5 * losses[0]


def assert_programs_describe_themselves(prefix):
    """With no variable set, so that only their own run paths can find their libraries."""
    version = (prefix / "lib" / "cmake" / "mezzo" / "mezzoConfigVersion.cmake").read_text()
    programs = sorted((prefix / "bin").glob("mezzo-*"))
    assert {"mezzo-audit", "mezzo-run", "mezzo-tidy"} <= {program.name for program in programs}
    for program in programs:
        name, number, *_ = run([program, "--version"], {}, "/").stdout.split()
        assert name == program.name
        assert f'set(PACKAGE_VERSION "{number}")' in version
        usage = run([program, "--help"], {}, "/").stdout
        assert f"usage: {name}" in usage.lower()
        assert "--version" in usage


class UserProject:
    def __init__(self, folder, variables, get_mezzo="find_package(mezzo REQUIRED)"):
        self.folder = folder
        self.program = folder / "build" / "train"
        self._variables = variables
        folder.mkdir()
        shutil.copy(ORIGINAL, folder)
        (folder / "CMakeLists.txt").write_text(CMAKE.format(get_mezzo=get_mezzo))

    def configure(self, *options):
        command = ["cmake", "-B", "build", "-G", "Ninja", *options]
        return run(command, {"CC": "gcc", "CXX": "g++", **self._variables}, self.folder)

    def build(self):
        result = run(["cmake", "--build", "build", "-j", JOBS], self._variables, self.folder)
        assert (self.folder / "train.cpp").read_bytes() == ORIGINAL.read_bytes()
        return result
