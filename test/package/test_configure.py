"""What CMake says when a project, its LibTorch and mezzo do not fit. Nothing is built."""

import functools
import json
import os
import re
import subprocess

import pytest
from user_project import assert_programs_describe_themselves, make_other_torch, run

from scripts.workspace import ROOT

FIND = "find_package(mezzo REQUIRED)\n"
PROGRAM = "add_executable(train main.cpp)\ntarget_link_libraries(train torch mezzo::runtime)\n"
OLD_ABI = "_GLIBCXX_USE_CXX11_ABI=0"


@pytest.fixture(scope="module")
def prefix(scratch, mezzo_build):
    run(["cmake", "--install", mezzo_build, "--prefix", scratch / "installed"])
    return (scratch / "installed").rename(scratch / "moved")


@pytest.fixture(scope="module")
def configure(scratch, prefix):
    """Returns whether CMake succeeded, and its output on one line."""
    folder = scratch / "project"
    folder.mkdir()
    (folder / "main.cpp").write_text("int main() {}\n")

    def call(text, *options):
        header = "cmake_minimum_required(VERSION 3.10)\nproject(user CXX)\n"
        (folder / "CMakeLists.txt").write_text(header + text)
        (folder / "build" / "CMakeCache.txt").unlink(missing_ok=True)
        command = ["cmake", "-B", "build", "-G", "Ninja", "-DCMAKE_CXX_COMPILER=g++"]
        command += [f"-DCMAKE_PREFIX_PATH={prefix}", *options]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        return result.returncode == 0, " ".join((result.stdout + result.stderr).split())

    return call


@pytest.fixture
def other_torch(tmp_path):
    return functools.partial(make_other_torch, tmp_path)


@pytest.fixture(scope="module")
def with_cuda():
    return os.environ["MEZZO_DEVICE"] == "cuda"


def test_installed_programs_describe_themselves(prefix):
    assert_programs_describe_themselves(prefix)


def test_the_launcher_says_what_the_runtime_was_built_with(prefix):
    said = run([prefix / "bin" / "mezzo-run", "--version"]).stdout
    assert "(LibTorch 2.10." in said
    assert ", MPI" in said
    assert ("NCCL" in said) == any(prefix.glob("lib/libmezzo-nccl-*"))


def test_the_conda_recipe_has_the_version_of_the_project(prefix):
    version = run([prefix / "bin" / "mezzo-run", "--version"]).stdout.split()[1]
    assert f"  version: {version}\n" in (ROOT / "packaging" / "conda" / "recipe.yaml").read_text()


@pytest.mark.parametrize("source", ["installed", "build folder"])
def test_a_project_that_fits_hears_nothing(configure, mezzo_build, source):
    options = [f"-Dmezzo_DIR={mezzo_build}"] if source == "build folder" else []
    text = f"{FIND}{PROGRAM}get_target_property(tool mezzo::tidy LOCATION)\n"
    text += "execute_process(COMMAND ${tool} --version)\n"
    text += f"add_executable(other main.cpp)\ntarget_compile_definitions(other PRIVATE {OLD_ABI})\n"
    succeeded, output = configure(text, *options)
    assert succeeded, output
    assert re.search(r"mezzo-tidy \d", output)
    assert "mezzo:" not in output


@pytest.mark.parametrize(
    "before",
    ["", "function(find)\nfind_package(Torch)\nendfunction()\nfind()\n"],
    ids=["found by mezzo", "found in a function"],
)
def test_another_minor_version_is_refused(configure, other_torch, before):
    succeeded, output = configure(before + FIND, other_torch("2.100.0"))
    assert not succeeded
    assert re.search(r"built for LibTorch 2\.10\.\d, but .* uses LibTorch 2\.100\.0", output)
    assert "Set Torch_DIR to a matching LibTorch, or build mezzo against this one" in output


def test_another_patch_release_is_accepted(configure, other_torch, with_cuda):
    succeeded, output = configure(FIND + PROGRAM, other_torch("2.10.7", cuda=with_cuda))
    assert succeeded, output


FALLBACK = """\
find_package(mezzo QUIET)
if(mezzo_FOUND OR TARGET mezzo::runtime OR TARGET mezzo::tidy)
  message(FATAL_ERROR "half found")
endif()
find_package(mezzo REQUIRED COMPONENTS tidy)
get_target_property(type mezzo::tidy TYPE)
"""


