"""The runtime's tests, and a converted program beside its original, with several LibTorches.

Each version but mezzo's own has an environment and a build folder, which later runs reuse.
"""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from scripts.environments import variables_alone_inside
from scripts.workspace import ROOT

HERE = Path(__file__).parent
OWN_VERSION = "2.10"
COMPILERS = {"2.3": "g++", "2.6": "clang++", OWN_VERSION: "g++", "2.16": "g++"}
OLD_ABI_VERSION = "2.3"
SUITES = ["runtime.cpu", "runtime.cpu.fused", "zero.cpu.3", "zero.store_group.2", "zero.jobs"]
TARGETS = [
    "mezzo_installed_targets",
    "mezzo_runtime_tests",
    "mezzo_zero_tests",
    "mezzo_zero_scenarios",
    "mezzo_zero_own_mpi",
]
JOBS = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(os.cpu_count()))


@dataclass
class Host:
    version: str
    variables: dict[str, str]
    options: list[str]

    def run(self, *command, **variables):
        result = subprocess.run(
            command, env=self.variables | variables, capture_output=True, text=True, check=False
        )
        assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
        return result

    def build(self, source, folder, options, targets):
        self.run("cmake", "-S", source, "-B", folder, "-G", "Ninja", *self.options, *options)
        self.run("cmake", "--build", folder, "-j", JOBS, "--target", *targets)


@pytest.fixture(scope="module", params=COMPILERS, ids=lambda version: f"v{version}")
def host(request):
    version = request.param
    compiler = COMPILERS[version]
    variables = dict(os.environ)
    if version != OWN_VERSION:
        variables = variables_alone_inside(HERE / f"{version}-environment.yml")
    prefix = Path(variables["CONDA_PREFIX"])
    options = [
        f"-DCMAKE_C_COMPILER={'gcc' if compiler == 'g++' else 'clang'}",
        f"-DCMAKE_CXX_COMPILER={compiler}",
        "-DCMAKE_BUILD_TYPE=Release",
        "-DCMAKE_CXX_FLAGS_RELEASE=-O0 -DNDEBUG",
        "-DTORCH_CUDA_ARCH_LIST=7.5",
    ]
    for torch in prefix.glob("lib/python3.12/site-packages/torch"):
        options.append(f"-DTorch_DIR={torch}/share/cmake/Torch")
        # Or LibTorch would take the headers of a toolkit that the machine has.
        options.append(f"-DCUDA_TOOLKIT_ROOT_DIR={prefix}/targets/x86_64-linux")
    return Host(version, variables | {"CUDA_VISIBLE_DEVICES": ""}, options)


def caching_options(version):
    """They let a new build folder, or another checkout, reuse what has been compiled."""
    ccache = shutil.which("ccache")
    options = [f"-DCMAKE_{language}_COMPILER_LAUNCHER={ccache}" for language in ("CXX", "CUDA")]
    if COMPILERS[version] == "clang++":
        options.append("-DCMAKE_CXX_FLAGS=-Xclang -fno-pch-timestamp")
    return [*options, "-DCMAKE_UNITY_BUILD_RELOCATABLE=ON"]


@pytest.fixture(scope="module")
def runtime_build(host, mezzo_build):
    if host.version == OWN_VERSION:
        return mezzo_build
    folder = mezzo_build / "libtorch" / host.version
    options = ["-DMEZZO_BUILD_TOOL=OFF", "-DMEZZO_BUILD_TESTS=ON", "-DCMAKE_INSTALL_LIBDIR=lib"]
    host.build(ROOT, folder, options + caching_options(host.version), TARGETS)
    return folder


@pytest.fixture(scope="module")
def prefix(host, mezzo_build, runtime_build, tmp_path_factory):
    """Has the tool of mezzo's own build, and this version's runtime."""
    folder = tmp_path_factory.mktemp("installed")
    for build in (mezzo_build, runtime_build):
        host.run("cmake", "--install", build, "--prefix", folder)
    return folder


@pytest.fixture(scope="module")
def programs(host, prefix, tmp_path_factory):
    project = shutil.copytree(HERE / "project", tmp_path_factory.mktemp("user") / "project")
    host.build(project, project / "build", [f"-Dmezzo_ROOT={prefix}"], ["all"])
    return project / "build"


def losses(result):
    return [float(line.split()[-1]) for line in result.stdout.splitlines() if "loss" in line]


@pytest.mark.parametrize("suite", SUITES)
def test_the_runtimes_tests_pass(host, runtime_build, suite):
    if host.version == OWN_VERSION:
        pytest.skip("these run as suites of their own")
    options = ["--output-on-failure", "--no-tests=error"]
    host.run("ctest", "--test-dir", runtime_build, *options, "-R", f"^{suite}$")


def test_the_version_and_the_abi_are_the_ones_meant(host, prefix):
    assert f"LibTorch {host.version}." in host.run(prefix / "bin" / "mezzo-run", "--version").stdout
    symbols = host.run("nm", "--dynamic", "--defined-only", prefix / "lib" / "libmezzo.so").stdout
    own = [line for line in symbols.splitlines() if " _ZN5mezzo" in line]
    assert any("__cxx11" in line for line in own) == (host.version != OLD_ABI_VERSION)


def test_a_group_that_is_added_through_the_base_class_keeps_its_options(host, programs):
    assert host.run(programs / "groups").stdout.split() == ["0.25", "0.5", "0.75"]


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_fp32_is_the_original(host, programs, optimizer):
    converted = host.run(programs / "converted", optimizer, MEZZO_PRECISION="fp32")
    assert converted.stdout == host.run(programs / "original", optimizer).stdout


@pytest.mark.parametrize("fusions", ["none", "always"])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_16_bits_train_like_the_original(host, programs, optimizer, precision, fusions):
    original = losses(host.run(programs / "original", optimizer))
    assert original[-1] < 0.7 * original[0], "the original must learn"
    settings = {"MEZZO_PRECISION": precision, "MEZZO_LOWER": "all", "MEZZO_FUSIONS": fusions}
    converted = losses(host.run(programs / "converted", optimizer, **settings))
    assert converted != original
    assert converted == pytest.approx(original, rel=0.03)


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_zero_trains_like_the_original(host, prefix, programs, optimizer, tmp_path):
    zero = {"stage": 3, "stage3_param_persistence_threshold": 0}
    config = tmp_path / "config.json"
    config.write_text(json.dumps({"bf16": {"enabled": True}, "zero_optimization": zero}))
    command = [prefix / "bin" / "mezzo-run", "-n", "2", programs / "converted", optimizer, "32"]
    converted = losses(host.run(*command, MEZZO_CONFIG=str(config), MEZZO_LOWER="all"))
    assert converted == pytest.approx(losses(host.run(programs / "original", optimizer)), rel=0.03)
