"""The CPack archive of the build folder, unpacked on a host that lacks what built it."""

import os
import re
import shlex
import tarfile
from pathlib import Path

import pytest
from user_project import UserProject, assert_programs_describe_themselves, assert_trains, run

from scripts.environments import program_in, variables_alone_inside
from scripts.workspace import ROOT

GLIBC = re.compile(r"ld-linux|lib(c|m|dl|rt|pthread|resolv|util)\.so")
PATCHELF = ROOT / "packaging" / "environment.yml", "patchelf"


@pytest.fixture(scope="module")
def cpack_output(scratch, mezzo_build):
    path = f"{os.environ['PATH']}:{program_in(*PATCHELF).parent}"
    command = ["cpack", "--config", mezzo_build / "CPackConfig.cmake", "-B", scratch / "packages"]
    return run(command, {**os.environ, "PATH": path}).stderr


@pytest.fixture(scope="module")
def prefix(scratch, cpack_output):
    (archive,) = (scratch / "packages").glob("mezzo-*-libtorch2.10-*-linux-*.tar.gz")
    with tarfile.open(archive) as contents:
        contents.extractall(scratch, filter="data")
    return (scratch / archive.name.removesuffix(".tar.gz")).rename(scratch / "moved mezzo")


@pytest.fixture(scope="module")
def shell():
    return variables_alone_inside(Path(__file__).with_name("oldest-environment.yml"))


def test_the_programs_run(prefix):
    assert_programs_describe_themselves(prefix)


def test_the_programs_take_only_glibc_from_the_host(prefix):
    for program in (prefix / "bin").iterdir():
        loaded = dict(re.findall(r"(\S+) => (.*)", run(["ldd", program]).stdout))
        assert "libstdc++.so.6" in loaded
        for name, place in loaded.items():
            assert GLIBC.search(name) or place.startswith(str(prefix))


def test_nothing_points_to_where_it_was_built(prefix, mezzo_build):
    for file in (each for each in prefix.rglob("*") if each.is_file()):
        contents = file.read_bytes()
        if contents.startswith(b"\x7fELF"):
            path = run([program_in(*PATCHELF), "--print-rpath", file]).stdout
            assert all(folder.startswith("$ORIGIN") for folder in path.split(":")), file
        else:
            for folder in os.environ["CONDA_PREFIX"], str(mezzo_build), f"{ROOT}/":
                assert folder.encode() not in contents, file


def test_the_tool_reads_the_clang_headers_beside_it(prefix, scratch):
    (headers,) = prefix.glob("lib/clang/*/include")
    (headers / "only_in_the_archive.h").touch()
    source = scratch / "headers.cpp"
    source.write_text("#include <only_in_the_archive.h>\n#include <stddef.h>\nsize_t size;\n")
    run([prefix / "bin" / "mezzo-tidy", source, "--"], {"MEZZO_CACHE_DIR": str(scratch / "cache")})


def test_each_bundled_library_has_its_license_or_a_warning(prefix, cpack_output):
    """The texts are gone once conda's package cache has been cleaned."""
    folder = prefix / "share" / "doc" / "mezzo"
    assert (folder / "LICENSE").read_bytes() == (ROOT / "LICENSE").read_bytes()
    listing = (folder / "third-party" / "FILES.txt").read_text()
    libraries = list(prefix.glob("lib/mezzo/*/*"))
    assert any(library.name.startswith("libLLVM") for library in libraries)
    for library in libraries:
        package = re.search(rf"^{re.escape(library.name)}[.\d]*: (\S+)", listing, re.MULTILINE)
        assert package, library
        texts = list((folder / "third-party").glob(f"{package[1]}/*"))
        assert bool(texts) != (library.name in cpack_output)
    assert (folder / "third-party" / "libstdcxx").is_dir()


def test_a_project_converts_builds_and_trains(prefix, scratch, shell):
    project = UserProject(scratch / "project", shell)
    project.configure(f"-Dmezzo_ROOT={prefix}")
    project.build()
    assert_trains([project.program])
    assert_trains([prefix / "bin" / "mezzo-run", "-n", "2", project.program])
    assert os.environ["CONDA_PREFIX"] not in run(["ldd", project.program]).stdout


def test_pkg_config_links_a_program(prefix, scratch, shell):
    pkg_config = program_in(ROOT / "test" / "tools-environment.yml", "pkg-config")
    torch = f"--define-variable=torch_prefix={shell['CONDA_PREFIX']}"
    variables = {**shell, "PKG_CONFIG_PATH": str(prefix / "lib" / "pkgconfig")}
    flags = run([pkg_config, torch, "--cflags", "--libs", "mezzo"], variables).stdout
    (scratch / "product.cpp").write_text(
        "#include <mezzo/mezzo.h>\n#include <iostream>\n"
        "int main() { mezzo::autocast([] {\n"
        "  std::cout << at::ones({2, 2}).mm(at::ones({2, 2})).scalar_type(); }); }\n"
    )
    run(["g++", "product.cpp", "-o", "product", *shlex.split(flags)], shell, scratch)
    variables = {"MEZZO_PRECISION": "bf16", "MEZZO_LOWER": "all"}
    assert run([scratch / "product"], variables).stdout == "BFloat16"