def test_a_misfit_leaves_room_for_a_fallback_and_the_tool_still_serves(configure, other_torch):
    succeeded, output = configure(FALLBACK, other_torch("3.0"))
    assert succeeded, output


def test_an_unknown_component_is_named(configure):
    succeeded, output = configure("find_package(mezzo REQUIRED COMPONENTS tool)")
    assert not succeeded
    assert "has no component 'tool'" in output


def test_a_missing_libtorch_is_named(configure):
    succeeded, output = configure(FIND, "-DCMAKE_DISABLE_FIND_PACKAGE_Torch=ON")
    assert not succeeded
    assert re.search(r"needs LibTorch 2\.10\.\d, and CMake found no LibTorch", output)


def test_a_libtorch_with_the_old_abi_is_refused(configure, other_torch):
    succeeded, output = configure(FIND, other_torch("2.10.0", f"-D{OLD_ABI}"))
    assert not succeeded
    assert "have different C++ ABIs" in output
    assert f"LibTorch uses libstdc++ with {OLD_ABI}" in output


def test_cuda_on_one_side_only_is_reported(configure, other_torch, with_cuda):
    succeeded, output = configure(FIND, other_torch("2.10.0", cuda=not with_cuda))
    assert succeeded == (not with_cuda)
    assert (
        "this project's has none" if with_cuda else "no fused kernels or ZeRO for GPUs"
    ) in output


LIBRARY = f"""\
add_library(legacy INTERFACE)
target_compile_definitions(legacy INTERFACE {OLD_ABI})
target_link_libraries(train legacy)
"""


@pytest.mark.parametrize(
    ("after", "named"),
    [
        (f'string(APPEND CMAKE_CXX_FLAGS " -D{OLD_ABI}")', OLD_ABI),
        (f"add_definitions(-D{OLD_ABI})", OLD_ABI),
        (LIBRARY, OLD_ABI),
        ("target_compile_options(train PRIVATE -D_GLIBCXX_DEBUG)", "_GLIBCXX_DEBUG"),
    ],
    ids=["project flags", "directory", "from a library", "debug containers"],
)
def test_a_target_with_another_abi_is_refused(configure, other_torch, with_cuda, after, named):
    succeeded, output = configure(FIND + PROGRAM + after, other_torch("2.10.0", cuda=with_cuda))
    assert not succeeded
    assert f"'train' uses libstdc++ with {named} LibTorch uses" in output


def test_a_compiler_with_an_older_libstdcxx_is_reported(configure, tmp_path):
    library = tmp_path / "libstdc++.so.6"
    library.write_bytes(b"\0GLIBCXX_3.4\0CXXABI_1.3\0")
    compiler = tmp_path / "old-g++"
    compiler.write_text(
        f'#!/bin/sh\n[ "$1" = -print-file-name={library.name} ] && exec echo {library}\n'
        'exec g++ "$@"\n'
    )
    compiler.chmod(0o755)
    _, output = configure(FIND, f"-DCMAKE_CXX_COMPILER={compiler}")
    assert "C++ library is older than mezzo's runtime needs" in output
    assert "GLIBCXX_3.4.21" in output


SUBDIRECTORY = f'set(MEZZO_BUILD_TOOL OFF)\nadd_subdirectory("{ROOT}" mezzo)\n'


def test_mezzo_itself_refuses_an_old_libtorch(configure, other_torch):
    succeeded, output = configure(SUBDIRECTORY, other_torch("2.2.2"))
    assert not succeeded
    assert re.search(r"needs LibTorch 2\.3 or later, but \S+ is 2\.2\.2", output)


def test_mezzo_itself_refuses_another_abi(configure):
    succeeded, output = configure(SUBDIRECTORY, f"-DCMAKE_CXX_FLAGS=-D{OLD_ABI}")
    assert not succeeded
    assert "would be compiled for another C++ ABI than LibTorch" in output


def test_a_subdirectory_optimizes_only_mezzo_when_no_build_type_is_set(configure, scratch):
    text = f"find_package(Torch REQUIRED)\n{SUBDIRECTORY}{PROGRAM}"
    succeeded, output = configure(text, "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON")
    assert succeeded, output
    database = json.loads((scratch / "project" / "build" / "compile_commands.json").read_text())
    commands = {os.path.basename(entry["file"]): entry["command"].split() for entry in database}
    assert "-O3" in commands["cpu_backend.cpp"]
    assert "-O3" not in commands["main.cpp"]
