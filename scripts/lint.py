"""Checks formatting and includes, and runs clang-tidy, ruff, mypy and shellcheck."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import tomllib
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from scripts import confinement, layers
from scripts.environments import program_in
from scripts.project_files import cxx_files, project_files, python_files, shell_files
from scripts.workspace import ROOT

Command = list[str | Path]

# The project's own build compiles every source in these, if it has CUDA.
BUILT_HERE = ["runtime", "kernels/cuda", "test/kernels/fused_cuda"]


def flags_of(command: str) -> list[str]:
    """The flags of a GCC command that decide what a file means."""
    words = shlex.split(command)
    flags = [word for word in words if word.startswith(("-I", "-D", "-std", "-fopenmp"))]
    # conda's compilers get CUDA's headers with -I, as if they were the project's.
    of_conda = f"-I{os.environ['CONDA_PREFIX']}/"
    flags = [f"-isystem{flag[2:]}" if flag.startswith(of_conda) else flag for flag in flags]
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


def readers_of(header: Path, sources: list[Path]) -> list[Path]:
    """The sources that include a header, with its own source first."""
    include = re.compile(rf'^#include ["<](.*/)?{re.escape(header.name)}[">]', re.MULTILINE)
    readers = [source for source in sources if include.search(source.read_text())]
    return sorted(readers, key=lambda s: (s.parent != header.parent, s.stem != header.stem))


def environment_flags() -> list[str]:
    """clang-tidy is installed elsewhere, and must read the headers that the build reads."""
    prefix = Path(os.environ["CONDA_PREFIX"])
    sysroot = subprocess.check_output([prefix / "bin" / "g++", "-print-sysroot"], text=True).strip()
    return [f"--gcc-toolchain={prefix}", f"--sysroot={sysroot}", f"-isystem{prefix / 'include'}"]


def clang_tidy_commands(chosen: list[Path], build: Path, scratch: Path) -> list[Command]:
    """LibTorch's and Clang's headers are slow to parse, so each target reads them once."""
    sources = [file for file in cxx_files(project_files(ROOT)) if file.suffix == ".cpp"]
    # A stand-in for a library defines that library's names, so it compiles only in its own test.
    sources = [file for file in sources if "standin" not in file.relative_to(ROOT).parts]
    wanted = set(chosen).intersection(sources)
    for header in (file for file in chosen if file.suffix == ".h"):
        readers = readers_of(header, sources)
        if wanted.isdisjoint(readers):
            wanted.update(readers[:1])

    database = json.loads((build / "compile_commands.json").read_text())
    entries = {file: entry for entry in database for file in sources_of(Path(entry["file"]))}
    batches: dict[str, list[Path]] = defaultdict(list)
    flags: dict[str, list[str]] = defaultdict(list)
    for file in sources:
        entry = entries.get(file)
        if entry is None and any(file.is_relative_to(ROOT / part) for part in BUILT_HERE):
            continue  # It needs CUDA, and this build has none.
        if entry is None:
            # Examples and test programs are built by projects of their own.
            batches["programs"].append(file)
            flags["programs"] += [f"-I{file.parent}"]
            continue
        target = re.findall(r"CMakeFiles/([^/]+)\.dir", entry["command"])[0]
        # Highway includes its source file again for each instruction set.
        name = file.stem if "kernels" in file.parts and "fused_cuda" not in target else target
        batches[name].append(file)
        if "int main(" in file.read_text():
            flags[name].append(f"-iquote{file.parent}")
        flags[name] += [flag for flag in flags_of(entry["command"]) if flag not in flags[name]]
    flags["programs"] += flags["mezzo_runtime_objects"]

    commands: list[Command] = []
    program = program_in(ROOT / "scripts" / "lint-environment.yml", "clang-tidy")
    common_flags = [*environment_flags(), "-w"]
    for name, batch in sorted(batches.items(), key=lambda batch: -len(batch[1])):
        files = [file for file in batch if file in wanted]
        if not files:
            continue
        source = files[0]
        if len(files) > 1:
            source = scratch / f"{name}.cpp"
            source.write_text(batch_text(files))
        tidy: Command = [program, "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
        if name == "programs":
            # They are written as users write, and index tensors with size_t.
            tidy.append("--checks=-bugprone-narrowing-conversions")
        commands.append([*tidy, source, "--", *flags[name], *common_flags])
    return commands


def on(files: list[Path], *command: str) -> list[Command]:
    """No command if there are no files, since most tools would then pick their own."""
    return [[*command, *files]] if files else []


def typed(files: list[Path]) -> list[Path]:
    """mypy does not apply its `exclude` setting to the files that it is given by name."""
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    excluded = re.compile("|".join(settings["tool"]["mypy"]["exclude"]))
    return [file for file in files if not excluded.search(file.relative_to(ROOT).as_posix())]


def reformatting(files: list[Path]) -> list[Command]:
    return [
        *on(cxx_files(files), "clang-format", "-i"),
        # In this order, since a fix can leave blank lines.
        *on(python_files(files), "ruff", "check", "--fix-only"),
        *on(python_files(files), "ruff", "format"),
    ]


def quick_checks(files: list[Path]) -> list[Command]:
    return [
        *on(cxx_files(files), "clang-format", "--dry-run", "--Werror"),
        *on(python_files(files), "ruff", "format", "--check"),
        *on(python_files(files), "ruff", "check"),
        *on(typed(python_files(files)), "mypy", "--scripts-are-modules"),
        *on(shell_files(files), "shellcheck", "--external-sources"),
    ]


def passes(command: Command) -> bool:
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(f"{result.stdout}{result.stderr}lint: {command[0]} failed", flush=True)
    return result.returncode == 0


def keeps_layers(files: list[Path]) -> bool:
    violations = layers.violations(ROOT, files) + confinement.violations(ROOT, files)
    if violations:
        print(*violations, "lint: the rules about layers failed", sep="\n", flush=True)
    return not violations


def chosen_files(paths: list[Path]) -> list[Path]:
    files = project_files(ROOT)
    chosen: set[Path] = set()
    for path in paths or [ROOT]:
        place = path.resolve()
        found = [file for file in files if file.is_relative_to(place)]
        if not found:
            sys.exit(f"lint: '{path}' is not a file or folder of the project.")
        chosen.update(found)
    return sorted(chosen)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev lint", description=__doc__)
    parser.add_argument(
        "paths", nargs="*", type=Path, metavar="PATH", help="only these files and folders"
    )
    parser.add_argument("--fix", action="store_true", help="only reformat the files")
    parser.add_argument("--build-dir", type=Path, default=ROOT / "build", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    files = chosen_files(arguments.paths)
    if arguments.fix:
        results = [passes(command) for command in reformatting(files)]
    else:
        results = [keeps_layers(files)]
        with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
            commands = quick_checks(files)
            commands += clang_tidy_commands(cxx_files(files), arguments.build_dir, Path(scratch))
            results += pool.map(passes, commands)
    print(f"lint: {sum(results)} of {len(results)} checks are clean")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
