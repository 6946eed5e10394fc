"""Each check's file points to the functions that apply its rule. The pointers must stay true."""

import re

import pytest

from scripts.workspace import ROOT

CHECKS = ROOT / "rewrites" / "checks"
NAMES = re.findall(r"CheckId::(\w+)", (CHECKS / "CheckTable.cpp").read_text())


@pytest.mark.parametrize("name", NAMES)
def test_a_check_points_to_functions_that_exist(name):
    text = (CHECKS / f"{name}Check.cpp").read_text()
    pointers = re.findall(r"^//.* (\S+\.cpp): (.*)", text, re.MULTILINE)
    assert {path.split("/")[0] for path, _ in pointers} == {"matchers", "rewrites"}
    for path, functions in pointers:
        for function in functions.split(", "):
            assert re.search(rf"\b{function}\(", (ROOT / path).read_text()), (path, function)
