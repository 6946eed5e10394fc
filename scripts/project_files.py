"""Finds the project's files by language, so that a new folder is linted from its first day."""

import os
import re
from pathlib import Path

CXX_SUFFIXES = (".h", ".cpp", ".cu", ".def")


def is_ours(folder: Path, root: Path) -> bool:
    """Build trees, environments and the hidden folders of tools hold what others wrote."""
    if folder.name.startswith(".") and folder.name != ".ci":
        return False
    if folder.name == "build" or (folder.parent == root and folder.name.startswith("build")):
        return False
    marks = ("CMakeCache.txt", "pyvenv.cfg", "conda-meta")
    return not any((folder / mark).exists() for mark in marks)


def project_files(root: Path) -> list[Path]:
    """It does not ask git, so that it works in an unpacked archive too."""
    files: list[Path] = []
    for parent, folders, names in os.walk(root):
        folders[:] = [name for name in folders if is_ours(Path(parent, name), root)]
        files += (Path(parent, name) for name in names if Path(parent, name).is_file())
    return sorted(files)


def is_script(file: Path, interpreter: bytes) -> bool:
    if file.suffix:
        return False
    with file.open("rb") as stream:
        return re.match(rb"#!.*\b" + interpreter + rb"\b", stream.readline(100)) is not None


def cxx_files(files: list[Path]) -> list[Path]:
    """Without the tool's test inputs, which are odd on purpose, and whose columns matter."""
    return [f for f in files if f.suffix in CXX_SUFFIXES and "/test/lit/" not in f.as_posix()]


def python_files(files: list[Path]) -> list[Path]:
    return [file for file in files if file.suffix == ".py" or is_script(file, rb"python3?")]


def shell_files(files: list[Path]) -> list[Path]:
    return [file for file in files if file.suffix == ".sh" or is_script(file, rb"(ba)?sh")]
