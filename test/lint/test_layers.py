"""Plants faults in a copy of the project, and holds it to the project's own table."""

import shutil
import subprocess
import sys

import pytest

from scripts import confinement, layers
from scripts.project_files import cxx_files, project_files, python_files, shell_files
from scripts.workspace import ROOT


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    for file in project_files(ROOT):
        target = root / file.relative_to(ROOT)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)
    return root


@pytest.fixture
def plant(copy):
    """Writes a file, and puts back what was there after the test."""
    before = {}

    def write(name, text):
        file = copy / name
        before.setdefault(file, file.read_text() if file.exists() else None)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    yield write
    for file, text in before.items():
        if text is None:
            file.unlink()
        else:
            file.write_text(text)


@pytest.mark.parametrize(
    ("folder", "header", "refused"),
    [
        ("runtime/src/autocast", "<llvm/ADT/StringRef.h>", "LLVM"),
        ("runtime/src/config", "<torch/torch.h>", "LibTorch"),
        ("runtime/src/transport", "<c10/core/Device.h>", "LibTorch"),
        ("runtime/src/distributed", "<mpi.h>", "MPI"),
        ("kernels/cpu", "<ATen/Parallel.h>", "LibTorch"),
        ("runtime/tools/run", '"clang/AST/AST.h"', "LLVM"),
        (
            "runtime/tools/run",
            '"mezzo/mezzo.h"',
            "LibTorch, which runtime/include/mezzo/mezzo.h brings in",
        ),
        ("matchers", '"clang-tidy/ClangTidyCheck.h"', "clang-tidy"),
        ("matchers", '"rewrites/edits/Edits.h"', "rewrites/edits/Edits.h"),
        ("tool", '"mezzo/error.h"', "runtime/include/mezzo/error.h"),
        ("runtime/include/mezzo", '"env/digits.h"', "runtime/src/env/digits.h"),
        ("runtime/src/config", '"../zero/reducer.h"', "runtime/src/zero/reducer.h"),
        ("runtime/src/zero", '"amp/trainer.h"', "runtime/src/amp/trainer.h"),
        ("runtime/src/zero", '"cpu/chunks.h"', "kernels/cpu/chunks.h"),
        ("runtime/src/checkpoint", "<zlib.h>", "'zlib.h', which scripts/layers.py does not know"),
    ],
)
def test_a_forbidden_include_is_named_with_its_line(copy, plant, folder, header, refused):
    file = plant(f"{folder}/planted.h", f"#include <vector>\n  # include {header}  // why\n")
    [violation] = layers.violations(copy, [file])
    assert violation.startswith(f"{folder}/planted.h:2: ")
    assert violation.endswith(f"may not include {refused}.")


@pytest.mark.parametrize(
    ("folder", "header"),
    [
        ("runtime/src/config", '"mezzo/error.h"'),
        ("runtime/src/config", "<sys/stat.h>"),
        ("runtime/src/amp", '"zero/reducer.h"'),
        ("runtime/tools/run", '"CommandLine.h"'),
        ("test/new", "<zlib.h>"),
    ],
)
def test_what_a_row_lists_is_allowed(copy, plant, folder, header):
    assert layers.violations(copy, [plant(f"{folder}/planted.h", f"#include {header}\n")]) == []


@pytest.mark.parametrize("folder", ["new", "tool/new", "runtime/src/new", "runtime/src/zero/new"])
def test_a_new_folder_needs_a_row(copy, plant, folder):
    assert layers.violations(copy, [plant(f"{folder}/planted.cpp", "")]) == [
        f"{folder}/planted.cpp: its folder has no row in scripts/layers.toml."
    ]


@pytest.mark.parametrize(
    ("row", "complaint"),
    [
        ('"gone/" = []', "gone/ is for a folder that does not exist"),
        ('"docs/" = ["Boost"]', "docs/ names 'Boost', which scripts/layers.py does not know"),
    ],
)
def test_the_table_itself_is_checked(copy, plant, row, complaint):
    plant(layers.TABLE, f"{(ROOT / layers.TABLE).read_text()}{row}\n")
    [violation] = layers.violations(copy, [])
    assert f"the row of {complaint}" in violation


@pytest.mark.parametrize(
    ("code", "home"),
    [
        ("auto& context = default_context();", "api"),
        ("tensor.unsafeGetTensorImpl();", "torch_compat"),
        ("const c10::impl::VirtualGuardImpl guard(type);", "torch_compat"),
        ("torch::autograd::Edge edge;", "torch_compat"),
        ("env::entry_context<Context>();", None),
        ("dynamic_cast<ShardedStorage*>(storage);", None),
    ],
)
def test_a_confined_name_is_refused_outside_its_home(copy, plant, code, home):
    file = plant("runtime/src/amp/planted.cpp", f"// {code}\n{code}\n")
    [violation] = confinement.violations(copy, [file])
    assert violation.startswith("runtime/src/amp/planted.cpp:2: ")
    if home:
        assert confinement.violations(copy, [plant(f"runtime/src/{home}/planted.cpp", code)]) == []


def test_files_are_found_by_language_in_any_folder_but_a_build_tree(copy, plant):
    hook, program = plant("new/hook", "#!/bin/sh\n"), plant("new/go", "#!/usr/bin/env python3\n")
    source, built = plant("new/a.cpp", ""), plant("out/a.cpp", "")
    plant("out/CMakeCache.txt", "")
    files = project_files(copy)
    assert built not in files
    new = [file for file in files if file.parent == source.parent]
    assert (cxx_files(new), python_files(new), shell_files(new)) == ([source], [program], [hook])


def test_lint_fails_on_a_violation_in_the_named_paths_alone(copy, plant):
    plant("build/compile_commands.json", "[]")
    plant("kernels/ops/planted.h", "#include <torch/torch.h>\n")
    plant("kernels/ops/clean.h", "#include <vector>\n")

    def lint(path):
        command = [sys.executable, "-m", "scripts.lint", path]
        return subprocess.run(command, cwd=copy, capture_output=True, text=True, check=False)

    assert lint("kernels/ops/clean.h").returncode == 0
    failed, absent = lint("kernels/ops/planted.h"), lint("absent.h")
    assert failed.returncode == 1
    assert "kernels/ops/ may not include LibTorch" in failed.stdout
    assert absent.returncode == 1
    assert "'absent.h' is not a file or folder of the project" in absent.stderr
