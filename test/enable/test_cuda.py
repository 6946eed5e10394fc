"""Projects with CUDA sources. Their kernels are compiled, and only their host code runs."""

import re
from pathlib import Path

import pytest
from projects import (
    CONVERTED,
    LIBRARY,
    MAIN,
    ORIGINAL,
    TRAIN,
    compiler_path,
    install_standin,
    nvcc,
    run,
)

pytestmark = pytest.mark.full

# Torch's own CMake file adds flags of these kinds.
WITH_CUDA = """
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)
string(APPEND CMAKE_CUDA_FLAGS " -gencode arch=compute_80,code=sm_80 --expt-extended-lambda"
  " -Xcudafe --diag_suppress=cc_clobber_ignored -Xcompiler=-Wall,-DFROM_XCOMPILER")
"""
KERNEL = """\
template <class Body> static __global__ void each(Body body) { body(threadIdx.x); }
__global__ void fill(float* values) { __nanosleep(1); values[threadIdx.x] = 1; }
void launch(float* values) {
  fill<<<1, 32>>>(values);
  each<<<1, 32>>>([=] __device__(int i) { atomicAdd(values, __expf(i)); });
}
"""
FIT = "model/include/model/fit.h"
# The .cu file has the step, and the first definition of the header's inline function.
SPREAD = {
    **LIBRARY,
    "main.cpp": MAIN,
    "step.cu": f"""\
#include "model/fit.h"
{KERNEL}
void fit_again(Net& net) {{ fit(net); }}
void update(optim::Optimizer& optimizer) {{ optimizer.step(); }}
""",
}
SPREAD_CMAKE = """
add_executable(train step.cu main.cpp)
target_include_directories(train PRIVATE model/include)
target_link_libraries(train PRIVATE torch)
mezzo_enable(train)
"""
# Clang has no such builtin.
ONLY_FOR_NVCC = "bool only_for_nvcc = __nv_is_extended_device_lambda_closure_type(int);\n"


@pytest.fixture(scope="module")
def standin(tidy, tmp_path_factory):
    return install_standin(tidy, tmp_path_factory, "-DDEFINITIONS=STANDIN_USES_STD")


@pytest.fixture
def cuda_project(project_with):
    def make(cmake, files, generator="ninja"):
        project = project_with(generator)
        project.configure(
            WITH_CUDA + cmake,
            files,
            f"-DCMAKE_CUDA_COMPILER={nvcc()}",
            f"-DCMAKE_CUDA_HOST_COMPILER={compiler_path('gcc')}",
            f"-DCMAKE_CUDA_COMPILER_LAUNCHER={project.launcher}",
        )
        return project

    return make


@pytest.mark.parametrize("generator", ["ninja", "make"])
def test_a_cuda_source_and_the_headers_that_it_shares_are_converted(cuda_project, generator):
    project = cuda_project(SPREAD_CMAKE, SPREAD, generator)
    assert project.rebuild() == ["main.cpp", "step.cu"]
    assert project.run() == CONVERTED

    project.edit("step.cu")
    assert project.rebuild() == ["step.cu"]
    project.edit("step.cu", "step(); }", "step(); }  // NOLINT")
    assert project.rebuild() == ["main.cpp", "step.cu"]
    assert project.run() == ORIGINAL


def test_a_cpp_file_that_nvcc_compiles_is_read_with_all_of_its_flags(cuda_project):
    cmake = """
add_executable(train train.cpp)
set_source_files_properties(train.cpp PROPERTIES LANGUAGE CUDA)
target_compile_options(train PRIVATE "SHELL:--options-file flags.txt" --define-macro=A,B)
file(WRITE "${CMAKE_BINARY_DIR}/flags.txt" "-DFROM_FILE")
target_link_libraries(train PRIVATE torch)
mezzo_enable(train)
"""
    condition = "FROM_XCOMPILER && FROM_FILE && A && B && __CUDACC_VER_MAJOR__ && !__CUDA_ARCH__"
    step = f"#if {condition}\n  optimizer.step();\n#endif\n"
    source = TRAIN.replace("  optimizer.step();\n", step) + KERNEL
    project = cuda_project(cmake, {"train.cpp": source})
    project.build()
    assert project.run() == CONVERTED


SHARED_LIBRARY = """
add_library(model STATIC step.cu)
target_include_directories(model PUBLIC model/include)
target_link_libraries(model PUBLIC torch)
foreach(name train original)
  add_executable(${name} main.cpp)
  target_link_libraries(${name} PRIVATE model)
endforeach()
mezzo_enable(train)
"""


def test_a_program_that_is_not_enabled_keeps_the_original_cuda_object(cuda_project):
    project = cuda_project(SHARED_LIBRARY, SPREAD)
    project.rebuild()
    assert project.run() == CONVERTED
    assert project.run("original") == ORIGINAL


def test_separable_compilation(cuda_project):
    cmake = "set(CMAKE_CUDA_SEPARABLE_COMPILATION ON)" + SHARED_LIBRARY
    files = {
        **SPREAD,
        "one.cu": "__device__ float one() { return 1; }\n",
        "step.cu": "__device__ float one();\n" + SPREAD["step.cu"].replace("= 1;", "= one();"),
    }
    project = cuda_project(cmake + "target_sources(model PRIVATE one.cu)\n", files)
    assert re.search("step.cu needs edits.*Enable that program too", project.build(fails=True))

    project.edit("CMakeLists.txt", "mezzo_enable(train", "mezzo_enable(train original")
    project.rebuild()
    assert project.run() == CONVERTED


