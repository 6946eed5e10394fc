from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption("--mezzo-build", type=Path, default="build", help="mezzo's build folder")


@pytest.fixture(scope="session")
def mezzo_build(request):
    return request.config.getoption("--mezzo-build").resolve()
