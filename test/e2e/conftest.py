from collections import Counter

import pytest

pytest.register_assert_rewrite("lab")

from audits import Auditor  # noqa: E402
from lab import Lab, parameters_of, programs_of  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, action="append", help="test this generated program")
    parser.addoption("--clang", action="store_true", help="build the programs with Clang, not GCC")


def pytest_configure(config):
    config.addinivalue_line("markers", "uses(*programs): what a test needs beyond its parameters")


@pytest.fixture(scope="session")
def lab(request, mezzo_build):
    """Holds the programs of the selected tests, and no others."""
    programs = [program for test in request.session.items for program in programs_of(test)]
    devices = Counter(parameters_of(test).get("device", "cpu") for test in request.session.items)
    device = "cuda" if devices["cuda"] > devices["cpu"] else "cpu"
    lab = Lab(mezzo_build, programs, device, request.config.getoption("--clang"))
    yield lab
    lab.close()


@pytest.fixture
def auditor(request, lab, tmp_path):
    """The quick tests do without the runs that profile."""
    return Auditor(lab, tmp_path, profiles=request.node.get_closest_marker("full") is not None)
