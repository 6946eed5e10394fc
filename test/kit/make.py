"""Makes a folder that tests and times mezzo on a host with pip's torch, nvcc, CMake and Ninja."""

import argparse
import contextlib
import importlib
import io
import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import stages
from folders import claim

from scripts import conversions, demo
from scripts.project_files import project_files
from scripts.workspace import ROOT, Workspace

# By conda-forge's names.
LIBRARIES = ["libhwy", "nlohmann_json", "rapidjson", "cli11", "xxhash", "gtest", "pytest"]
LIBRARIES += ["exceptiongroup", "iniconfig", "packaging", "pluggy", "pygments", "tomli"]
LIBRARIES += ["typing_extensions"]
# The kit does not use these, and RapidJSON's CMake files name the folder they were installed in.
UNUSED_LIBRARY_FOLDERS = ("bin/", "share/doc/", "lib/cmake/RapidJSON/")
# These need LLVM, or nothing in the kit reads them.
LEFT_OUT = ["docs", "matchers", "rewrites", "test/lit"]

RUN = """\
#!/bin/sh
# See ./run --help.
python=${PYTHON:-python3}
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' || {
  echo "kit: '$python' is not Python 3.10 or later. Set PYTHON to one that is, and has torch." >&2
  exit 1
}
exec "$python" -B "$(dirname "$(readlink -f "$0")")/source/test/kit/run.py" "$@"
"""

Files = dict[str, bytes]


def copy(file: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(file, target, follow_symlinks=False)


def copy_sources(source: Path, kit: Path) -> None:
    left_out = [kit, *(ROOT / folder for folder in LEFT_OUT)]
    for file in project_files(ROOT):
        if "__pycache__" not in file.parts and not any(map(file.is_relative_to, left_out)):
            copy(file, source / file.relative_to(ROOT))


def copy_libraries(libraries: Path) -> None:
    """Each package's files as the environment has them, and its licence."""
    prefix = Path(os.environ["CONDA_PREFIX"])
    for name in LIBRARIES:
        (record,) = (prefix / "conda-meta").glob(f"{name}-[0-9]*.json")
        package = json.loads(record.read_text())
        for file in package["files"]:
            if not (file.startswith(UNUSED_LIBRARY_FOLDERS) or file.endswith((".pyc", ".pc"))):
                _, python, module = file.partition("site-packages/")
                copy(prefix / file, libraries / (python + module or file))
        licences = Path(package["extracted_package_dir"], "info", "licenses")
        if licences.exists():
            shutil.copytree(licences, libraries / "licenses" / name)


class Collector:
    """A pytest plugin. It notes the programs that the kit's steps convert."""

    def __init__(self) -> None:
        self.programs: dict[str, tuple[Files, tuple[str, ...]]] = {}

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # Only pytest puts their folders on the path.
        lab, contest = map(importlib.import_module, ["lab", "contest"])
        for program in (each for test in session.items for each in lab.programs_of(test)):
            if program.original:
                self.programs[program.name] = dict(program.files), program.flags
        benchmarks = [(name, contest.sources_of(name)) for name in ("plain", "small", "steps")]
        for name, paths in [(demo.CONVERTED, demo.SOURCES), *benchmarks]:
            self.programs[name] = {path.name: path.read_bytes() for path in paths}, ()


def programs_to_convert() -> dict[str, tuple[Files, tuple[str, ...]]]:
    collector = Collector()
    tests = [str(ROOT / path) for path in (stages.EXAMPLES, stages.IDIOMS)]
    options = ["--collect-only", "-q", "-p", "no:cacheprovider", "-m", "not full"]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        status = pytest.main([*tests, *options], plugins=[collector])
    if status != 0:
        sys.exit(printed.getvalue())
    return collector.programs


def convert_programs(store: Path, mezzo_build: Path) -> int:
    programs = programs_to_convert()
    workspace = Workspace(mezzo_build / "kit-conversions", mezzo_build)
    for name, (files, _) in programs.items():
        workspace.add_files(name, files, "mezzo::runtime")
    workspace.configure()
    workspace.split_database()

    def convert(name: str) -> None:
        for action in ["--diff", "--fix"] if name == demo.CONVERTED else ["--fix"]:
            result = workspace.convert(name, *programs[name][1], action, database=name)
            conversions.record(store, workspace.folder / name, action, result)
        (store / name / "compile_commands.json").unlink()

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return len(list(pool.map(convert, programs)))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev gpu-kit", description=__doc__)
    parser.add_argument("--build-dir", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("folder", type=Path, nargs="?", help="default: build/gpu-kit")
    arguments = parser.parse_args()
    kit = (arguments.folder or arguments.build_dir / "gpu-kit").resolve()
    claim(kit, ".mezzo-kit")

    # Its `out` stays, so that the next run builds only what has changed.
    (kit / "run").unlink(missing_ok=True)
    for part in ["source", "libraries"]:
        shutil.rmtree(kit / part, ignore_errors=True)
    copy_sources(kit / "source", kit)
    copy_libraries(kit / "libraries")
    count = convert_programs(kit / "source" / conversions.FOLDER, arguments.build_dir)
    (kit / "run").write_text(RUN)
    (kit / "run").chmod(0o755)

    files = [file for part in ["source", "libraries"] for file in (kit / part).rglob("*")]
    megabytes = sum(file.lstat().st_size for file in files if not file.is_dir()) / 1e6
    print(f"{kit}: {megabytes:.0f} MB, with {count} converted programs.")
    print("Copy it to the GPU host, and start its `run` there.")


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit("The kit is incomplete. Make it again.")
