"""./dev, with stand-ins for the package managers."""

import os
import shutil
import subprocess

import pytest

from scripts.workspace import ROOT

TOOLS = [
    "bash",
    "cat",
    "cksum",
    "cp",
    "cut",
    "dirname",
    "grep",
    "mkdir",
    "printenv",
    "rm",
    "sed",
    "touch",
]

# Keeps the specification that it was given, and is noisy on stdout, as real managers are.
MANAGER = """#!/bin/sh
echo "solving"
mkdir -p "$5" && cp "$7" "$5/spec.yml"
"""


@pytest.fixture
def dev(tmp_path):
    path = tmp_path / "bin"
    path.mkdir()
    for tool in TOOLS:
        os.symlink(shutil.which(tool), path / tool)

    def call(*arguments, programs):
        for name, text in programs.items():
            (path / name).write_text(text)
            (path / name).chmod(0o755)
        environment = {"PATH": str(path), "HOME": str(tmp_path)}
        return subprocess.run(
            [ROOT / "dev", *arguments], env=environment, capture_output=True, text=True, check=False
        )

    return call


def test_with_no_package_manager_it_says_what_to_install(dev):
    result = dev("test", programs={})
    assert result.returncode == 1
    assert "micromamba, mamba or conda" in result.stderr


@pytest.mark.parametrize("manager", ["micromamba", "mamba", "conda"])
def test_run_sets_up_once_and_leaves_stdout_to_the_command(dev, tmp_path, manager):
    first = dev("run", "printenv", "CONDA_PREFIX", programs={manager: MANAGER})
    (environment,) = (tmp_path / ".cache" / "mezzo").glob("*/")
    assert first.stdout == f"{environment}\n"
    assert "solving" in first.stderr
    second = dev("run", "bash", "-c", "exit 7", programs={})
    assert (second.returncode, second.stderr) == (7, "")


def test_a_failed_set_up_is_tried_again(dev):
    assert dev("run", "cat", "/dev/null", programs={"conda": "#!/bin/sh\nexit 3"}).returncode == 1
    assert "solving" in dev("run", "cat", "/dev/null", programs={"conda": MANAGER}).stderr


def test_a_gpu_selects_the_cuda_environment(dev):
    programs = {"conda": MANAGER, "nvidia-smi": "#!/bin/sh\necho 'GPU 0: a card'"}
    spec = dev("run", "bash", "-c", 'cat "$CONDA_PREFIX/spec.yml"', programs=programs).stdout
    assert "\n  - cuda-nvcc\n" in spec
    assert "cpu_mkl" not in spec


def test_the_conda_package_is_built_in_an_environment_of_its_own(dev):
    rattler = 'mkdir "$5/bin"; cp "$(dirname "$0")/says" "$5/bin/rattler-build"\n'
    programs = {
        "conda": MANAGER + rattler,
        "says": '#!/bin/sh\necho "$@"; cat "${0%/bin/*}/spec.yml"',
    }
    result = dev("package", "--conda", "--variant", "libtorch_version=2.10.*", programs=programs)
    arguments, spec = result.stdout.split("\n", 1)
    assert arguments.startswith(f"build --recipe {ROOT}/packaging/conda --channel conda-forge ")
    assert arguments.endswith(" --variant libtorch_version=2.10.*")
    assert spec == (ROOT / "packaging" / "environment.yml").read_text()