def test_a_source_that_main_does_not_reach_and_that_becomes_ptx(cuda_project):
    cmake = """
add_library(kernels OBJECT kernels.cu)
set_target_properties(kernels PROPERTIES CUDA_PTX_COMPILATION ON)
target_include_directories(kernels PRIVATE model/include)
target_link_libraries(kernels PRIVATE torch)
target_link_libraries(train PRIVATE kernels)
"""
    files = {**SPREAD, "kernels.cu": f'#include "model/fit.h"\n{KERNEL}'}
    project = cuda_project(SPREAD_CMAKE + cmake, files)
    project.build("--target", "kernels")
    (ptx,) = project.binary.rglob("kernels.ptx")
    assert "nanosleep" in ptx.read_text()
    assert list(project.binary.rglob("mezzo-copies/*/kernels.cu"))


def test_the_rest_is_converted_without_a_source_that_only_nvcc_can_read(cuda_project):
    files = {
        **LIBRARY,
        "main.cpp": "void launch(float*);\nauto* launcher = launch;\n"
        + MAIN.replace("update(optimizer)", "optimizer.step()"),
        "step.cu": KERNEL + ONLY_FOR_NVCC,
    }
    project = cuda_project(SPREAD_CMAKE, files)
    assert re.search(r"Clang cannot read step.cu.*\n +step.cu:7: ", project.build())
    assert project.run() == CONVERTED

    project.edit("step.cu", "", '#include "model/fit.h"\n')
    assert "step.cu includes this file too, and Clang cannot read it" in project.build()
    assert project.run() == ORIGINAL


def test_a_header_that_only_nvcc_finds_is_not_compiled_unconverted(cuda_project):
    hidden = '#ifdef __NVCC__\n#include "model/guarded.h"\n#endif\n'
    guarded = LIBRARY[FIT].replace("#pragma once", "#ifndef FIT\n#define FIT") + "#endif\n"
    files = {
        **SPREAD,
        "model/include/model/guarded.h": guarded,
        FIT: '#include "guarded.h"\n',
        "step.cu": hidden + SPREAD["step.cu"],
    }
    output = cuda_project(SPREAD_CMAKE, files).build(fails=True)
    assert "guarded.h itself, and not its converted copy" in output


def test_findcuda_builds_unless_its_source_reads_a_header_with_edits(project):
    cmake = f"""
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
set(CUDA_NVCC_EXECUTABLE "{nvcc()}")
set(CUDA_HOST_COMPILER "{compiler_path("gcc")}")
set(CUDA_TOOLKIT_ROOT_DIR "{nvcc().parents[1]}/targets/x86_64-linux")
cmake_policy(SET CMP0146 OLD)
find_package(CUDA REQUIRED)
add_compile_definitions(STANDIN_USES_STD)
get_target_property(torch_headers torch INTERFACE_INCLUDE_DIRECTORIES)
include_directories(SYSTEM ${{torch_headers}})
include_directories(model/include)
cuda_add_executable(train main.cpp step.cu model/update.cpp OPTIONS --extended-lambda -arch=sm_80)
target_link_libraries(train torch)
mezzo_enable(train)
"""
    project.configure(cmake, {**SPREAD, "step.cu": KERNEL}, "-Wno-deprecated")
    project.build()
    assert project.run() == CONVERTED

    project.edit("step.cu", "", '#include "model/fit.h"\n')
    assert re.search(r"fit.h needs edits.*enable_language\(CUDA\)", project.build(fails=True))


def test_fix_converts_cuda_sources_in_place(cuda_project):
    project = cuda_project(SPREAD_CMAKE, SPREAD)
    project.build("--target", "mezzo-fix")
    assert "mezzo::step(optimizer)" in (project.source / "step.cu").read_text()
    project.build("--target", "mezzo-check")
    project.build()
    assert project.run() == CONVERTED


def test_an_unnamed_cuda_source_is_part_of_the_program(cuda_project, tidy):
    project = cuda_project(SPREAD_CMAKE, SPREAD)
    before = project.files()
    output = run(tidy, "-p", project.binary, "--fix", "main.cpp", cwd=project.source)
    assert "run again with step.cu" in output
    assert project.files() == before


@pytest.mark.parametrize("command", [["nvcc", "-gencode", "arch=compute_80,code=sm_80"], ["g++"]])
def test_flags_after_two_dashes(command, project, standin, tidy, monkeypatch):
    monkeypatch.setenv("PATH", str(nvcc().parent), prepend=":")
    project.write(SPREAD)
    flags = ["-Imodel/include", "-isystem", standin / "torch", "-isystem", standin / "include"]
    flags.append("-DSTANDIN_USES_STD")
    sources = ["main.cpp", "step.cu"]
    run(tidy, "--output-dir=out", *sources, "--", *command, *flags, cwd=project.source)
    copies = [Path("out", name) for name in sources]
    libraries = [f"-L{standin}/lib", f"-Xlinker=-rpath,{standin}/lib", "-lmezzo", "-ltorch"]
    flags += ["--extended-lambda", "-arch=sm_80"]
    run("nvcc", *flags, *copies, *libraries, "-o", "train", cwd=project.source)
    assert run(project.source / "train").splitlines() == CONVERTED
