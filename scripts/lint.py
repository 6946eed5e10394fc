"""Checks formatting, and runs clang-tidy, ruff, mypy and shellcheck."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts.workspace import ROOT

SOURCE_FOLDERS = ["examples", "kernels", "matchers", "rewrites", "runtime", "test", "tool"]
SHELL_SCRIPTS = ["dev", ".ci/run", "scripts/environment.sh"]
# The tool's test inputs are odd on purpose, and their columns matter.
NOT_LINTED = ROOT / "test" / "lit"
BATCHES = ROOT / "build" / "lint"

Command = list[str | Path]


def cxx_files(*suffixes: str) -> list[Path]:
    found = (file for folder in SOURCE_FOLDERS for file in (ROOT / folder).rglob("*"))
    return sorted(
        file
        for file in found
        if file.suffix in suffixes and not file.is_relative_to(NOT_LINTED)
        if "build" not in file.relative_to(ROOT).parts
    )


def flags_of(command: str) -> list[str]:
    """The flags of a GCC command that decide what a file means."""
    words = shlex.split(command)
    flags = [word for word in words if word.startswith(("-I", "-D", "-std", "-fopenmp"))]
    return flags + [f"-isystem{words[i + 1]}" for i, word in enumerate(words) if word == "-isystem"]


def batch_text(files: list[Path]) -> str:
    """One source that includes all the files. Each `main` gets a namespace of its own."""
    lines = []
    for index, file in enumerate(files):
        text = file.read_text()
        include = f'#include "{file}"  // NOLINT(bugprone-suspicious-include)'
        if "int main(" not in text:
            lines.append(include)
            continue
        lines += re.findall(r"^#include .*", text, re.MULTILINE)
        lines += [f"namespace program{index} {{", include, "}"]
    return "\n".join(lines)


def sources_of(compiled: Path) -> list[Path]:
    """The files of a unity build's batch, or else the file itself."""
    if compiled.parent.name != "Unity":
        return [compiled]
    return [Path(name) for name in re.findall(r'#include "(.*)"', compiled.read_text())]


def clang_tidy_commands() -> list[Command]:
    """LibTorch's and Clang's headers take most of a minute, so each target reads them once."""
    database = json.loads((ROOT / "build" / "compile_commands.json").read_text())
    entries = {file: entry for entry in database for file in sources_of(Path(entry["file"]))}
    batches: dict[str, list[Path]] = defaultdict(list)
    flags: dict[str, list[str]] = defaultdict(list)
    for file in cxx_files(".cpp"):
        entry = entries.get(file)
        if entry is None:
            # Examples and test programs are built by projects of their own.
            batches["programs"].append(file)
            flags["programs"] += [f"-I{file.parent}"]
            continue
        target = re.findall(r"CMakeFiles/([^/]+)\.dir", entry["command"])[0]
        # Highway includes its source file again for each instruction set.
        name = file.stem if "kernels" in file.parts else target
        batches[name].append(file)
        if "int main(" in file.read_text():
            flags[name].append(f"-iquote{file.parent}")
        flags[name] += [flag for flag in flags_of(entry["command"]) if flag not in flags[name]]
    flags["programs"] += flags["mezzo_runtime_objects"]

    BATCHES.mkdir(exist_ok=True)
    commands: list[Command] = []
    prefix = Path(os.environ["CONDA_PREFIX"])
    for name, files in sorted(batches.items(), key=lambda batch: -len(batch[1])):
        source = files[0]
        if len(files) > 1:
            source = BATCHES / f"{name}.cpp"
            source.write_text(batch_text(files))
        tidy: Command = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
        if name == "programs":
            # They are written as users write, and index tensors with size_t.
            tidy.append("--checks=-bugprone-narrowing-conversions")
        commands.append([*tidy, source, "--", *flags[name], f"-isystem{prefix / 'include'}", "-w"])
    return commands


def passes(command: Command) -> bool:
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(f"{result.stdout}{result.stderr}lint: {command[0]} failed", flush=True)
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument("--fix", action="store_true", help="only reformat the files")
    formatted = cxx_files(".h", ".cpp", ".cu")
    if parser.parse_args().fix:
        commands: list[Command] = [
            ["clang-format", "-i", *formatted],
            ["ruff", "format"],
            ["ruff", "check", "--fix"],
        ]
        results = [passes(command) for command in commands]
    else:
        commands = [
            ["clang-format", "--dry-run", "--Werror", *formatted],
            ["ruff", "format", "--check"],
            ["ruff", "check"],
            ["mypy"],
            ["shellcheck", "--external-sources", *SHELL_SCRIPTS],
            *clang_tidy_commands(),
        ]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            results = list(pool.map(passes, commands))
    print(f"lint: {sum(results)} of {len(results)} checks are clean")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
