"""The folders that the kit writes: itself, and its output."""

import filecmp
import shutil
import sys
from pathlib import Path


def claim(folder: Path, mark: str) -> Path:
    """Makes the folder, or takes one that is empty or has the file `mark`, which it returns. Any
    other may hold the user's files, so it exits."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / mark).exists() and any(folder.iterdir()):
            sys.exit(f"kit: {folder} holds other files. Name a new or empty folder.")
        (folder / mark).touch()
    except OSError as error:
        sys.exit(f"kit: cannot write to {folder}: {error.strerror}. Name another folder.")
    return folder / mark


def update_copy(original: Path, copy: Path) -> bool:
    """Touches only the files that differ, so that Ninja rebuilds no more than it must however the
    kit was copied here. Returns whether there were any."""
    wanted, present = files_in(original), files_in(copy)
    for name in present - wanted:
        (copy / name).unlink()
    same = {name for name in wanted & present if filecmp.cmp(original / name, copy / name, False)}
    for name in wanted - same:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(original / name, copy / name)
    return same != wanted | present


def files_in(folder: Path) -> set[Path]:
    files = (file.relative_to(folder) for file in folder.rglob("*") if file.is_file())
    return {file for file in files if "__pycache__" not in file.parts}
