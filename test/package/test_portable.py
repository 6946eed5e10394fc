"""The wheel and the archive, on a host that has only its own compilers, CMake and pip.

The tests share one virtual environment with PyPI's torch, and one build of the runtime.
"""

import json
import os
import re
import shlex
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from user_project import (
    QUICK_FLAGS,
    UserProject,
    assert_programs_describe_themselves,
    assert_trains,
    run,
)

from scripts.environments import program_in, variables_outside
from scripts.workspace import ROOT

GLIBC = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|resolv|util)\.so")
# It is part of the runtime's settings, so each project that shares the cache must have it.
QUICK = f"-DMEZZO_RUNTIME_OPTIONS=-DCMAKE_CXX_FLAGS_RELEASE={QUICK_FLAGS}"
BUILDING = "mezzo: building the runtime"


@pytest.fixture(scope="module")
def host(ccache):
    return {**variables_outside(), "CMAKE_CXX_COMPILER_LAUNCHER": str(ccache)}


@pytest.fixture(scope="module")
def wheel(scratch, host):
    run([ROOT / "dev", "package", "--wheel", "-B", scratch / "packages"], host)
    (file,) = (scratch / "packages").glob("mezzo-*-py3-none-manylinux_*.whl")
    return file


@pytest.fixture(scope="module")
def cpack_output(scratch, host):
    return run([ROOT / "dev", "package", "-B", scratch / "packages"], host).stderr


@pytest.fixture(scope="module")
def unpacked(scratch, cpack_output):
    (archive,) = (scratch / "packages").glob("mezzo-*-linux-*.tar.gz")
    with tarfile.open(archive) as contents:
        contents.extractall(scratch, filter="data")
    return (scratch / archive.name.removesuffix(".tar.gz")).rename(scratch / "moved mezzo")


def make_venv(folder, host, *requirements):
    run([sys.executable, "-m", "venv", folder], host)
    run([folder / "bin" / "pip", "install", "--no-compile", *requirements], host)
    return folder


@pytest.fixture(scope="module")
def venv(scratch, host, wheel):
    missing = [name for name in ("g++", "nvcc", "cmake", "make", "ninja") if not has(name, host)]
    if missing:
        pytest.skip(f"the host has no {' or '.join(missing)} of its own")
    return make_venv(scratch / "venv", host, "torch", "mpich", wheel)


def has(program, variables):
    return shutil.which(program, path=variables["PATH"])


@pytest.fixture(scope="module")
def shell(scratch, host, venv):
    return {
        "TORCH_CUDA_ARCH_LIST": "8.0",
        **host,
        "PATH": f"{venv / 'bin'}:{host['PATH']}",
        "MEZZO_CACHE_DIR": str(scratch / "cache"),
    }


@pytest.fixture(scope="module")
def project(scratch, shell):
    """With Make. It names neither mezzo's folder nor LibTorch's."""
    project = UserProject(scratch / "project", shell, generator="Unix Makefiles")
    with (project.folder / "CMakeLists.txt").open("a") as file:
        file.write("add_executable(original train.cpp)\ntarget_link_libraries(original torch)\n")
        # Without mezzo, the linker checks torch against a host's older NCCL, and fails.
        file.write("target_link_options(original PRIVATE LINKER:--allow-shlib-undefined)\n")
    said = project.configure(QUICK).stdout
    assert BUILDING in said
    assert re.search(r"runtime is built for LibTorch \S+ with CUDA, MPI, NCCL\n", said)
    project.build()
    return project


def files_in(folder):
    return [each for each in folder.rglob("*") if each.is_file()]


