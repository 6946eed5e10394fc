"""How the wheel's CMake package caches the runtime, with stand-ins for its sources and LibTorch."""

import os
import re
import shutil
import signal
import subprocess
import time

import pytest
from user_project import make_other_torch

from scripts.workspace import ROOT

# Its build runs the shell command in BUILD_STEP, and it describes itself by the flags that it got.
SOURCES = """\
cmake_minimum_required(VERSION 3.25)
project(mezzo NONE)
if(REFUSE)
  message(FATAL_ERROR "This LibTorch is too old.")
endif()
message(STATUS "Toolkit: ${CUDA_TOOLKIT_INCLUDE} ${CUDA_nvToolsExt_LIBRARY}.")
file(WRITE ${PROJECT_BINARY_DIR}/step.sh "$ENV{BUILD_STEP}")
add_custom_target(runtime ALL sh step.sh)
file(WRITE ${PROJECT_BINARY_DIR}/mezzoRuntime.cmake
  "set(mezzo_runtime_FOUND TRUE)\nset(mezzo_RUNTIME_DESCRIPTION \\"<${CMAKE_CXX_FLAGS}>\\")")
install(FILES ${PROJECT_BINARY_DIR}/mezzoRuntime.cmake DESTINATION lib/cmake/mezzo)
install(FILES ${PROJECT_BINARY_DIR}/step.sh DESTINATION include)
"""
PROJECT = "cmake_minimum_required(VERSION 3.10)\nproject(user CXX)\nfind_package(mezzo REQUIRED)\n"
BUILDING = "mezzo: building the runtime"


class Host:
    def __init__(self, folder, mezzo_build):
        self.folder = folder
        self.cache = folder / "the cache"
        self.prefix = folder / "the prefix"
        self.sources = self.prefix / "share" / "mezzo" / "sources" / "CMakeLists.txt"
        self.sources.parent.mkdir(parents=True)
        self.sources.write_text(SOURCES)
        package = self.prefix / "lib" / "cmake" / "mezzo"
        shutil.copytree(ROOT / "cmake", package)
        shutil.copytree(ROOT / "packaging" / "portable", package, dirs_exist_ok=True)
        shutil.copy(mezzo_build / "mezzoConfig.cmake", package)
        (self.prefix / "bin").mkdir()
        (folder / "CMakeLists.txt").write_text(PROJECT)
        self.torch = make_other_torch(folder / "torch", "2.10.0")

    def start(self, name, *options, step="", **variables):
        variables = {**os.environ, "MEZZO_CACHE_DIR": str(self.cache), **variables}
        variables |= {"BUILD_STEP": step, "PATH": f"{self.prefix / 'bin'}:{os.environ['PATH']}"}
        return subprocess.Popen(
            ["cmake", "-B", name, "-G", "Ninja", "-DCMAKE_CXX_COMPILER=g++", self.torch, *options],
            cwd=self.folder,
            env=variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def configure(self, name, *options, succeeds=True, **more):
        return finish(self.start(name, *options, **more), succeeds)

    def start_and_hold(self, name):
        """Returns once the runtime's build has begun. That goes on until the file `go` exists."""
        step = f"touch {self.folder}/begun\nuntil [ -e {self.folder}/go ]\ndo sleep 0.05\ndone"
        process = self.start(name, step=step)
        while not (self.folder / "begun").exists():
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.05)
        return process


def finish(process, succeeds=True):
    output = process.communicate()[0]
    assert (process.returncode == 0) == succeeds, output
    return " ".join(output.split())


@pytest.fixture
def host(tmp_path, mezzo_build):
    return Host(tmp_path, mezzo_build)


def test_projects_share_one_build_and_outlive_the_cache(host):
    assert re.search(rf"{BUILDING}.* built the runtime in \d+ s", host.configure("first"))
    flags = "-DCMAKE_CXX_FLAGS=-ffast-math -Werror"
    said = host.configure("second", flags, "-DCMAKE_BUILD_TYPE=Debug")
    assert BUILDING not in said and "runtime is built for < -w>" in said
    shutil.rmtree(host.cache)
    assert BUILDING not in host.configure("second")


