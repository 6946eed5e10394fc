"""The pages on serving a model and on extension modules, with the files that they show."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from manual import DOCS, blocks, quotation

from scripts.environments import program_in
from scripts.workspace import ROOT

HERE = Path(__file__).parent


def shown(page, language):
    return [each.text for each in blocks((DOCS / page).read_text()) if each.language == language]


@pytest.fixture(scope="module")
def shell(mezzo_build):
    """Runs commands for a reader who has mezzo and Python's torch, and returns their output."""
    prefix = program_in(HERE / "python-environment.yml", "python").parents[1]
    tools = program_in(ROOT / "test" / "tools-environment.yml", "pkg-config").parent
    variables = os.environ | {
        "PATH": f"{mezzo_build}/bin:{prefix}/bin:{os.environ['PATH']}:{tools}",
        "CMAKE_PREFIX_PATH": f"{prefix}:{mezzo_build}",
        "PKG_CONFIG_PATH": f"{mezzo_build}/lib/pkgconfig",
        "CXX": shutil.which("g++"),
        "CXXFLAGS": "",
    }

    def run(commands, folder, precision="bf16"):
        result = subprocess.run(
            ["bash", "-e", "-c", commands],
            cwd=folder,
            env=variables | {"MEZZO_PRECISION": precision},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert result.returncode == 0, result.stdout
        return result.stdout

    return run


def numbers_in(output):
    return [float(line) for line in re.findall(r"^\d[\d.e+-]*$", output, re.MULTILINE)]


def test_the_server_answers_as_python_does(shell, tmp_path):
    for name, language in {"serve.cpp": "cpp", "CMakeLists.txt": "cmake"}.items():
        (tmp_path / name).write_text(*shown("serving.md", language))

    def export(kind):
        return numbers_in(shell(f"python {HERE}/served_models.py {kind} model.pt", tmp_path))

    wanted = export("scripted")
    assert len(wanted) == 8
    served = numbers_in(shell(*shown("serving.md", "sh"), tmp_path))
    exact = numbers_in(shell("build/serve model.pt", tmp_path, "fp32"))
    assert served == pytest.approx(wanted, rel=0.01)
    assert exact == pytest.approx(wanted, rel=1e-6)
    assert served != pytest.approx(wanted, rel=1e-6)

    for kind in ["traced", "frozen", "forking"]:
        wanted = export(kind)
        for precision in ["bf16", "fp16"]:
            served = numbers_in(shell("build/serve model.pt", tmp_path, precision))
            assert served == pytest.approx(wanted, rel=0.01)

    wanted = export("sensitive")
    output = shell("build/serve model.pt", tmp_path)
    assert quotation(*shown("serving.md", "text")).search(output)
    assert numbers_in(output) == pytest.approx(wanted, rel=0.01)
    unchecked = numbers_in(shell("MEZZO_LOWER=all build/serve model.pt", tmp_path))
    assert unchecked != pytest.approx(wanted, rel=0.01)


# A model that calls Python between its layers, for extension_checks.py.
WITH_CALLBACK = """\
struct Calling : nn::Module {
  nn::Linear first{256, 512}, second{512, 512};
  torch::Tensor forward(const torch::Tensor& x, const py::function& between) {
    return second(between(first(x)).cast<torch::Tensor>());
  }
};
PYBIND11_MODULE(trainer, module) {
  module.def("calling", [](torch::Tensor x, py::function f) { return Calling().forward(x, f); });
  module.def("weights", [](Trainer& trainer) { return trainer.model->parameters(); });
"""


@pytest.mark.parametrize(("way", "folder"), [(0, "build"), (1, "converted")])
def test_the_extension_trains_as_python_does(way, folder, shell, tmp_path):
    page = "python-extension.md"
    (source,), (cmake,) = shown(page, "cpp"), shown(page, "cmake")
    source = source.replace("PYBIND11_MODULE(trainer, module) {\n", WITH_CALLBACK)
    train, build = shown(page, "python")
    files = {"trainer.cpp": source, "CMakeLists.txt": cmake, "train.py": train, "build.py": build}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert "correct: 1.0" in shell(shown(page, "sh")[way], tmp_path)
    for precision in ["fp32", "bf16", "fp16"]:
        shell(f"PYTHONPATH={folder} python {HERE}/extension_checks.py", tmp_path, precision)
