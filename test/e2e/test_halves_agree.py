"""The tool and the runtime share no code, but some of their lists must say the same."""

import re

from scripts.workspace import ROOT


def between(path, start, end):
    return (ROOT / path).read_text().split(start, 1)[1].split(end, 1)[0]


def test_the_tool_knows_every_op_that_the_runtime_lowers():
    lowered = between("runtime/src/region/op_rules.cpp", "add(Rule::lower", ");")
    products = between("matchers/torch/TorchApi.cpp", "{Api::Product", "}")
    names = set(re.findall(r'"(\w+)"', lowered))
    assert "addmm" in names
    assert names <= set(re.findall(r'"(\w+)"', products))


def test_the_runtime_upcasts_every_result_that_the_tool_accepts():
    accepted = between("matchers/torch/TorchTypes.cpp", "::canBeUpcast", "return llvm::all_of")
    header = (ROOT / "runtime/include/mezzo/upcast.h").read_text()
    upcast = set(re.findall(r"static void apply\((\w+::[\w:]+)", header))
    assert "std::tuple" in upcast
    assert set(re.findall(r'"([\w:]+)"', accepted)) == upcast


def names_after(path, markers):
    """The ops in the lists that the markers open. Module names and overloads are left out."""
    lists = "".join(between(path, marker, ");") for marker in markers)
    return set(re.findall(r'"([a-z_0-9]+)"', lists))


def test_what_the_tool_takes_for_fp32_is_never_16_bit_in_a_region():
    kinds = ["Wide", "Gather", "Reduction", "Strict", "Factory", "Range", "Like"]
    widened = names_after("matchers/torch/TensorOps.cpp", [f"Add(OpKind::{kind}," for kind in kinds])
    rules = ["lower", "follow", "arithmetic", "untouched"]
    kept = names_after("runtime/src/region/op_rules.cpp", [f"add(Rule::{rule}," for rule in rules])
    assert "softmax" in widened and "relu" in kept
    assert not widened & kept
