import pytest

pytest.register_assert_rewrite("lab")

from audits import Auditor  # noqa: E402
from lab import Lab, Program  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--seed", type=int, action="append", help="test this generated program")


def pytest_configure(config):
    config.addinivalue_line("markers", "uses(*programs): what a test needs beyond its parameters")


def programs_of(test):
    values = list(test.callspec.params.values()) if hasattr(test, "callspec") else []
    values += [program for mark in test.iter_markers("uses") for program in mark.args]
    return [value for value in values if isinstance(value, Program)]


@pytest.fixture(scope="session")
def lab(request, mezzo_build):
    """Holds the programs of the selected tests, and no others."""
    programs = [program for test in request.session.items for program in programs_of(test)]
    lab = Lab(mezzo_build, programs)
    yield lab
    lab.close()


@pytest.fixture
def auditor(lab, tmp_path):
    return Auditor(lab, tmp_path)