def files_of_wheel(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    return {name.split("/", 2)[2] for name in names if ".data/" in name and name[-1] != "/"}


def test_the_wheel_and_the_archive_have_the_same_files(wheel, unpacked):
    assert files_of_wheel(wheel) == {str(file.relative_to(unpacked)) for file in files_in(unpacked)}


def test_the_programs_run_and_take_only_glibc_from_the_host(unpacked):
    assert_programs_describe_themselves(unpacked)
    for program in (unpacked / "bin").iterdir():
        loaded = dict(re.findall(r"(\S+) => (.*)", run(["ldd", program]).stdout))
        assert "libstdc++.so.6" in loaded
        for name, place in loaded.items():
            assert GLIBC.search(name) or place.startswith(str(unpacked))


def test_no_file_needs_the_build_machine_or_a_newer_glibc_than_the_tag(unpacked, wheel):
    patchelf = program_in(ROOT / "packaging" / "portable" / "environment.yml", "patchelf")
    needed = set()
    for file in files_in(unpacked):
        contents = file.read_bytes()
        if contents.startswith(b"\x7fELF"):
            path = run([patchelf, "--print-rpath", file]).stdout
            assert all(folder.startswith("$ORIGIN") for folder in path.split(":")), file
            needed.update(map(int, re.findall(rb"\0GLIBC_2\.(\d+)", contents)))
        else:
            for folder in patchelf.parents[1], ROOT:
                assert f"{folder}/".encode() not in contents, file
    assert max(needed) <= int(re.search(r"manylinux_2_(\d+)", wheel.name)[1])


def test_the_tool_reads_the_clang_headers_beside_it(unpacked, scratch):
    marker = unpacked / "lib" / "mezzo" / "clang" / "include" / "only_in_the_archive.h"
    marker.touch()
    source = scratch / "headers.cpp"
    source.write_text(f"#include <{marker.name}>\n#include <stddef.h>\nsize_t size;\n")
    run([unpacked / "bin" / "mezzo-tidy", source, "--"], {"MEZZO_CACHE_DIR": str(scratch / "pch")})
    marker.unlink()


def test_the_tool_has_its_headers_for_cuda_sources(unpacked):
    def contents(folder):
        return {file.relative_to(folder): file.read_bytes() for file in files_in(folder)}

    packed = contents(unpacked / "share" / "mezzo" / "cuda-fallbacks")
    assert packed and packed == contents(ROOT / "tool" / "cuda-fallbacks")


def test_each_bundled_library_has_its_license_or_a_warning(unpacked, cpack_output):
    """The texts are gone once conda's package cache has been cleaned."""
    folder = unpacked / "share" / "doc" / "mezzo"
    assert (folder / "LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()
    listing = (folder / "third-party" / "FILES.txt").read_text()
    names = [library.name for library in (unpacked / "lib" / "mezzo" / "programs").iterdir()]
    assert any(name.startswith("libLLVM") for name in names)
    for name in [*names, "libhwy.so", "xxhash.h", "json.hpp", "rapidjson.h", "CLI11Config.cmake"]:
        package = re.search(rf"^{re.escape(name)}[.\d]*: (\S+)", listing, re.MULTILINE)
        assert package, name
        texts = list((folder / "third-party").glob(f"{package[1]}/*"))
        assert bool(texts) != (name in cpack_output)
    assert (folder / "third-party" / "libstdcxx").is_dir()


def test_a_project_converts_builds_and_trains_like_its_original(project, venv):
    original = run([project.program.with_name("original")], {}).stdout
    assert run([project.program], {"MEZZO_PRECISION": "fp32"}).stdout == original
    lowered = run([project.program], {"MEZZO_PRECISION": "bf16", "MEZZO_LOWER": "all"}).stdout
    assert lowered != original
    assert losses(lowered) == pytest.approx(losses(original), abs=0.05)
    assert_trains([venv / "bin" / "mezzo-run", "-n", "2", project.program])


def losses(printed):
    return [float(line.split()[1]) for line in printed.splitlines()]


def test_the_audit_finds_it_safe(project, venv, scratch):
    report = scratch / "audit.json"
    run([venv / "bin" / "mezzo-audit", "--json", report, "--", project.program])
    assert json.loads(report.read_text())["verdict"] == "safe"


def test_the_runtime_has_kernels_for_the_chosen_gpus(project, shell):
    runtime = project.folder / "build" / "mezzo-runtime" / "lib" / "libmezzo.so"
    assert b".nv_fatbin" in runtime.read_bytes()
    (log,) = Path(shell["MEZZO_CACHE_DIR"]).glob("runtimes/*.log")
    built = set(re.findall(r"code=sm_(\d+)", log.read_text()))
    chosen = re.findall(r"(\d+)\.(\d)", shell["TORCH_CUDA_ARCH_LIST"])
    assert built == {major + minor for major, minor in chosen}


def test_a_second_project_takes_the_runtime_from_the_cache(project, scratch, shell, venv, unpacked):
    """It differs in all that must not matter, and has mezzo from the archive."""
    second = UserProject(scratch / "second project", shell)
    options = ["-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_CXX_FLAGS=-Wall", "-DCMAKE_CXX_COMPILER=c++"]
    (torch,) = venv.glob("lib/python3*/site-packages/torch")
    options += [f"-Dmezzo_ROOT={unpacked}", f"-DCMAKE_PREFIX_PATH={torch}"]
    said = second.configure(QUICK, *options).stdout
    assert "mezzo: copying the runtime" in said and BUILDING not in said
    second.build()
    assert_trains([second.program])


def test_pkg_config_links_a_program(project, scratch, shell):
    pkg_config = program_in(ROOT / "test" / "tools-environment.yml", "pkg-config")
    folder = project.folder / "build" / "mezzo-runtime" / "lib" / "pkgconfig"
    flags = run(
        [pkg_config, "--cflags", "--libs", "mezzo"], {"PKG_CONFIG_PATH": str(folder)}
    ).stdout
    (scratch / "product.cpp").write_text(
        "#include <mezzo/mezzo.h>\n#include <iostream>\n"
        "int main() { mezzo::autocast([] {\n"
        "  std::cout << at::ones({2, 2}).mm(at::ones({2, 2})).scalar_type(); }); }\n"
    )
    run(["g++", "product.cpp", "-o", "product", *shlex.split(flags)], shell, scratch)
    variables = {"MEZZO_PRECISION": "bf16", "MEZZO_LOWER": "all"}
    assert run([scratch / "product"], variables).stdout == "BFloat16"


def test_a_program_needs_neither_the_cache_nor_the_wheel(project, shell, venv):
    loaded = run(["ldd", project.program], {"PATH": os.defpath}).stdout
    for library in "libmezzo", "libhwy":
        place = re.search(rf"{library}\.so\S* => (\S+)", loaded)[1]
        assert Path(place).is_relative_to(project.folder)
    for folder in shell["MEZZO_CACHE_DIR"], venv / "share", os.environ["CONDA_PREFIX"]:
        assert str(folder) not in loaded


def test_a_git_url_installs_the_same_files(scratch, host, repository, wheel):
    """The backend creates the environment that builds it, as on a new machine."""
    variables = {**host, "MEZZO_ENV_DIR": str(scratch / "environments")}
    venv = make_venv(scratch / "from git", variables, f"git+file://{repository}")
    assert_programs_describe_themselves(venv)
    assert not [name for name in files_of_wheel(wheel) if not (venv / name).is_file()]
