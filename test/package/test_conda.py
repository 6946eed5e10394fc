"""The conda recipe, which takes conda-forge's newest LibTorch."""

import json
import os

import pytest
from user_project import JOBS, UserProject, assert_programs_describe_themselves, assert_trains, run

from scripts.environments import program_in, variables_alone_inside
from scripts.workspace import ROOT

ENVIRONMENT = """\
channels:
  - file://{channel}
  - conda-forge
  - nodefaults
dependencies:
  - mezzo
  - gxx=14
  - cmake
  - ninja
"""


@pytest.fixture(scope="module")
def channel(scratch, repository, ccache):
    """rattler-build runs the recipe's own tests too. Without optimization it is much quicker."""
    rattler = program_in(ROOT / "packaging" / "conda" / "environment.yml", "rattler-build")
    options = f"-DCMAKE_CXX_COMPILER_LAUNCHER={ccache} -DCMAKE_CXX_FLAGS_RELEASE=-O0"
    command = [rattler, "build", "--recipe", "packaging/conda", "--channel", "conda-forge"]
    command += ["--output-dir", scratch / "channel", "--no-build-id", "--package-format=conda:1"]
    run(command, {**os.environ, "MEZZO_CMAKE_ARGS": options, "CPU_COUNT": JOBS}, repository)
    return scratch / "channel"


@pytest.fixture(scope="module")
def shell(scratch, channel):
    """The variables of a new environment that has the package."""
    spec = scratch / "environment.yml"
    spec.write_text(ENVIRONMENT.format(channel=channel))
    return variables_alone_inside(spec, scratch / "environments")


@pytest.fixture(scope="module")
def prefix(scratch, shell):
    return scratch / shell["CONDA_PREFIX"]


def test_the_package_is_held_to_a_newer_libtorch_than_the_oldest(prefix):
    def record(name):
        (file,) = (prefix / "conda-meta").glob(f"{name}-[0-9]*.json")
        return json.loads(file.read_text())

    major, minor, *_ = map(int, record("libtorch")["version"].split("."))
    assert (major, minor) >= (2, 14)
    held = [need for need in record("mezzo")["depends"] if need.startswith("libtorch ")]
    assert any(f"<{major}.{minor + 1}" in need for need in held)


def test_the_programs_run(prefix):
    assert_programs_describe_themselves(prefix)


def test_a_project_converts_builds_and_trains(scratch, shell, prefix):
    project = UserProject(scratch / "project", shell)
    project.configure()
    project.build()
    assert_trains([project.program])
    assert_trains([prefix / "bin" / "mezzo-run", "-n", "2", project.program])
