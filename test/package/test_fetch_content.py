"""mezzo as part of a project's own build, from a git URL, against PyPI's torch.

The tests share one cold build, in this order.
"""

import json
import os
import re
import shlex
from pathlib import Path

import pytest
from user_project import JOBS, QUICK_FLAGS, UserProject, assert_trains, run

from scripts.environments import program_in, variables_alone_inside
from scripts.workspace import ROOT, has_gpu

FETCH = """\
if(NOT WITHOUT_PROGRAM)
  find_package(Torch REQUIRED)
endif()
if(TOOL_PREFIX)
  find_package(mezzo REQUIRED COMPONENTS tidy PATHS ${{TOOL_PREFIX}} NO_DEFAULT_PATH)
endif()
include(FetchContent)
FetchContent_Declare(mezzo GIT_REPOSITORY file://{repository} GIT_TAG main)
FetchContent_MakeAvailable(mezzo)
if(WITHOUT_PROGRAM)
  return()
endif()
"""


@pytest.fixture(scope="module")
def shell():
    variables = variables_alone_inside(Path(__file__).with_name("pypi-environment.yml"))
    return {"TORCH_CUDA_ARCH_LIST": "8.0", **variables}


@pytest.fixture(scope="module")
def torch(shell):
    (folder,) = Path(shell["CONDA_PREFIX"]).glob("lib/python3.12/site-packages/torch")
    return folder


@pytest.fixture(scope="module")
def project(scratch, repository, shell, torch, ccache):
    project = UserProject(scratch / "project", shell, FETCH.format(repository=repository))
    project.configure(
        f"-DCMAKE_PREFIX_PATH={torch}",
        f"-DCMAKE_CXX_COMPILER_LAUNCHER={ccache}",
        f"-DCMAKE_CUDA_COMPILER_LAUNCHER={ccache}",
        "-DCMAKE_INSTALL_LIBDIR=lib",
        "-DCMAKE_BUILD_TYPE=Unoptimized",
        f"-DCMAKE_CXX_FLAGS_UNOPTIMIZED={QUICK_FLAGS}",
        "-DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON",
    )
    project.build()
    return project


def install(project, shell, prefix):
    run(["cmake", "--install", project.folder / "build", "--prefix", prefix], shell)
    return {program.name for program in (prefix / "bin").iterdir()}


def test_a_project_converts_builds_and_trains(project, torch):
    assert_trains([project.program])
    assert f"{torch}/lib/libtorch_cpu.so" in run(["ldd", project.program]).stdout


def test_pkg_config_names_the_standard_that_this_torch_needs(project, shell):
    pkg_config = program_in(ROOT / "test" / "tools-environment.yml", "pkg-config")
    file = project.folder / "build" / "_deps" / "mezzo-build" / "lib" / "pkgconfig" / "mezzo.pc"
    flags = shlex.split(run([pkg_config, "--cflags", file]).stdout)
    run(["g++", *flags, "-E", "-o", os.devnull, project.folder / "train.cpp"], shell)


@pytest.mark.skipif(has_gpu(), reason="the kernels are built for the GPU that is present")
def test_with_no_gpu_the_kernels_are_built_for_every_card(scratch, repository, shell, torch):
    variables = {name: text for name, text in shell.items() if name != "TORCH_CUDA_ARCH_LIST"}
    project = UserProject(scratch / "any card", variables, FETCH.format(repository=repository))
    project.configure(f"-DCMAKE_PREFIX_PATH={torch}", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    database = json.loads((project.folder / "build" / "compile_commands.json").read_text())
    [command] = [each["command"] for each in database if each["file"].endswith(".cu")]
    assert re.findall(r"\bsm_(\d+)", command) == ["75", "80", "90", "100", "120"]
    assert "code=[compute_90," in command


def test_the_tool_builds_without_libtorch(project, scratch, shell):
    """In a folder of its own, this would compile the tool again. The project's has it already."""
    build = project.folder / "build"
    project.configure("-DMEZZO_BUILD_RUNTIME=OFF", "-DWITHOUT_PROGRAM=ON")
    run(["cmake", "--build", build, "-j", JOBS], shell)
    assert install(project, shell, scratch / "tool") == {"mezzo-tidy"}
    tidy = scratch / "tool" / "bin" / "mezzo-tidy"
    assert "mezzo-scale-backward" in run([tidy, "--list-checks"]).stdout


def test_the_runtime_builds_without_llvm_beside_an_installed_tool(project, scratch, shell):
    """As on a GPU host."""
    project.program.unlink()
    project.configure(
        "-DMEZZO_BUILD_RUNTIME=ON",
        "-DWITHOUT_PROGRAM=OFF",
        "-DMEZZO_BUILD_TOOL=OFF",
        "-DCMAKE_DISABLE_FIND_PACKAGE_LLVM=ON",
        f"-DTOOL_PREFIX={scratch / 'tool'}",
    )
    project.build()
    assert_trains([project.program])
    programs = install(project, shell, scratch / "runtime")
    assert "mezzo-run" in programs
    assert "mezzo-tidy" not in programs


def test_two_halves_in_one_prefix_serve_only_this_torch(project, scratch, shell, torch):
    install(project, shell, scratch / "tool")
    found = f"-Dmezzo_ROOT={scratch / 'tool'}"
    later = UserProject(scratch / "later", shell)
    later.configure(found, f"-DCMAKE_PREFIX_PATH={torch}")
    later.build()
    assert_trains([later.program])

    with pytest.raises(AssertionError, match=r"built for LibTorch 2\.16\.[^:]*LibTorch\s+2\.10\."):
        UserProject(scratch / "other", os.environ).configure(found)
