"""The Makefile in the manual, and the --output-dir that it uses."""

import os
import re
import shlex

import pytest
from projects import CONVERTED, LIBRARY, MAIN, ORIGINAL, Project, compiler_path, run, snippet, tool


@pytest.fixture
def project(tmp_path, standin, tidy, monkeypatch):
    project = Project(tmp_path)
    package = f"""\
Name: mezzo
Description: The stand-in
Version: 0
Cflags: -I{standin}/include -isystem{standin}/torch
Libs: -L{standin}/lib -Wl,-rpath,{standin}/lib -lmezzo -ltorch
"""
    project.write({"Makefile": snippet("make"), "train.cpp": MAIN, "mezzo.pc": package, **LIBRARY})
    monkeypatch.chdir(project.source)
    monkeypatch.setenv("PKG_CONFIG_PATH", ".")
    monkeypatch.setenv("CPPFLAGS", "-Imodel/include")
    monkeypatch.setenv("PATH", f"{tidy.parent}:{os.environ['PATH']}:{tool('pkg-config').parent}")
    return project


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_recipe_rebuilds_what_an_edit_changes(project, compiler):
    def rebuild():
        make = [tool("make"), "-j2", f"CXX={compiler_path(compiler)}"]
        compiled = re.findall(r"-c converted/(\S+)", run(*make))
        assert "is up to date" in run(*make)
        return sorted(compiled)

    before = project.files()
    assert rebuild() == ["model/update.cpp", "train.cpp"]
    assert run("./train").split() == CONVERTED
    assert before.items() <= project.files().items()

    project.edit("model/include/model/fit.h")
    assert rebuild() == ["train.cpp"]
    project.edit("model/update.cpp")
    assert rebuild() == ["model/update.cpp"]
    project.edit("model/include/model/fit.h", "backward(); }", "backward(); }  // NOLINT")
    assert rebuild() == ["model/update.cpp", "train.cpp"]
    assert run("./train").split() == ORIGINAL


def test_with_no_check_the_copies_are_the_originals(project):
    run(tool("make"))
    project.edit("Makefile", "-j0", "--checks=-* --allow-no-checks")
    run(tool("make"))
    assert run("./train").split() == ORIGINAL


@pytest.mark.parametrize(
    ("arguments", "flags", "message"),
    [
        ("--output-dir=. train.cpp", "", "would overwrite ./train.cpp, which is not a converted"),
        ("--output-dir=out model/../train.cpp", "", "would not be in out"),
        ("--output-dir=out --fix train.cpp", "", "--output-dir goes with none of"),
        ("--output-dir= train.cpp", "", "needs the name of a folder"),
        ("--output-dir=Makefile train.cpp model/update.cpp", "", "cannot write Makefile/"),
        (
            "--output-dir=out train.cpp model/update.cpp",
            "-include model/fit.h",
            "its -include model/fit.h needs edits",
        ),
    ],
)
def test_what_cannot_be_copied_is_explained(project, arguments, flags, message):
    flags = shlex.split(f"-Imodel/include {flags} {run('pkg-config', '--cflags', 'mezzo')}")
    before = project.files()
    assert message in run("mezzo-tidy", *arguments.split(), "--", *flags, fails=True)
    assert before.items() <= project.files().items()
    assert not (project.source / "out" / "mezzo.stamp").exists()
