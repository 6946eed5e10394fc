from pathlib import Path

import pytest

STANDIN = Path(__file__).parents[1] / "lit" / "Inputs" / "standin" / "include"


def pytest_addoption(parser):
    parser.addoption("--tidy", type=Path, help="the mezzo-tidy to test")
    parser.addoption("--llvm", type=Path, help="the folder with clang-apply-replacements")


@pytest.fixture
def tidy(request, tmp_path, monkeypatch):
    """The start of a command, to be run in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return [request.config.getoption("--tidy"), "--config={}"]


@pytest.fixture
def flags():
    return ["-std=c++17", "-isystem", str(STANDIN)]
