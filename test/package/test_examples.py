"""examples/ as a project of its own, against a plain installation."""

import shutil

from user_project import assert_trains, run

from scripts.workspace import ROOT


def test_the_examples_project_converts_as_cxx20(tmp_path, mezzo_build):
    prefix, project = tmp_path / "prefix", tmp_path / "my examples"
    run(["cmake", "--install", mezzo_build, "--prefix", prefix])
    shutil.copytree(ROOT / "examples", project)
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_CXX_COMPILER=g++"]
    run(["cmake", "-B", "build", "-G", "Ninja", "-DCMAKE_CXX_STANDARD=20", *options], cwd=project)
    run(
        [prefix / "bin" / "mezzo-tidy", "-p", "build", "--fix", "lstm_batch/train.cpp"], cwd=project
    )
    run(["cmake", "--build", "build", "--target", "lstm_batch", "engine"], cwd=project)
    assert_trains([project / "build" / "lstm_batch"])
