"""./dev, with a stand-in for the Python that creates its environments."""

import os
import shutil
import subprocess

import pytest

from scripts.environments import variables_alone_inside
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

# Keeps the specification that it was given, and is noisy on stdout, as installers are.
PYTHON = """#!/bin/sh
case "$1" in -*) exit 0 ;; esac
echo "solving"
mkdir -p "$3" && cp "$2" "$3/spec.yml"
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


@pytest.mark.parametrize(
    ("python", "message"),
    [
        (None, "needs Python 3.10 or later as python3, and found none"),
        ('[ "$1" = --version ] && echo Python 3.8.10', "and found Python 3.8.10"),
        ('[ "$2" != "import pip" ]', "python3 has no pip"),
    ],
)
def test_with_no_fit_python_it_says_what_to_install(dev, python, message):
    result = dev("test", programs={"python3": f"#!/bin/sh\n{python}"} if python else {})
    assert result.returncode == 1
    assert message in result.stderr


def test_run_sets_up_once_and_leaves_stdout_to_the_command(dev, tmp_path):
    first = dev("run", "printenv", "CONDA_PREFIX", programs={"python3": PYTHON})
    (environment,) = (tmp_path / ".cache" / "mezzo").glob("*/")
    assert first.stdout == f"{environment}\n"
    assert "solving" in first.stderr
    second = dev("run", "bash", "-c", "exit 7", programs={})
    assert (second.returncode, second.stderr) == (7, "")


def test_a_failed_set_up_is_tried_again(dev):
    assert dev("run", "cat", "/dev/null", programs={"python3": PYTHON + "exit 3"}).returncode == 1
    assert "solving" in dev("run", "cat", "/dev/null", programs={"python3": PYTHON}).stderr


def test_a_gpu_selects_the_cuda_environment(dev):
    programs = {"python3": PYTHON, "nvidia-smi": "#!/bin/sh\necho 'GPU 0: a card'"}
    spec = dev("run", "bash", "-c", 'cat "$CONDA_PREFIX/spec.yml"', programs=programs).stdout
    assert "\n  - cuda-nvcc\n" in spec
    assert "cpu_mkl" not in spec


def test_the_conda_package_is_built_in_an_environment_of_its_own(dev):
    rattler = 'mkdir "$3/bin"; cp "$(dirname "$0")/says" "$3/bin/rattler-build"\n'
    programs = {
        "python3": PYTHON + rattler,
        "says": '#!/bin/sh\necho "$@"; cat "${0%/bin/*}/spec.yml"',
    }
    result = dev("package", "--conda", "--variant", "libtorch_version=2.10.*", programs=programs)
    arguments, spec = result.stdout.split("\n", 1)
    assert arguments.startswith(f"build --recipe {ROOT}/packaging/conda --channel conda-forge ")
    assert arguments.endswith(" --variant libtorch_version=2.10.*")
    assert spec == (ROOT / "packaging" / "conda" / "environment.yml").read_text()


def create_environment(tmp_path, *dependencies):
    spec = tmp_path / "spec.yml"
    spec.write_text(f"channels: [conda-forge, nodefaults]\ndependencies: {list(dependencies)}\n")
    return variables_alone_inside(spec, tmp_path / "environments")


@pytest.mark.full
def test_a_real_environment_has_its_conda_and_pip_packages(tmp_path):
    variables = create_environment(tmp_path, "python=3.12.*=*_cpython", "pip", {"pip": ["pyyaml"]})
    where = ["python", "-c", "import yaml; print(yaml.__file__)"]
    assert subprocess.check_output(where, env=variables, text=True).startswith(str(tmp_path))


@pytest.mark.full
def test_a_package_that_cannot_be_had_is_named(tmp_path, capfd):
    with pytest.raises(SystemExit):
        create_environment(tmp_path, "zlib=999")
    assert "zlib 999" in capfd.readouterr().err
