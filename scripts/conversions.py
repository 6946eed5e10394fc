"""What mezzo-tidy did to a program, kept for a host that has no mezzo-tidy.

The GPU kit has a folder with each program's converted files, and what the tool printed.
"""

import json
import shutil
import subprocess
from pathlib import Path

FOLDER = "converted"
Result = subprocess.CompletedProcess[str]


def record(store: Path, program: Path, action: str, result: Result) -> None:
    """`program` is the folder of its files, and `action` the flag, such as `--fix`."""
    shutil.copytree(program, store / program.name, dirs_exist_ok=True)
    printed = [text.replace(f"{program.parent}/", "") for text in (result.stdout, result.stderr)]
    (store / f"{program.name}{action}.json").write_text(json.dumps(printed))


def replay(store: Path, program: Path, action: str) -> Result:
    printed = store / f"{program.name}{action}.json"
    if not printed.exists():
        cause = f"there is no mezzo-tidy, and {store} has no {action} of {program.name}\n"
        return subprocess.CompletedProcess([], 1, "", cause)
    if action == "--fix":
        for file in (store / program.name).iterdir():
            if (program / file.name).read_bytes() != file.read_bytes():
                shutil.copyfile(file, program / file.name)
    return subprocess.CompletedProcess([], 0, *json.loads(printed.read_text()))
