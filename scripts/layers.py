"""Holds every #include to the stacks of folders in layers.toml."""

import os
import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from scripts.project_files import cxx_files, project_files

TABLE = "scripts/layers.toml"
EXEMPT = "test/"

LIBRARIES = {
    "clang-tidy": r"clang-tidy/.*",
    "CLI11": r"CLI/.*",
    "CUDA": r"(cuda(_\w+|Typedefs)?|nvrtc)\.h",
    "Highway": r"hwy/.*",
    "LibTorch": r"(torch|ATen|c10|caffe2)/.*",
    "LLVM": r"(llvm|clang)/.*",
    "MPI": r"mpi\.h",
    "nlohmann/json": r"nlohmann/.*",
    "OpenMP": r"omp\.h",
    "RapidJSON": r"rapidjson/.*",
    "xxHash": r"xxhash\.h",
}
# The C++ library, the compiler's headers and the system's, which any folder may include.
SYSTEM = (
    r"\w+|(arpa|asm|linux|net|netinet|sys)/.*|(cpuid|cxxabi|dirent|dlfcn|elf|execinfo|fcntl|glob"
    r"|link|malloc|netdb|poll|pthread|pwd|sched|signal|spawn|stdio|stdlib|string|termios|unistd"
    r"|utime)\.h"
)


@dataclass
class Row:
    folder: str
    libraries: list[str]
    folders_below: list[str]

    def allows_file(self, file: str) -> bool:
        return any(covers(folder, file) for folder in [self.folder, *self.folders_below])


@dataclass
class Include:
    place: str
    name: str
    library: str | None
    files: list[str]


def covers(folder: str, file: str) -> bool:
    if folder.endswith("/**"):
        return file.startswith(folder.removesuffix("**"))
    return folder == os.path.dirname(file) + "/"


def read_rows(root: Path) -> list[Row]:
    """A folder that is in several stacks has the row of its last."""
    stacks = tomllib.loads((root / TABLE).read_text()).values()
    rows = {
        folder: Row(folder, libraries, list(stack)[index + 1 :])
        for stack in stacks
        for index, (folder, libraries) in enumerate(stack.items())
    }
    return list(rows.values())


def faults_in_table(root: Path, rows: list[Row]) -> Iterator[str]:
    for row in rows:
        place = f"{TABLE}: the row of {row.folder}"
        if not (root / row.folder.removesuffix("**")).is_dir():
            yield f"{place} is for a folder that does not exist."
        for library in row.libraries:
            if library not in LIBRARIES:
                yield f"{place} names '{library}', which scripts/layers.py does not know."


def read_includes(root: Path, files: list[str]) -> dict[str, list[Include]]:
    by_name = defaultdict(list)
    for file in files:
        by_name[os.path.basename(file)].append(file)

    def include(file: str, line: int, bracket: str, name: str) -> Include:
        namesakes = by_name[os.path.basename(name)]
        beside = os.path.normpath(os.path.join(os.path.dirname(file), name))
        library = next((key for key, form in LIBRARIES.items() if re.fullmatch(form, name)), None)
        found = []
        if bracket == '"' and beside in namesakes:
            library, found = None, [beside]
        elif library is None and not re.fullmatch(SYSTEM, name):
            found = [other for other in namesakes if f"/{other}".endswith(f"/{name}")]
        return Include(f"{file}:{line}", name, library, found)

    return {
        file: [
            include(file, number, *match.groups())
            for number, line in enumerate((root / file).read_text().splitlines(), 1)
            if (match := re.match(r'\s*#\s*include\s*([<"])([^>"]+)', line))
        ]
        for file in files
    }


def libraries_behind(header: str, includes: dict[str, list[Include]]) -> set[str]:
    libraries, seen, pending = set(), {header}, [header]
    while pending:
        for include in includes[pending.pop()]:
            if include.library:
                libraries.add(include.library)
            pending += [file for file in include.files if file not in seen]
            seen.update(include.files)
    return libraries


def refusal(row: Row, include: Include, includes: dict[str, list[Include]]) -> str | None:
    """What the row would have to list for this line, or None if it does."""
    if include.library:
        return None if include.library in row.libraries else include.library
    if not include.files:
        # The build writes .inc files.
        is_free = re.fullmatch(SYSTEM, include.name) or include.name.endswith(".inc")
        return None if is_free else f"'{include.name}', which scripts/layers.py does not know"
    header = next((file for file in include.files if row.allows_file(file)), None)
    if header is None:
        return include.files[0]
    if covers(row.folder, header):
        return None  # Its own lines are judged by the same row.
    brought = sorted(libraries_behind(header, includes).difference(row.libraries))
    return f"{' and '.join(brought)}, which {header} brings in" if brought else None


def violations(root: Path, chosen: list[Path]) -> list[str]:
    """Those of the table itself, and of the chosen files."""

    def names_of(files: list[Path]) -> list[str]:
        return [file.relative_to(root).as_posix() for file in cxx_files(files)]

    rows = read_rows(root)
    includes = read_includes(root, names_of(project_files(root)))
    found = list(faults_in_table(root, rows))
    for file in (name for name in names_of(chosen) if not name.startswith(EXEMPT)):
        row = next((row for row in rows if covers(row.folder, file)), None)
        if row is None:
            found.append(f"{file}: its folder has no row in {TABLE}.")
        else:
            found += [
                f"{include.place}: by {TABLE}, {row.folder} may not include {what}."
                for include in includes[file]
                if (what := refusal(row, include, includes))
            ]
    return found
