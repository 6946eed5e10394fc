from pathlib import Path

import pytest

pytest.register_assert_rewrite("reader")


def pytest_addoption(parser):
    parser.addoption("--mezzo-build", type=Path, required=True, help="mezzo's build folder")


@pytest.fixture(scope="session")
def mezzo_build(request):
    return request.config.getoption("--mezzo-build").resolve()
