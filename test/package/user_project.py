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
STAND_IN = """\
add_library(torch INTERFACE IMPORTED)
add_library(c10 SHARED IMPORTED)
set_target_properties(c10 PROPERTIES IMPORTED_LOCATION "${CMAKE_CURRENT_LIST_DIR}/libc10.so")
"""
C10 = "#include <string>\nnamespace c10 { int size(const std::string& s) { return s.size(); } }\n"


def run(command, variables=None, cwd=None):
    result = subprocess.run(
        command, env=variables, cwd=cwd, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result


def make_other_torch(folder, version, *flags, cuda=False):
    """Makes a stand-in for another LibTorch, and returns the option that selects it."""
    folder.mkdir(exist_ok=True)
    (folder / "TorchConfigVersion.cmake").write_text(
        f"set(PACKAGE_VERSION {version})\nset(PACKAGE_VERSION_COMPATIBLE TRUE)\n"
    )
    extra = "add_library(torch_cuda INTERFACE IMPORTED)\n" if cuda else ""
    (folder / "TorchConfig.cmake").write_text(STAND_IN + extra)
    (folder / "c10.cpp").write_text(C10)
    run(["g++", "-shared", "-fPIC", *flags, "c10.cpp", "-o", "libc10.so"], cwd=folder)
    return f"-DTorch_DIR={folder}"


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
    def __init__(
        self, folder, variables, get_mezzo="find_package(mezzo REQUIRED)", generator="Ninja"
    ):
        self._generator = generator
        self.folder = folder
        self.program = folder / "build" / "train"
        self._variables = variables
        folder.mkdir()
        shutil.copy(ORIGINAL, folder)
        (folder / "CMakeLists.txt").write_text(CMAKE.format(get_mezzo=get_mezzo))

    def configure(self, *options):
        command = ["cmake", "-B", "build", "-G", self._generator, *options]
        return run(command, {"CC": "gcc", "CXX": "g++", **self._variables}, self.folder)

    def build(self):
        result = run(["cmake", "--build", "build", "-j", JOBS], self._variables, self.folder)
        assert (self.folder / "train.cpp").read_bytes() == ORIGINAL.read_bytes()
        return result