def test_each_setting_that_matters_gets_a_build_and_is_named(host):
    def assert_rebuilds_for(names, *options, **variables):
        said = host.configure("build", *options, **variables)
        assert f"these have changed: {names} -- {BUILDING}" in said
        return said

    host.configure("build")
    said = assert_rebuilds_for("CMAKE_CXX_FLAGS", "-DCMAKE_CXX_FLAGS=-Wall -B /usr/bin -O1")
    assert "runtime is built for < -B /usr/bin -w>" in said
    host.sources.write_text(SOURCES + "# The next commit.\n")
    assert_rebuilds_for("mezzo")
    make_other_torch(host.folder / "torch", "2.10.0", "-D_GLIBCXX_USE_CXX11_ABI=0")
    assert_rebuilds_for("LibTorch")
    (host.prefix / "bin" / "mpicc").touch(0o755)
    assert_rebuilds_for("MPI_C_COMPILER, MPI", "-UMEZZO_MPICC")
    assert_rebuilds_for("MEZZO_RUNTIME_OPTIONS", "-DMEZZO_RUNTIME_OPTIONS=-DA=1;-DB=2")


def test_another_compiler_or_gpu_gets_a_build(host):
    make_other_torch(host.folder / "torch", "2.10.0", cuda=True)
    host.configure("gcc", TORCH_CUDA_ARCH_LIST="8.0")
    assert BUILDING not in host.configure("gcc", "-DTORCH_CUDA_ARCH_LIST=8.0")
    assert BUILDING in host.configure("gcc", "-DTORCH_CUDA_ARCH_LIST=8.0;9.0")
    assert BUILDING in host.configure(
        "clang", "-DCMAKE_CXX_COMPILER=clang++", TORCH_CUDA_ARCH_LIST="8.0"
    )


def test_the_build_gets_the_projects_help_in_finding_the_toolkit(host):
    make_other_torch(host.folder / "torch", "2.3.1", cuda=True)
    empty_target = "add_library(CUDA::nvToolsExt INTERFACE IMPORTED)\nfind_package"
    (host.folder / "CMakeLists.txt").write_text(PROJECT.replace("find_package", empty_target))
    host.configure("build", "-DCUDA_TOOLKIT_INCLUDE=/headers", "-DCUDA_cudart_LIBRARY=/cudart.so")
    (log,) = host.cache.glob("runtimes/*.log")
    assert "Toolkit: /headers /cudart.so." in log.read_text()


def test_a_copy_from_an_older_entry_is_newer_than_the_project(host):
    host.configure("build")
    host.configure("build", "-DMEZZO_RUNTIME_OPTIONS=-DA=1")
    header = host.folder / "build" / "mezzo-runtime" / "include" / "step.sh"
    before = header.stat().st_mtime_ns
    assert BUILDING not in host.configure("build", "-DMEZZO_RUNTIME_OPTIONS=")
    assert header.stat().st_mtime_ns > before


def test_a_second_configure_waits_for_the_first(host):
    first = host.start_and_hold("first")
    second = host.start("second", step="exit 1")
    waits = any("waiting for another process" in line for line in second.stdout)
    (host.folder / "go").touch()
    assert waits and BUILDING in finish(first)
    finish(second)


def test_a_killed_build_leaves_nothing_that_is_used(host):
    first = host.start_and_hold("build")
    os.killpg(first.pid, signal.SIGKILL)
    (host.folder / "go").touch()
    finish(first, succeeds=False)
    assert BUILDING in host.configure("build", step="true")
    assert (host.folder / "build" / "mezzo-runtime" / "include" / "step.sh").read_text() == "true"


@pytest.mark.parametrize(
    ("option", "step", "cause"),
    [
        ("-DREFUSE=ON", "", "could not configure its runtime: CMake Error .* LibTorch is too old"),
        ("", "echo noise\necho 'a.cpp:1: error: no such type'\nexit 1", "runtime: a.cpp:1: error"),
        ("", "echo 'g++: fatal error: Killed signal'\nexit 1", "Memory may have run out"),
    ],
    ids=["configure", "compile", "memory"],
)
def test_a_failure_names_its_cause_and_its_log_and_is_not_cached(host, option, step, cause):
    said = host.configure("build", f"-DMEZZO_RUNTIME_OPTIONS={option}", step=step, succeeds=False)
    assert re.search(cause, said)
    (log,) = host.cache.glob("runtimes/*.log")
    assert f"The whole log is in {log}" in said
    assert re.search("too old|noise|Killed", log.read_text())
    assert BUILDING in host.configure("build", "-DMEZZO_RUNTIME_OPTIONS=")


def test_a_cache_that_cannot_be_written_is_named(host):
    host.cache.write_text("A file.")
    said = host.configure("build", succeeds=False)
    assert f"cannot write and lock files in its cache: {host.cache}" in said


def test_a_missing_libtorch_is_named(host):
    said = host.configure("build", "-DCMAKE_DISABLE_FIND_PACKAGE_Torch=ON", succeeds=False)
    assert "needs LibTorch, and CMake found none" in said
