"""What `./dev gpu-kit` makes."""

import os
import shutil
import subprocess
import sys

import pytest

from scripts.workspace import ROOT


def make(mezzo_build, folder):
    command = [sys.executable, ROOT / "test/kit/make.py", "--build-dir", mezzo_build, folder]
    variables = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run(command, env=variables, capture_output=True, text=True, check=False)


@pytest.fixture(scope="module")
def kit(mezzo_build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("kit")
    result = make(mezzo_build, folder)
    assert result.returncode == 0, result.stderr
    return folder


def test_it_is_small_and_points_to_nothing_outside_itself(kit, mezzo_build):
    files = [file for file in kit.rglob("*") if file.is_file()]
    assert sum(file.lstat().st_size for file in files) < 40e6
    for file in files:
        assert file.resolve().is_relative_to(kit)
        for folder in os.environ["CONDA_PREFIX"], str(mezzo_build), f"{ROOT}/":
            assert folder.encode() not in file.read_bytes(), file


@pytest.mark.parametrize(
    "file",
    [
        "converted/train.cpp",
        "convnet_converted/train.cpp",
        "losses_converted/losses.cpp",
        "plain/plain.cpp",
    ],
)
def test_its_programs_are_converted(kit, file):
    assert "mezzo::autocast" in (kit / "source" / "converted" / file).read_text()


def test_its_pytest_needs_nothing_but_python(kit):
    variables = {"PYTHONPATH": str(kit / "libraries" / "site-packages")}
    subprocess.run([sys.executable, "-BS", "-m", "pytest", "--version"], env=variables, check=True)


def test_a_python_without_torch_is_told_so(kit):
    variables = {**os.environ, "PYTHON": sys.executable}
    result = subprocess.run([kit / "run"], env=variables, capture_output=True, text=True)
    assert result.returncode == 1 and "pip install torch" in result.stderr


def test_a_folder_of_the_users_is_not_overwritten(mezzo_build, tmp_path):
    shutil.copytree(ROOT / "test" / "kit", tmp_path / "source" / "test" / "kit")
    result = make(mezzo_build, tmp_path)
    assert result.returncode == 1 and "holds other files" in result.stderr
    assert (tmp_path / "source").exists()
