"""The ways to build and use mezzo without ./dev. Slow: each one compiles from nothing."""

import os
import shutil
import subprocess

from scripts.workspace import ROOT, Workspace, run_quietly

JOBS = str(os.cpu_count())


def build_and_install(folder, *options):
    compilers = [
        f"-DCMAKE_{name}_COMPILER={shutil.which(tool)}"
        for name, tool in [("C", "gcc"), ("CXX", "g++")]
    ]
    run_quietly(["cmake", "-S", ROOT, "-B", folder / "build", "-G", "Ninja", *compilers, *options])
    run_quietly(["cmake", "--build", folder / "build", "--parallel", JOBS])
    run_quietly(["cmake", "--install", folder / "build", "--prefix", folder / "prefix"])
    return folder / "prefix"


def train_in_bf16(program):
    result = subprocess.run(
        [program],
        env={**os.environ, "MEZZO_PRECISION": "bf16"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert "precision bf16" in result.stderr
    losses = [float(line.split()[1]) for line in result.stdout.splitlines()]
    assert losses[-1] < 0.5 * losses[0]


def test_the_tool_builds_without_libtorch(tmp_path):
    prefix = build_and_install(
        tmp_path,
        "-DMEZZO_BUILD_RUNTIME=OFF",
        "-DCMAKE_DISABLE_FIND_PACKAGE_Torch=ON",
        "-DCMAKE_BUILD_TYPE=None",
    )
    assert "mezzo-scale-backward" in run_quietly([prefix / "bin" / "mezzo-tidy", "--list-checks"])


def test_the_runtime_builds_without_llvm_or_highway(tmp_path, mezzo_build):
    prefix = build_and_install(
        tmp_path,
        "-DMEZZO_BUILD_TOOL=OFF",
        "-DCMAKE_DISABLE_FIND_PACKAGE_LLVM=ON",
        "-DCMAKE_DISABLE_FIND_PACKAGE_hwy=ON",
        "-DCMAKE_BUILD_TYPE=None",
    )
    assert [program.name for program in (prefix / "bin").iterdir()] == ["mezzo-run"]

    # As on a GPU host with no LLVM: converted elsewhere, built against this runtime.
    workspace = Workspace(tmp_path / "project", tmp_path / "build")
    workspace.tidy = mezzo_build / "bin" / "mezzo-tidy"
    workspace.add("convnet", [ROOT / "examples" / "convnet" / "train.cpp"], "mezzo::runtime")
    workspace.configure()
    workspace.convert("convnet")
    workspace.build()
    train_in_bf16(workspace.program("convnet"))


def test_the_examples_project_converts_as_cxx20(tmp_path, mezzo_build):
    prefix, project = tmp_path / "prefix", tmp_path / "my examples"
    run_quietly(["cmake", "--install", mezzo_build, "--prefix", prefix])
    shutil.copytree(ROOT / "examples", project)
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DCMAKE_CXX_COMPILER={shutil.which('g++')}"]
    run_quietly(
        ["cmake", "-B", "build", "-G", "Ninja", "-DCMAKE_CXX_STANDARD=20", *options], project
    )
    tidy = prefix / "bin" / "mezzo-tidy"
    run_quietly([tidy, "-p", "build", "--fix", "lstm_batch/train.cpp"], project)
    run_quietly(["cmake", "--build", "build", "--target", "lstm_batch", "engine"], project)
    train_in_bf16(project / "build" / "lstm_batch")
