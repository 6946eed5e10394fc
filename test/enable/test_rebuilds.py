"""An edit redoes what depends on it, and nothing else."""

import os
import shutil

import pytest
from projects import CONVERTED, LIBRARY, MAIN, ONE_PROGRAM, ORIGINAL, TRAIN, WITH_LIBRARY


def test_an_edit_recompiles_only_what_includes_the_file(any_project):
    project = any_project
    project.configure(WITH_LIBRARY, {"main.cpp": MAIN, **LIBRARY})
    before = project.files()
    assert project.rebuild() == ["main.cpp", "plain.cpp", "update.cpp"]
    assert project.run() == CONVERTED
    assert project.files() == before

    for name, includers in {
        "main.cpp": ["main.cpp"],
        "model/plain.cpp": ["plain.cpp"],
        "model/update.cpp": ["update.cpp"],
        "model/include/model/fit.h": ["main.cpp"],
        "model/include/model/types.h": ["main.cpp", "update.cpp"],
    }.items():
        stored = project.binary.rglob("mezzo-parses/*")
        parses = {path: path.stat().st_mtime_ns for path in stored if path.suffix != ".compiles"}
        project.edit(name)
        assert project.rebuild() == includers
        assert sum(path.stat().st_mtime_ns != old for path, old in parses.items()) == len(includers)
        assert project.run() == CONVERTED


def test_an_edit_to_one_file_can_change_the_conversion_of_another(each_project):
    project = each_project
    project.configure(WITH_LIBRARY, {"main.cpp": MAIN, **LIBRARY})
    project.build()

    project.edit("model/update.cpp", "step(); }", "step(); }  // NOLINT")
    assert "the whole program stays in fp32" in project.build()
    assert project.compiled() == ["main.cpp", "update.cpp"]
    assert project.run() == ORIGINAL
    assert not list(project.binary.rglob("mezzo-copies/*"))

    project.edit("model/update.cpp", "  // NOLINT", "")
    assert project.rebuild() == ["main.cpp", "update.cpp"]
    assert project.run() == CONVERTED


OUT_OF_DATE = "has changed since the program was converted; build the whole target"
ANOTHER_STEP = ("train.cpp", "step();", "step(); optimizer.step();")


@pytest.mark.full
def test_a_make_target_that_skips_the_plan_does_not_compile_old_text(project_with):
    project = project_with("make")
    project.configure(ONE_PROGRAM, {"train.cpp": TRAIN})
    project.build()
    (project.binary / "CMakeFiles/train.dir/train.cpp.o").unlink()
    project.build("--target", "train/fast")
    assert project.compiled() == ["train.cpp"]

    project.edit(*ANOTHER_STEP)
    for target in ["train/fast", "train.cpp.o"]:
        assert f"train.cpp {OUT_OF_DATE}" in project.build("--target", target, fails=True)
    assert project.rebuild() == ["train.cpp"]
    assert project.run() == [*CONVERTED, "mezzo::step"]

    project.configure(ONE_PROGRAM + "target_compile_definitions(train PRIVATE NEW)", {})
    assert OUT_OF_DATE in project.build("--target", "train/fast", fails=True)


@pytest.mark.full
def test_an_edit_made_while_the_plan_ran_is_not_lost(each_project):
    project = each_project
    project.configure(ONE_PROGRAM, {"train.cpp": TRAIN})
    saved = (project.source / "train.cpp").stat().st_mtime_ns
    project.build("--target", "mezzo-convert-train")
    project.edit(*ANOTHER_STEP)
    os.utime(project.source / "train.cpp", ns=(saved, saved))
    assert OUT_OF_DATE in project.build(fails=True)
    assert project.rebuild() == ["train.cpp"]
    assert project.run() == [*CONVERTED, "mezzo::step"]


