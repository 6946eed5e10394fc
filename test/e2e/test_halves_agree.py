"""The tool opens a region only around results that the runtime can upcast."""

import re

from scripts.workspace import ROOT


def between(path, start, end):
    return (ROOT / path).read_text().split(start, 1)[1].split(end, 1)[0]


def test_the_runtime_upcasts_every_result_that_the_tool_accepts():
    accepted = between("matchers/torch/TorchTypes.cpp", "::canBeUpcast", "return llvm::all_of")
    header = (ROOT / "runtime/include/mezzo/upcast.h").read_text()
    upcast = set(re.findall(r"static void apply\((\w+::[\w:]+)", header))
    assert "std::tuple" in upcast
    assert set(re.findall(r'"([\w:]+)"', accepted)) == upcast
