"""Holds every #include to the table of folders in docs/architecture.md."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from scripts.project_files import cxx_files, project_files

TABLE = "docs/architecture.md"
LAST_HEADING = "May include"
ANYTHING = "anything"
PUBLIC_HEADERS = "public headers"
PUBLIC_FOLDERS = ["runtime/include/**", "kernels/include/**"]
RUNTIME = "runtime/src/"

LIBRARIES = {
    "clang-tidy": r"clang-tidy/.*",
    "CUDA": r"cuda(_\w+)?\.h",
    "Highway": r"hwy/.*",
    "LibTorch": r"(torch|ATen|c10)/.*",
    "LLVM": r"(llvm|clang)/.*",
    "MPI": r"mpi\.h",
    "nlohmann/json": r"nlohmann/.*",
    "OpenMP": r"omp\.h",
    "xxHash": r"xxhash\.h",
}
# The C++ library, the compiler's headers and the system's, which any folder may include.
SYSTEM = (
    r"\w+|(arpa|asm|linux|net|netinet|sys)/.*|(cpuid|cxxabi|dirent|dlfcn|elf|execinfo|fcntl|link"
    r"|malloc|netdb|poll|pthread|pwd|sched|signal|spawn|stdio|stdlib|string|termios|unistd)\.h"
)


@dataclass
class Row:
    """Paths are from the root. `a/` is one folder, `a/**` takes in those below, `a/b.h` a file."""

    folder: str
    words: list[str]
    paths: list[str] = field(default_factory=list)

    def allows_file(self, file: str) -> bool:
        return any(covers(path, file) for path in [self.folder, *self.paths])


@dataclass
class Include:
    place: str
    name: str
    library: str | None
    files: list[str]


def covers(path: str, file: str) -> bool:
    if path.endswith("/**"):
        return file.startswith(path.removesuffix("**"))
    return path in (file, os.path.dirname(file) + "/")


def full_path(root: Path, path: str) -> str:
    """The table leaves out `runtime/src/`."""
    return RUNTIME + path if (root / RUNTIME / path.partition("/")[0]).exists() else path


def read_rows(root: Path) -> list[Row]:
    rows = []
    in_table = False
    for line in (root / TABLE).read_text().splitlines():
        cells = [cell.strip() for cell in line.strip("|").split("|")]
        in_table = line.startswith("|") and (in_table or cells[-1] == LAST_HEADING)
        if not in_table or not cells[0].startswith("`"):
            continue
        entries = [entry.strip() for entry in re.split("[,;]", cells[-1]) if entry.strip()]
        row = Row(full_path(root, cells[0].strip("`")), [e for e in entries if e[0] != "`"])
        row.paths = [full_path(root, entry.strip("`")) for entry in entries if entry[0] == "`"]
        if PUBLIC_HEADERS in row.words:
            row.paths += PUBLIC_FOLDERS
        rows.append(row)
    return rows


def faults_in_table(root: Path, rows: list[Row]) -> Iterator[str]:
    for index, row in enumerate(rows):
        place = f"{TABLE}: the row of {row.folder}"
        for word in row.words:
            if word not in (*LIBRARIES, ANYTHING, PUBLIC_HEADERS):
                yield f"{place} names '{word}', which scripts/layers.py does not know."
        for path in [row.folder, *row.paths]:
            if not (root / path.removesuffix("**")).exists():
                yield f"{place} names {path}, which does not exist."
        for later in rows[index + 1 :]:
            if later.folder in row.paths:
                yield (
                    f"{place} names {later.folder}, which stands below it. Move the row, or name "
                    "the single headers that it needs."
                )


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
        return None if include.library in row.words else include.library
    if not include.files:
        # The build writes .inc files.
        is_free = re.fullmatch(SYSTEM, include.name) or include.name.endswith(".inc")
        return None if is_free else f"'{include.name}', which scripts/layers.py does not know"
    header = next((file for file in include.files if row.allows_file(file)), None)
    if header is None:
        return include.files[0]
    if covers(row.folder, header):
        return None  # Its own lines are judged by the same row.
    brought = sorted(libraries_behind(header, includes).difference(row.words))
    return f"{' and '.join(brought)}, which {header} brings in" if brought else None


def violations(root: Path, chosen: list[Path]) -> list[str]:
    """Those of the table itself, and of the chosen files."""

    def names_of(files: list[Path]) -> list[str]:
        return [file.relative_to(root).as_posix() for file in cxx_files(files)]

    rows = read_rows(root)
    includes = read_includes(root, names_of(project_files(root)))
    found = list(faults_in_table(root, rows))
    for file in names_of(chosen):
        row = next((row for row in rows if covers(row.folder, file)), None)
        if row is None:
            found.append(f"{file}: its folder has no row in {TABLE}.")
        elif ANYTHING not in row.words:
            found += [
                f"{include.place}: by {TABLE}, {row.folder} may not include {what}."
                for include in includes[file]
                if (what := refusal(row, include, includes))
            ]
    return found