@pytest.mark.full
def test_files_come_and_go(any_project):
    project = any_project
    files = {"train.cpp": '#include "old.h"\n' + TRAIN, "old.h": "", ".clang-tidy": "Checks: '*'"}
    project.configure(ONE_PROGRAM, files)
    project.build()

    (project.source / "old.h").unlink()
    project.write({"train.cpp": TRAIN})
    assert project.rebuild() == ["train.cpp"]

    project.configure(
        ONE_PROGRAM + "target_sources(train PRIVATE new.cpp)", {"new.cpp": "int x;\n"}
    )
    assert project.rebuild() == ["new.cpp"]

    project.write({".clang-tidy": "Checks: '-*'"})
    assert project.rebuild() == ["train.cpp"]
    assert project.run() == ORIGINAL

    (project.source / ".clang-tidy").unlink()
    assert project.rebuild() == ["train.cpp"]
    assert project.run() == CONVERTED

    project.build("--clean-first")
    assert project.run() == CONVERTED


@pytest.mark.full
@pytest.mark.parametrize("scopes", ["INTERFACE-PRIVATE", "PRIVATE-INTERFACE"])
def test_a_source_follows_the_plan_after_it_is_listed_in_another_way(any_project, scopes):
    project = any_project
    common = """
add_library(model INTERFACE)
target_include_directories(model INTERFACE model/include)
add_executable(train main.cpp)
target_link_libraries(train model torch)
mezzo_enable(train)
"""
    project.write(LIBRARY)
    unconverted = MAIN.replace("fit(net);", "optimizer.step();  // NOLINT")
    for scope, main in zip(scopes.split("-"), [unconverted, MAIN], strict=True):
        owner = "model" if scope == "INTERFACE" else "train"
        listing = f"target_sources({owner} {scope} model/update.cpp)"
        project.configure(common + listing, {"main.cpp": main})
        project.build()
    assert project.run() == CONVERTED


@pytest.mark.full
def test_a_build_follows_as_mezzo_enable_is_added_and_removed(each_project):
    project = each_project
    # With the runtime linked already, no flag has to change.
    cmake = "add_executable(train train.cpp)\ntarget_link_libraries(train mezzo::runtime)\n"
    project.write({"train.cpp": TRAIN})
    for call, trace in [("", ORIGINAL), ("mezzo_enable(train)", CONVERTED), ("", ORIGINAL)]:
        project.configure(cmake + call, {})
        project.build()
        assert project.run() == trace


@pytest.mark.full
def test_a_new_configuration_file_counts_once_cmake_has_run(project):
    project.configure(ONE_PROGRAM, {"train.cpp": TRAIN})
    project.build()
    project.configure(ONE_PROGRAM, {".clang-tidy": "Checks: '-*'"})
    assert project.rebuild() == ["train.cpp"]
    assert project.run() == ORIGINAL


@pytest.mark.full
def test_a_flag_can_change_the_conversion(project):
    source = TRAIN.replace("  net(T", "#if STEPS\n  net(T").replace("step();", "step();\n#endif")
    project.configure(ONE_PROGRAM, {"train.cpp": source})
    project.build()
    assert project.run() == []
    project.configure(ONE_PROGRAM + "target_compile_definitions(train PRIVATE STEPS)", {})
    project.build()
    assert project.run() == CONVERTED


@pytest.mark.full
def test_the_copies_may_be_deleted(any_project):
    project = any_project
    project.configure(ONE_PROGRAM, {"train.cpp": TRAIN})
    project.build()
    shutil.rmtree(project.binary / "mezzo-converted")
    project.build()
    assert project.run() == CONVERTED


@pytest.mark.full
def test_each_configuration_has_its_own_conversion(project_with):
    project = project_with("multi")
    source = TRAIN.replace("step();", "step();\n#ifndef NDEBUG\n  net(Tensor());\n#endif")
    project.configure(ONE_PROGRAM, {"train.cpp": source})
    for configuration, trace in {"Release": CONVERTED, "Debug": CONVERTED + CONVERTED[:2]}.items():
        project.build("--config", configuration)
        assert project.run(f"{configuration}/train") == trace
    project.build("--config", "Release")
    assert project.compiled() == []
